//! Drawing a sequence's next value while a statement runs.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, RangeSet, Result, Store};
use rusqlite::Connection;

use super::sequences::Steps;
use super::source_draws::SourceDraws;
use super::{IdAllocator, IdTable, Sources};
use crate::sql::catalog::Catalog;
use crate::sql::inputs;

/// It takes a table's name in lower case, and gives the key of a new row. See [`drawn_key`].
pub(crate) const DRAWN_KEY: &str = "anabranch_drawn_key";

/// The detail of the error of a sequence that has no value left.
pub struct SequenceEnded;

#[derive(Clone, Copy)]
pub enum Numbers<'a> {
    OfSequence(&'a str),
    /// The generated ids of this table.
    OfKey(&'a str),
}

pub struct Drawn {
    /// Of a sequence, or of a table if it is a key's. It is in lower case.
    pub name: String,
    pub is_key: bool,
    pub value: i64,
}

/// What a statement draws its values with.
pub(crate) struct Drawing<'a> {
    db: &'a Connection,
    allocator: &'a IdAllocator,
    may_draw: bool,
    /// Only for a statement that may draw a table's ids.
    catalog: Option<Arc<Catalog>>,
    definitions: RefCell<HashMap<String, Steps>>,
    /// By counter.
    ids: RefCell<HashMap<String, RangeSet>>,
    tables: RefCell<HashMap<String, Rc<IdTable>>>,
    source: Option<SourceDraws<'a>>,
}

thread_local! {
    static DRAWING: Cell<Option<NonNull<Drawing<'static>>>> = const { Cell::new(None) };
    /// `None` while nobody watches.
    static DRAWN: RefCell<Option<Vec<Drawn>>> = const { RefCell::new(None) };
}

