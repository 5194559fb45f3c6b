//! Replaying a history, to learn which rows it leads to.

use std::hash::{BuildHasher, RandomState};

use anabranch::Result;
use delta_kernel::arrow::array::AsArray;
use delta_kernel::arrow::datatypes::Int64Type;
use foldhash::HashMap;

use super::fields::Field;
use super::mirror::Identities;
use super::storage::unusable;
use super::table::Table;

/// What the history says of one key or, without a key, of equal rows.
#[derive(Default)]
struct Net {
    count: i64,
    /// The `_seq`, the file and the row of the last new image.
    last: (i64, usize, usize),
}

pub(super) fn is_old_image(op: &str) -> bool {
    matches!(op, "delete" | "update_preimage")
}

/// For each file, its images of rows that are still there. `key` counts among the copied columns.
pub(super) fn live_rows(table: &Table, key: &[usize]) -> Result<Vec<Vec<usize>>> {
    let copied: Vec<_> = (Field::of_history().len()..table.fields.len()).collect();
    let (mut nets, hasher) = (HashMap::<_, Net>::default(), RandomState::new());
    for file in 0..table.files.len() {
        let batch = table.read(file)?;
        let identities = Identities::of(&batch.project(&copied).map_err(unusable)?, key)?;
        let ops = batch.column(0).as_string_opt::<i32>();
        let (ops, seqs) = ops
            .zip(batch.column(3).as_primitive_opt::<Int64Type>())
            .ok_or_else(|| unusable("its _op or _seq has another type"))?;
        for row in 0..batch.num_rows() {
            // 128 bits stand for the row, so that a table without a key need not fit in memory.
            let digest = [0u8, 1].map(|half| hasher.hash_one((half, identities.get(row))));
            let net = nets.entry(digest).or_default();
            if is_old_image(ops.value(row)) {
                net.count -= 1;
            } else {
                (net.count, net.last) = (net.count + 1, net.last.max((seqs.value(row), file, row)));
            }
        }
    }
    let mut live = vec![Vec::new(); table.files.len()];
    for Net { count, last: (_, file, row) } in nets.into_values() {
        live[file].extend((0..count).map(|_| row));
    }
    live.iter_mut().for_each(|rows| rows.sort_unstable());
    Ok(live)
}
