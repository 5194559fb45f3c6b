//! What a plan needs to know of a table's definition. Asking SQLite takes as long as compiling a
//! statement, and a model's statements, with their values spelled out, are seldom the same twice.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::{Connection, OptionalExtension};

use super::rounding::DecimalColumns;
use crate::sql::ids::IdTable;

pub(super) struct Insertion {
    pub ids: Option<IdTable>,
    /// A vector table takes its ids from a shadow table.
    pub shadow_ids: Option<IdTable>,
    /// Whether it may be an FTS5 table, which takes an option as an insert.
    pub has_options: bool,
}

/// Which of these words its definition has.
#[derive(Clone, Copy, Default)]
pub(super) struct Clauses {
    pub deferred: bool,
    pub conflict: bool,
}

/// For one schema.
#[derive(Default)]
pub(super) struct TableFacts {
    insertions: RefCell<HashMap<String, Arc<Insertion>>>,
    clauses: RefCell<HashMap<String, Clauses>>,
    /// By whether the table is temporary.
    decimals: [RefCell<HashMap<String, Option<Arc<DecimalColumns>>>>; 2],
}

fn remembered<T: Clone>(
    known: &RefCell<HashMap<String, T>>,
    table: &str,
    find: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(fact) = known.borrow().get(table) {
        return Ok(fact.clone());
    }
    find().inspect(|fact| _ = known.borrow_mut().insert(table.to_owned(), fact.clone()))
}

impl TableFacts {
    pub fn insertion(&self, db: &Connection, table: &str) -> Result<Arc<Insertion>> {
        remembered(&self.insertions, table, || {
            Ok(Arc::new(Insertion {
                ids: IdTable::of(db, table)?,
                shadow_ids: IdTable::of(db, &format!("{table}_rowids"))?,
                has_options: db.table_exists(Some("main"), format!("{table}_config").as_str())?,
            }))
        })
    }

    pub fn decimals(
        &self,
        db: &Connection,
        table: &str,
        is_temporary: bool,
    ) -> Result<Option<Arc<DecimalColumns>>> {
        let known = &self.decimals[usize::from(is_temporary)];
        remembered(known, table, || DecimalColumns::of(db, table, is_temporary))
    }

    pub fn clauses(&self, db: &Connection, table: &str) -> Result<Clauses> {
        let select = "SELECT instr(lower(sql), 'deferred'), instr(lower(sql), 'conflict')
                      FROM main.sqlite_schema WHERE name = ? COLLATE NOCASE AND type = 'table'";
        remembered(&self.clauses, table, || {
            let clauses = |row: &rusqlite::Row<'_>| {
                Ok(Clauses { deferred: row.get(0)?, conflict: row.get(1)? })
            };
            Ok(db
                .prepare_cached(select)?
                .query_row([table], clauses)
                .optional()?
                .unwrap_or_default())
        })
    }
}