/// Puts back what was there, even after a panic.
struct Restore(Option<NonNull<Drawing<'static>>>);

impl Drop for Restore {
    fn drop(&mut self) {
        DRAWING.set(self.0);
    }
}

/// `None` outside a statement, and inside `work`, so that a definition cannot draw from itself.
fn current<T>(work: impl FnOnce(&Drawing<'_>) -> T) -> Option<T> {
    let taken = Restore(DRAWING.take());
    // SAFETY: only `Drawing::during` sets the pointer, for as long as it borrows its target, and
    // `work` cannot keep the reference.
    taken.0.map(|drawing| work(unsafe { drawing.as_ref() }))
}

fn required<T>(work: impl FnOnce(&Drawing<'_>) -> Result<T>) -> Result<T> {
    current(work).unwrap_or_else(|| {
        let message = "only a statement can draw from a sequence; give the column a value";
        Err(Error::new(ErrorKind::Sql, message))
    })
}

impl<'a> Drawing<'a> {
    pub fn new(
        db: &'a Connection,
        allocator: &'a IdAllocator,
        may_draw: bool,
        catalog: Option<Arc<Catalog>>,
    ) -> Self {
        let (definitions, ids, tables) = Default::default();
        Self { db, allocator, may_draw, catalog, definitions, ids, tables, source: None }
    }

    pub fn with_sources(self, sources: Option<Sources>) -> Self {
        Self { source: sources.map(|it| SourceDraws::new(self.db, self.allocator, it)), ..self }
    }

    /// Only a dialect's function can, which the statement's own text then names.
    pub fn may_ask_for_ids(sql: &str) -> bool {
        sql.contains("nextval") || sql.contains("sequence_last_value")
    }

    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let _outer = Restore(DRAWING.replace(Some(NonNull::from(self).cast())));
        work()
    }

    fn with_steps<T>(&self, name: &str, work: impl FnOnce(&Steps) -> Result<T>) -> Result<T> {
        let mut known = self.definitions.borrow_mut();
        if !known.contains_key(name) {
            let missing = || Error::new(ErrorKind::Sql, format!("no such sequence: {name}"));
            known.insert(name.to_owned(), Steps::read(self.db, name)?.ok_or_else(missing)?);
        }
        work(&known[name])
    }

    fn table(&self, name: &str) -> Result<Rc<IdTable>> {
        let mut known = self.tables.borrow_mut();
        if !known.contains_key(name) {
            let table = IdTable::of(self.db, name)?.ok_or_else(|| no_sequence(name))?;
            known.insert(name.to_owned(), table.into());
        }
        Ok(known[name].clone())
    }

    fn key(&self, table: &str) -> Result<(Rc<IdTable>, String)> {
        let catalog = self.catalog.as_ref().ok_or_else(|| no_sequence(table))?;
        Ok((self.table(table)?, catalog.counter_name(table)))
    }

    fn draw(&self, numbers: Numbers<'_>) -> Result<Option<i64>> {
        match numbers {
            _ if !self.may_draw => {
                let message = "to draw from a sequence, you must be able to write to its branch";
                Err(Error::new(ErrorKind::PermissionDenied, message))
            }
            Numbers::OfSequence(name) => {
                let value = self.with_steps(name, |steps| {
                    let drawn = self.source.as_ref().map(|it| it.value(name, steps)).transpose()?;
                    drawn.flatten().map_or_else(|| self.allocator.next_of(steps), |it| Ok(Some(it)))
                })?;
                Ok(value.inspect(|&value| note_drawn(name, false, value)))
            }
            Numbers::OfKey(table) => {
                let (table, counter) = self.key(table)?;
                let id =
                    match self.source.as_ref().map(|it| it.key(&table, &counter)).transpose()? {
                        Some(Some(id)) => Some(id),
                        _ => self.allocator.next_id(self.db, &table, &counter)?,
                    };
                let mut ids = self.ids.borrow_mut();
                id.inspect(|&id| ids.entry(counter).or_default().insert(id..=id));
                Ok(id.inspect(|&id| note_drawn(&table.name, true, id)))
            }
        }
    }
}

fn no_sequence(table: &str) -> Error {
    Error::new(ErrorKind::Sql, format!("table {table:?} has no sequence to draw from"))
}

/// The id that the row had when the statement last ran, or else one from the source. A replay has no
/// source, and leaves its further rows to SQLite.
pub(crate) fn drawn_key(table: &str) -> Result<Option<i64>> {
    let earlier = inputs::earlier_key(table);
    let draw = |drawing: &Drawing<'_>| match earlier {
        Some(id) if !drawing.table(table)?.has_row(drawing.db, id)? => {
            note_drawn(table, true, id);
            Ok(Some(id))
        }
        _ if drawing.source.is_none() => Ok(None),
        _ => drawing.draw(Numbers::OfKey(table)),
    };
    inputs::note_key(table, current(draw).unwrap_or(Ok(earlier))?)
}

/// Lets the defaults of the rows that `work` writes through `db` draw from the store's sequences.
pub(crate) fn with_sequences<T>(
    db: &Connection,
    store: Option<&Store>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(allocator) = store.cloned().map(IdAllocator::new) else { return work() };
    let result = Drawing::new(db, &allocator, true, None).during(work)?;
    allocator.release().map(|()| result)
}

/// For a function that a running statement calls. A value beyond `largest` ends the sequence too.
pub fn next_value(numbers: Numbers<'_>, largest: i64) -> Result<i64> {
    let value = required(|drawing| drawing.draw(numbers))?;
    value.filter(|value| (!largest..=largest).contains(value)).ok_or_else(|| {
        let message = match numbers {
            Numbers::OfSequence(name) if value.is_some() => {
                format!("the next value of sequence {name:?} is out of its column's range")
            }
            Numbers::OfSequence(name) => format!("sequence {name:?} has reached its last value"),
            Numbers::OfKey(table) => format!("table {table:?} has used its largest id"),
        };
        Error::limit(message).with_detail(SequenceEnded)
    })
}

/// For a function that a running statement calls: the value before the next one, if there is one.
pub fn last_value(numbers: Numbers<'_>) -> Result<Option<i64>> {
    required(|drawing| match numbers {
        Numbers::OfSequence(name) => drawing.with_steps(name, |it| drawing.allocator.last_of(it)),
        Numbers::OfKey(table) => {
            let (table, counter) = drawing.key(table)?;
            drawing.allocator.last_id(drawing.db, &table, counter)
        }
    })
}

/// Gives the last value that this thread has drawn from each sequence since the last call, the latest
/// last. They are kept only after a call with `is_watching`.
pub fn watch_draws(is_watching: bool) -> Vec<Drawn> {
    DRAWN.replace(is_watching.then(Vec::new)).unwrap_or_default()
}

pub(super) fn note_drawn(name: &str, is_key: bool, value: i64) {
    DRAWN.with_borrow_mut(|all| {
        let Some(all) = all else { return };
        all.retain(|it| !(it.is_key == is_key && it.name.eq_ignore_ascii_case(name)));
        all.push(Drawn { name: name.to_ascii_lowercase(), is_key, value });
    });
}

/// The ids that the running statement has drawn one by one, and so has claimed already.
pub(super) fn drawn_ids(counter: &str) -> RangeSet {
    current(|drawing| drawing.ids.borrow().get(counter).cloned()).flatten().unwrap_or_default()
}
