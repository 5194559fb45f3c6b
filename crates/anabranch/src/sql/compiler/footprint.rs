//! The tables and columns that statements touch, for the audit trail and for lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_store::CommitInfo;

use super::authorizer::{Action, TableAccess};
use crate::sql::connection::vectors::is_shadow_ending;

/// Beyond this many, the footprints of a transaction's statements are merged.
const MAX_SEPARATE: usize = 32;
const SHADOW_ENDINGS: &[&str] = &[
    "config", "content", "data", "docsize", "idx", "node", "parent", "rowid", "segdir", "segments",
    "stat",
];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Footprint {
    pub reads: BTreeMap<String, BTreeSet<String>>,
    pub writes: BTreeSet<String>,
}

impl Footprint {
    pub(super) fn of(accesses: &[TableAccess]) -> Self {
        // A virtual table prepares statements on these as it connects.
        let is_shadow = |name: &str| {
            let endings =
                accesses.iter().filter_map(|it| name.strip_prefix(&it.table)?.strip_prefix('_'));
            endings.into_iter().any(|it| SHADOW_ENDINGS.contains(&it) || is_shadow_ending(it))
        };
        let mut footprint = Self::default();
        for TableAccess { action, table, column, .. } in
            accesses.iter().filter(|it| !it.is_temporary)
        {
            match action {
                _ if table.starts_with("sqlite_") || table.starts_with("pragma_") => {}
                _ if table.contains('_') && is_shadow(table) => {}
                Action::Read => {
                    let columns = footprint.reads.entry(table.clone()).or_default();
                    columns.extend((!column.is_empty()).then(|| column.clone()));
                }
                _ => _ = footprint.writes.insert(table.clone()),
            }
        }
        footprint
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

    pub fn take(&mut self) -> Footprint {
        let mut all = Footprint::default();
        for one in self.0.drain(..) {
            for (table, columns) in &one.reads {
                all.reads.entry(table.clone()).or_default().extend(columns.iter().cloned());
            }
            all.writes.extend(one.writes.iter().cloned());
        }
        all
    }
}
