//! The tables and columns that statements touch, for the audit trail, lineage and merges.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_store::{CommitInfo, Result};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::authorizer::{Action, TableAccess};
use crate::sql::connection::vectors::is_shadow_ending;

/// Beyond this many, the footprints of a transaction's statements are merged.
const MAX_SEPARATE: usize = 32;
const SHADOW_ENDINGS: &[&str] = &[
    "config", "content", "data", "docsize", "idx", "node", "parent", "rowid", "segdir", "segments",
    "stat",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Footprint {
    pub reads: BTreeMap<String, BTreeSet<String>>,
    pub writes: BTreeSet<String>,
}

impl Footprint {
    /// Stands for every column of a table.
    pub const ALL: &str = "*";

    pub(super) fn of(db: &Connection, accesses: &[TableAccess]) -> Result<Self> {
        // A virtual table prepares statements on these as it connects.
        let is_shadow = |name: &str| -> Result<bool> {
            let owner = accesses.iter().map(|it| &it.table).find(|table| {
                let ending = name.strip_prefix(*table).and_then(|rest| rest.strip_prefix('_'));
                ending.is_some_and(|it| SHADOW_ENDINGS.contains(&it) || is_shadow_ending(it))
            });
            let Some(owner) = owner else { return Ok(false) };
            let select = "SELECT 1 FROM main.sqlite_schema
                          WHERE name = ? COLLATE NOCASE AND type = 'table' AND rootpage != 0";
            Ok(!db.prepare_cached(select)?.exists([owner])?)
        };
        let mut footprint = Self::default();
        for TableAccess { action, table, column, .. } in
            accesses.iter().filter(|it| !it.is_temporary)
        {
            match action {
                _ if table.starts_with("sqlite_") || table.starts_with("pragma_") => {}
                _ if table.contains('_') && is_shadow(table)? => {}
                Action::Read => {
                    let columns = footprint.reads.entry(table.clone()).or_default();
                    columns.extend((!column.is_empty()).then(|| column.clone()));
                }
                _ => _ = footprint.writes.insert(table.clone()),
            }
        }
        Ok(footprint)
    }

    /// What a commit's header says. All that it wrote counts as having depended on the tables' rows.
    pub fn of_commit(info: &CommitInfo) -> Self {
        let mut footprint = Self::default();
        for (table, columns) in &info.reads {
            footprint.read(table).extend(columns.iter().cloned());
        }
        for table in info.writes.iter().map(|table| table.to_ascii_lowercase()) {
            footprint.read(&table);
            footprint.writes.insert(table);
        }
        footprint
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty()
    }

    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.reads.keys().chain(&self.writes)
    }

    /// Notes that it depends on which rows the table has, and gives the columns that it reads.
    pub fn read(&mut self, table: &str) -> &mut BTreeSet<String> {
        self.reads.entry(table.to_owned()).or_default()
    }

    pub fn add(&mut self, other: &Self) {
        for (table, columns) in &other.reads {
            self.read(table).extend(columns.iter().cloned());
        }
        self.writes.extend(other.writes.iter().cloned());
    }

    pub fn added_to(self, info: &CommitInfo) -> CommitInfo {
        let reads = self.reads.into_iter().map(|(table, columns)| (table, Vec::from_iter(columns)));
        CommitInfo { reads: reads.collect(), writes: Vec::from_iter(self.writes), ..info.clone() }
    }
}

/// Those of a transaction.
#[derive(Default)]
pub(crate) struct Footprints(Vec<Arc<Footprint>>);

impl Footprints {
    pub fn add(&mut self, footprint: &Arc<Footprint>) {
        if self.0.len() == MAX_SEPARATE {
            let merged = self.take();
            self.0.push(Arc::new(merged));
        }
        if !self.0.iter().any(|known| Arc::ptr_eq(known, footprint)) {
            self.0.push(footprint.clone());
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn all(&self) -> Footprint {
        let mut all = Footprint::default();
        self.0.iter().for_each(|one| all.add(one));
        all
    }

    pub fn take(&mut self) -> Footprint {
        let all = self.all();
        self.clear();
        all
    }
}
