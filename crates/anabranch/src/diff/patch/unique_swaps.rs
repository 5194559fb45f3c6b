//! Rows that hand a unique value to another row. Where two trade, no order of updates works.

use std::collections::HashMap;

use anabranch_store::Result;

use crate::diff::Comparison;
use crate::diff::bag::{Digest, digest};
use crate::diff::pairing::TablePair;
use crate::diff::reading::{Record, VolumeReader};
use crate::diff::rows::RowChange;
use crate::diff::schema::all;
use crate::sql::Value;

pub(super) struct UniqueSwaps<'a> {
    pair: &'a TablePair,
    columns: Vec<usize>,
    /// How many updated rows end with each value in each column.
    taken: HashMap<(usize, Digest), usize>,
}

/// Equal for values that any of SQLite's collations would take for equal.
fn loosely(value: &Value) -> Digest {
    let loose = match value {
        Value::Text(text) => Value::Text(text.trim_end().to_lowercase()),
        Value::Integer(number) => Value::Real(*number as f64),
        other => other.clone(),
    };
    digest([&loose].into_iter())
}

/// The columns that may decide whether a row collides with another, apart from its key.
fn unique_columns(newer: &VolumeReader, pair: &TablePair) -> Result<Vec<usize>> {
    let Some((_, table)) = pair.both() else { return Ok(Vec::new()) };
    let select = "SELECT x.cid, l.partial FROM pragma_index_list(?, 'main') l, pragma_index_info(l.name, 'main') x
         WHERE l.\"unique\" AND l.origin != 'pk'";
    let found: Vec<(i64, bool)> =
        all(newer, select, [&table.name]).map_err(|error| newer.explain(error))?;
    let plain = |(column, is_partial): (i64, bool)| {
        let column = usize::try_from(column).ok()?;
        (!is_partial && !table.columns[column].generated).then_some(column)
    };
    let columns: Option<Vec<_>> = found.into_iter().map(plain).collect();
    let mut columns = columns.unwrap_or_else(|| pair.stored_columns().collect());
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

impl<'a> UniqueSwaps<'a> {
    pub fn find(comparison: &'a Comparison, index: usize) -> Result<Self> {
        let pair = &comparison.pairs[index];
        let columns = unique_columns(&comparison.sides[1], pair)?;
        let mut trades = Self { pair, columns, taken: HashMap::new() };
        if trades.columns.is_empty() {
            return Ok(trades);
        }
        for change in comparison.rows(index)? {
            if let RowChange { before: Some(before), after: Some(after) } = change?
                && trades.changes_unique(&before, &after)
            {
                for &column in &trades.columns {
                    *trades.taken.entry((column, loosely(&after.values[column]))).or_default() += 1;
                }
            }
        }
        Ok(trades)
    }

    fn changes_unique(&self, before: &Record, after: &Record) -> bool {
        let old = |column| self.pair.old_value(&before.values, column);
        self.columns.iter().any(|&column| !old(column).is_same(&after.values[column]))
    }

    /// Whether another updated row may need a value that this one had.
    pub fn is_in_the_way(&self, before: &Record, after: &Record) -> bool {
        self.changes_unique(before, after)
            && self.columns.iter().any(|&column| {
                let old = loosely(self.pair.old_value(&before.values, column));
                let own = usize::from(old == loosely(&after.values[column]));
                self.taken.get(&(column, old)).is_some_and(|&takers| takers > own)
            })
    }
}
