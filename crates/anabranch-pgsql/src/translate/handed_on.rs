//! What the steps of a `WITH` that changes rows hand on to the later ones.

use std::collections::{BTreeMap, HashMap};

use anabranch::Value;
use anabranch::dialect::RowChange;

use super::steps::Written;
use crate::types::array;
use crate::types::text::plain;

#[derive(Default)]
pub(crate) struct HandedOn {
    /// By the query's place in the `WITH`. Each row is packed into an array.
    rows: HashMap<usize, Vec<Value>>,
    /// By the table's place among those written.
    tables: HashMap<usize, Changed>,
}

#[derive(Default)]
struct Changed {
    old_rows: Vec<Value>,
    /// Those of the rows that are there now, and were written.
    new_keys: BTreeMap<String, Value>,
}

impl HandedOn {
    pub fn add_row(&mut self, place: usize, row: &[Value]) {
        self.rows.entry(place).or_default().push(array::store(row));
    }

    pub fn add_changes(&mut self, written: &[Written], changes: Vec<RowChange>) {
        for RowChange { table, old, new, .. } in changes {
            let Some(place) = written.iter().position(|it| it.table.eq_ignore_ascii_case(&table))
            else {
                continue;
            };
            let changed = self.tables.entry(place).or_default();
            let key = |row: &[Value]| {
                array::store(written[place].key.iter().filter_map(|at| row.get(*at)))
            };
            if let Some(old) =
                old.filter(|old| changed.new_keys.remove(&*plain(&key(old))).is_none())
            {
                changed.old_rows.push(array::store(&old));
            }
            changed
                .new_keys
                .extend(new.map(|new| key(&new)).map(|key| (plain(&key).into_owned(), key)));
        }
    }

    pub(super) fn rows(&self, place: usize) -> Value {
        array::store(self.rows.get(&place).into_iter().flatten())
    }

    pub(super) fn old_rows(&self, place: usize) -> Value {
        array::store(self.tables.get(&place).into_iter().flat_map(|it| &it.old_rows))
    }

    pub(super) fn written_keys(&self, place: usize) -> Value {
        array::store(self.tables.get(&place).into_iter().flat_map(|it| it.new_keys.values()))
    }
}
