//! What SQLite's schema does not say: which id counter each table draws from.
//!
//! A counter is named after its table, so that branches which each create the same table share
//! one. Only the exceptions are stored, as the volume's schema notes.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_store::{Volume, decode, encode};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Forgetting a dropped table only means that its namesake's ids do not start at 1.
const MAX_DROPPED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    /// An entry stays when its table is renamed, for the table that a rebuild puts in its place.
    counters: BTreeMap<String, Counter>,
    /// Oldest first.
    dropped: Vec<(String, Counter)>,
}

/// A table name, and how many tables of that name were dropped before.
type Counter = (String, u32);

/// In lower case, as SQLite compares them.
pub(super) type TableNames = BTreeSet<String>;

pub(super) fn table_names(db: &Connection) -> Result<TableNames> {
    let mut select =
        db.prepare_cached("SELECT lower(name) FROM main.sqlite_schema WHERE type = 'table'")?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

impl Catalog {
    pub fn of(volume: &Volume) -> Result<Self> {
        volume.schema_notes()?.map_or_else(|| Ok(Self::default()), |notes| decode(&notes))
    }

    pub fn to_notes(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn counter_name(&self, table: &str) -> String {
        let (name, generation) = self.counter(&table.to_ascii_lowercase());
        format!("ids/{generation}/{name}")
    }

    fn counter(&self, table: &str) -> Counter {
        self.counters.get(table).cloned().unwrap_or_else(|| (table.to_owned(), 0))
    }

    /// Follows one statement, given the tables before and after it.
    pub fn follow(&mut self, before: &TableNames, after: &TableNames) {
        let gone: Vec<_> = before.difference(after).collect();
        let new: Vec<_> = after.difference(before).collect();
        if let ([old], [new]) = (&gone[..], &new[..]) {
            let own = self.counter(old);
            // Taking over another table's name is a step of a rebuild: that table's ids go on.
            if let Some(counter) = self.take_dropped(new).or(self.counters.get(*new).cloned()) {
                self.counters.insert((*new).clone(), counter);
                self.note_dropped(old);
            } else {
                self.counters.extend([((*old).clone(), own.clone()), ((*new).clone(), own)]);
            }
            return;
        }
        gone.into_iter().for_each(|table| self.note_dropped(table));
        for table in new {
            if let Some((name, generation)) = self.take_dropped(table) {
                self.counters.insert(table.clone(), (name, generation + 1));
            }
        }
    }

    fn note_dropped(&mut self, table: &str) {
        self.dropped.push((table.to_owned(), self.counter(table)));
        self.dropped.drain(..self.dropped.len().saturating_sub(MAX_DROPPED));
        self.counters.remove(table);
    }

    fn take_dropped(&mut self, table: &str) -> Option<Counter> {
        let index = self.dropped.iter().position(|(name, _)| name == table)?;
        Some(self.dropped.remove(index).1)
    }
}
