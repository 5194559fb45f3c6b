//! Applying changed rows to a mirror, which rewrites only the files that hold them.

use std::sync::Arc;

use anabranch::Result;
use delta_kernel::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use delta_kernel::arrow::compute::{filter_record_batch, interleave_record_batch};
use delta_kernel::arrow::datatypes::Int64Type;
use delta_kernel::arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashMap;

use super::files::DataFile;
use super::storage::unusable;
use super::table::Table;

const BY_KEY: usize = 0;
const WHOLE: usize = 1;

/// What tells each row from the others: its key or, without a whole key, all of it.
pub(super) struct Identities {
    keys: Option<Rows>,
    wholes: Option<Rows>,
    key_columns: Vec<ArrayRef>,
}

fn encoded(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|it| SortField::new(it.data_type().clone()));
    RowConverter::new(fields.collect()).and_then(|it| it.convert_columns(columns)).map_err(unusable)
}

impl Identities {
    pub fn of(batch: &RecordBatch, key: &[usize]) -> Result<Self> {
        let key_columns: Vec<_> = key.iter().map(|at| batch.column(*at).clone()).collect();
        let needs_wholes = key.is_empty() || key_columns.iter().any(|it| it.null_count() > 0);
        let keys = (!key.is_empty()).then(|| encoded(&key_columns)).transpose()?;
        let wholes = needs_wholes.then(|| encoded(batch.columns())).transpose()?;
        Ok(Self { keys, wholes, key_columns })
    }

    /// With which of the two it is.
    pub fn get(&self, row: usize) -> (usize, &[u8]) {
        match self.keys.as_ref().filter(|_| self.key_columns.iter().all(|it| it.is_valid(row))) {
            Some(keys) => (BY_KEY, keys.row(row).data()),
            None => (WHOLE, self.wholes.as_ref().expect("a row has no key").row(row).data()),
        }
    }
}

/// What is left to do for one identity.
#[derive(Default)]
struct Net {
    removals: usize,
    /// Rows of the changes.
    additions: Vec<usize>,
}

/// The first key column's values in the rows to remove, in order.
enum Wanted<'a> {
    Numbers(Vec<i64>),
    Texts(Vec<&'a str>),
    Anything,
}

impl<'a> Wanted<'a> {
    fn of(column: Option<&'a ArrayRef>, rows: impl Iterator<Item = usize>) -> Self {
        fn sorted<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
            let mut values: Vec<_> = values.collect();
            values.sort_unstable();
            values
        }
        let Some(column) = column.filter(|it| it.null_count() == 0) else { return Self::Anything };
        match (column.as_primitive_opt::<Int64Type>(), column.as_string_opt::<i32>()) {
            (Some(numbers), _) => Self::Numbers(sorted(rows.map(|row| numbers.value(row)))),
            (_, Some(texts)) => Self::Texts(sorted(rows.map(|row| texts.value(row)))),
            _ => Self::Anything,
        }
    }

    fn may_be_in(&self, file: &DataFile, column: &str) -> bool {
        fn any_within<T: Ord>(sorted: &[T], ends: Option<(T, T)>) -> bool {
            ends.is_none_or(|(least, most)| {
                sorted.get(sorted.partition_point(|it| *it < least)).is_some_and(|it| *it <= most)
            })
        }
        let (least, most) = (&file.stats["minValues"][column], &file.stats["maxValues"][column]);
        match self {
            Self::Numbers(all) => any_within(all, least.as_i64().zip(most.as_i64())),
            Self::Texts(all) => any_within(all, least.as_str().zip(most.as_str())),
            Self::Anything => true,
        }
    }
}

/// `images` are in the order of their changes, and `is_old` tells those that go from those that come.
pub(super) fn apply(
    table: &mut Table,
    images: &RecordBatch,
    is_old: &[bool],
    key: &[usize],
) -> Result<()> {
    if !is_old.contains(&true) {
        return table.append(images);
    }
    let identities = Identities::of(images, key)?;
    let (mut nets, mut removed) = (<[HashMap<_, Net>; 2]>::default(), Vec::new());
    for (row, is_old) in is_old.iter().enumerate() {
        let (sort, identity) = identities.get(row);
        let net = nets[sort].entry(identity).or_default();
        if !is_old {
            net.additions.push(row);
        } else if net.additions.pop().is_none() {
            net.removals += 1;
            removed.push(row);
        }
    }
    let has_keys = identities.wholes.is_none();
    let first = key.first().map(|at| (images.column(*at), table.fields[*at].name.clone()));
    let (mut left, wanted) =
        (removed.len(), Wanted::of(first.as_ref().map(|it| it.0), removed.into_iter()));
    let key_schema = Arc::new(images.schema_ref().project(key).map_err(unusable)?);
    for file in (0..table.files.len()).rev() {
        if left == 0 || !wanted.may_be_in(&table.files[file], first.as_ref().map_or("", |it| &it.1))
        {
            continue;
        }
        // Random keys are in every file's range, and reading them alone is far cheaper.
        if has_keys && !matches!(wanted, Wanted::Numbers(_)) {
            let keys = encoded(table.files[file].read(&table.folder, &key_schema)?.columns())?;
            if !keys
                .iter()
                .any(|it| nets[BY_KEY].get(it.data()).is_some_and(|net| net.removals > 0))
            {
                continue;
            }
        }
        let (stored, left_before) = (table.read(file)?, left);
        let own = Identities::of(&stored, key)?;
        // A new image takes its old one's place, which keeps each file's range of keys narrow.
        let mut kept = Vec::with_capacity(stored.num_rows());
        for row in 0..stored.num_rows() {
            let (sort, identity) = own.get(row);
            match nets[sort].get_mut(identity).filter(|net| net.removals > 0) {
                Some(net) => {
                    (net.removals, left) = (net.removals - 1, left - 1);
                    kept.extend(net.additions.pop().map(|new| (1, new)));
                }
                None => kept.push((0, row)),
            }
        }
        if left < left_before {
            table.replace(
                file,
                &interleave_record_batch(&[&stored, images], &kept).map_err(unusable)?,
            )?;
        }
    }
    if left > 0 {
        return Err(unusable(format_args!(
            "it lacks {left} rows that were synced to it, so another writer has changed it; sync with rebuild"
        )));
    }
    let mut is_new = vec![false; images.num_rows()];
    nets.iter()
        .flat_map(HashMap::values)
        .flat_map(|net| &net.additions)
        .for_each(|row| is_new[*row] = true);
    table.append(&filter_record_batch(images, &BooleanArray::from(is_new)).map_err(unusable)?)
}
