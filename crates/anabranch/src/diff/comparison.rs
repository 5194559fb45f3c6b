//! Two versions side by side.

use std::cell::Cell;
use std::sync::Arc;

use anabranch_store::{Error, Result, Volume};

use super::Row;
use super::candidates::Candidates;
use super::pages::{self, Roots, TreePages};
use super::pairing::{TablePair, pair_tables};
use super::reading::{Readers, VolumeReader};
use super::rows::{RowChange, RowCursor};
use super::schema::{Content, Storage, Table};
use crate::sql::{Value, quote_identifier};

pub(crate) struct Comparison {
    /// The older and the newer.
    pub sides: [VolumeReader; 2],
    pub pairs: Vec<TablePair>,
    /// For each pair. `None` where every row must be compared.
    changed: Vec<Option<TreePages>>,
    /// For each pair, whether its rows may differ.
    touched: Vec<bool>,
    /// Whether a row that was read so far may have another hidden rowid, which is no change of it.
    pub has_moved_rows: Cell<bool>,
}

impl Table {
    /// The values of `key` in the order of the primary key, which it must name exactly.
    pub fn key_values(&self, key: &Row) -> Result<Vec<Value>> {
        let names: Vec<_> =
            self.key.iter().map(|(column, _)| self.names[*column].as_str()).collect();
        let values = names.iter().map(|name| key.get(name).cloned()).collect::<Option<Vec<_>>>();
        values.filter(|values| values.len() == key.values.len()).ok_or_else(|| {
            Error::invalid(format!("the key of table {:?} is ({})", self.name, names.join(", ")))
        })
    }

    /// The b-tree that has a cell for each row.
    fn row_tree(&self) -> Option<u32> {
        match self.storage {
            Storage::Tree { root }
            | Storage::Virtual {
                content: Content::Mirrored(root) | Content::Listed(root), ..
            } => Some(root),
            Storage::Virtual { .. } => None,
        }
    }
}

fn trees(from: &Table, to: &Table) -> Vec<Roots> {
    match (&from.storage, &to.storage) {
        (Storage::Virtual { shadows: old, .. }, Storage::Virtual { shadows: new, .. }) => {
            let twin = |(ending, root): &(String, u32)| {
                Some([*root, new.iter().find(|shadow| shadow.0 == *ending)?.1])
            };
            old.iter().filter_map(twin).collect()
        }
        _ => from.row_tree().zip(to.row_tree()).map(Into::into).into_iter().collect(),
    }
}

/// Whether an index without rows of its own only has its pages in other places, as creating or
/// dropping any table can cause. A real change shows in the first rows that are read.
fn has_only_moved(sides: &[VolumeReader; 2], pair: &TablePair) -> Result<bool> {
    let Some((from, to)) = pair.both() else { return Ok(false) };
    let Storage::Virtual { shadows, content: Content::External(_) | Content::Unreadable } =
        &to.storage
    else {
        return Ok(false);
    };
    for (ending, _) in shadows {
        let select = |table: &Table| {
            format!("SELECT * FROM main.{}", quote_identifier(&format!("{}_{ending}", table.name)))
        };
        let (mut old, mut new) = (sides[0].prepare(&select(from))?, sides[1].prepare(&select(to))?);
        let width = new.column_count();
        let (mut old, mut new) = (old.raw_query(), new.raw_query());
        loop {
            match (old.next()?, new.next()?) {
                (None, None) => break,
                (Some(a), Some(b)) if (0..width).all(|at| a.get_ref(at) == b.get_ref(at)) => {}
                _ => return Ok(false),
            }
        }
    }
    Ok(true)
}

impl Comparison {
    pub fn new(readers: &Arc<Readers>, from: &Volume, to: &Volume) -> Result<Self> {
        let sides = [readers.open(from)?, readers.open(to)?];
        let pairs = pair_tables(&sides[0].schema, &sides[1].schema)?;
        let trees: Vec<_> = pairs
            .iter()
            .map(|pair| pair.both().map(|(from, to)| trees(from, to)).unwrap_or_default())
            .collect();
        let mut found = pages::changed([from, to], &trees.concat())?.into_iter();
        let (mut changed, mut touched) = (Vec::new(), Vec::new());
        for (pair, roots) in pairs.iter().zip(trees) {
            let own: Vec<_> = roots.into_iter().zip(found.by_ref()).collect();
            let explain = |error| sides[0].explain(sides[1].explain(error));
            let is_touched = pair.both().is_none()
                || (own.iter().any(|(_, pages)| !pages.is_empty())
                    && !has_only_moved(&sides, pair).map_err(explain)?);
            let of_rows =
                own.into_iter().find(|(roots, _)| Some(roots[1]) == pair.table().row_tree());
            let must_scan = !pair.has_same_layout()
                || (is_touched && matches!(pair.table().content(), Some(Content::Listed(_))));
            changed.push((!must_scan).then(|| of_rows.map(|(_, pages)| pages).unwrap_or_default()));
            touched.push(is_touched || must_scan);
        }
        Ok(Self { sides, pairs, changed, touched, has_moved_rows: Cell::new(false) })
    }

    /// False if the table certainly has the same rows on both sides.
    pub fn may_differ(&self, pair: usize) -> bool {
        self.touched[pair]
    }

    pub fn cursor(&self, pair: usize) -> Result<RowCursor> {
        let tables = [self.pairs[pair].from.as_deref(), self.pairs[pair].to.as_deref()];
        let volumes = [&self.sides[0].volume, &self.sides[1].volume];
        let mut pages = self.changed[pair].clone().unwrap_or_default();
        for side in (0..2).filter(|_| self.changed[pair].is_none()) {
            if let Some(root) = tables[side].and_then(Table::row_tree) {
                pages.pages[side] = pages::whole(volumes[side], root)?;
            }
        }
        Ok(RowCursor::new(
            pair,
            Candidates::new(volumes, tables, pages, self.changed[pair].is_some())?,
        ))
    }

    pub fn rows(&self, pair: usize) -> Result<impl Iterator<Item = Result<RowChange>>> {
        let mut cursor = self.may_differ(pair).then(|| self.cursor(pair)).transpose()?;
        Ok(std::iter::from_fn(move || cursor.as_mut()?.next(self).transpose()))
    }
}
