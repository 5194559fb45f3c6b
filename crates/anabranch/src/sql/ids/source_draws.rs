//! One statement's draws from the sequences of a source.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::Connection;

use super::sequences::{NEXT_VALUE, Steps};
use super::source::{Sources, Supply};
use super::{IdAllocator, IdTable};
use crate::sql::value::Value;

/// The columns whose defaults have a call that starts with `?1`.
const NUMBERED_COLUMNS: &str = "
    SELECT t.name, c.name FROM main.sqlite_schema t, pragma_table_info(t.name, 'main') c
    WHERE t.type = 'table' AND instr(lower(t.sql), lower(?1)) AND instr(lower(c.dflt_value), lower(?1))";

/// A column of the source.
struct Numbered {
    supply: Arc<Supply>,
    /// Its table and its name.
    place: (String, String),
}

/// Its methods give `None` for numbers that are not the source's.
pub(super) struct SourceDraws<'a> {
    db: &'a Connection,
    allocator: &'a IdAllocator,
    sources: Sources,
    /// By the name of a table, and by that of a sequence.
    keys: RefCell<HashMap<String, Option<Numbered>>>,
    sequences: RefCell<HashMap<String, Option<Numbered>>>,
}

fn take(
    known: &RefCell<HashMap<String, Option<Numbered>>>,
    name: &str,
    find: impl FnOnce() -> Result<Option<Numbered>>,
    note: impl Fn(&[i64]) -> Result<()>,
) -> Result<Option<i64>> {
    let mut known = known.borrow_mut();
    if !known.contains_key(name) {
        known.insert(name.to_owned(), find()?);
    }
    let Some(Numbered { supply, place }) = &known[name] else { return Ok(None) };
    let value = supply.take(place, note)?;
    if value.is_none() {
        // A fork has added the column, so it is numbered here.
        known.insert(name.to_owned(), None);
    }
    Ok(value)
}

impl<'a> SourceDraws<'a> {
    pub fn new(db: &'a Connection, allocator: &'a IdAllocator, sources: Sources) -> Self {
        Self { db, allocator, sources, keys: RefCell::default(), sequences: RefCell::default() }
    }

    fn numbered(&self, table: &str, column: &str) -> Result<Option<Numbered>> {
        let Some((job, table)) = self.sources.job_of(table) else { return Ok(None) };
        let place = (table.to_owned(), column.to_ascii_lowercase());
        Ok(Some(Numbered { supply: self.allocator.supplies.of(job)?, place }))
    }

    /// Passes over the ids of rows that were given theirs by hand, or before the job wrote back.
    pub fn key(&self, table: &IdTable, counter: &str) -> Result<Option<i64>> {
        let find = || self.numbered(&table.name, &table.key);
        let note = |ids: &[i64]| self.allocator.pass_ids(counter, ids);
        loop {
            match take(&self.keys, &table.name, find, note)? {
                Some(id) if table.has_row(self.db, id)? => {}
                id => return Ok(id),
            }
        }
    }

    pub fn value(&self, sequence: &str, steps: &Steps) -> Result<Option<i64>> {
        let find = || {
            let call = format!("{NEXT_VALUE}({}", Value::from(sequence));
            let mut select = self.db.prepare_cached(NUMBERED_COLUMNS)?;
            for place in select.query_map([call], |row| row.try_into())? {
                let (table, column): (String, String) = place?;
                if let Some(found) = self.numbered(&table, &column)? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        take(&self.sequences, sequence, find, |values| self.allocator.pass_values(steps, values))
    }
}
