//! Generated ids that never collide between branches.
//!
//! Each table has a database-wide counter: the set of ids that some process has claimed. Before a
//! statement, `sqlite_sequence` is raised to ids that this process owns or that look free. After
//! it, whatever it used beyond our own is claimed. If another process got there first, the
//! statement is undone and runs again inside a block reserved for it. No lock is held meanwhile.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use anabranch_store::{RangeSet, Store, Unpoisoned};
use rusqlite::{Connection, OptionalExtension};

use super::quote_identifier;
use crate::Result;

/// A process claims ahead as many ids as it has just used, up to this. A crash skips them.
const MAX_LOOKAHEAD: u64 = 4096;
/// A statement that skips more ids than this has set some itself, and only those are claimed.
const MAX_SKIPPED: u64 = 1024;
const MAX_RESERVED_BEYOND_ROWS: u64 = 1 << 20;
const MAX_SPARE_RANGES: usize = 16;

type Ids = RangeInclusive<i64>;

/// A table with an `AUTOINCREMENT` key.
pub(super) struct IdTable {
    pub name: String,
    select_floor: String,
    select_above: String,
}

impl IdTable {
    pub fn of(db: &Connection, name: &str) -> Result<Option<Self>> {
        let mut select =
            db.prepare_cached("SELECT name FROM pragma_table_info(?, 'main') WHERE pk = 1")?;
        let Some(key) = select.query_row([name], |row| row.get::<_, String>(0)).optional()? else {
            return Ok(None);
        };
        // Views and some virtual tables have no metadata, and no generated ids either.
        if !db.column_metadata(Some("main"), name, key.as_str()).is_ok_and(|column| column.4) {
            return Ok(None);
        }
        let (table, key) = (quote_identifier(name), quote_identifier(&key));
        Ok(Some(Self {
            name: name.to_owned(),
            select_floor: format!(
                "SELECT max(0, ifnull((SELECT max({key}) FROM main.{table}), 0),
                    ifnull((SELECT CAST(seq AS INTEGER) FROM main.sqlite_sequence WHERE name = ?), 0))"
            ),
            select_above: format!("SELECT {key} FROM main.{table} WHERE {key} > ?"),
        }))
    }

    /// SQLite generates the next id one above this.
    pub fn floor(&self, db: &Connection) -> Result<i64> {
        Ok(db.prepare_cached(&self.select_floor)?.query_row([&self.name], |row| row.get(0))?)
    }

    pub fn raise_floor(&self, db: &Connection, floor: i64) -> Result<()> {
        let update = "UPDATE main.sqlite_sequence SET seq = ?2 WHERE name = ?1";
        if db.prepare_cached(update)?.execute((&self.name, floor))? == 0 {
            let last_rowid = db.last_insert_rowid();
            db.prepare_cached("INSERT INTO main.sqlite_sequence VALUES (?, ?)")?
                .execute((&self.name, floor))?;
            set_last_rowid(db, last_rowid);
        }
        Ok(())
    }

    fn ids_above(&self, db: &Connection, floor: i64) -> Result<RangeSet> {
        let mut ids = RangeSet::default();
        for id in db.prepare_cached(&self.select_above)?.query_map([floor], |row| row.get(0))? {
            let id = id?;
            ids.insert(id..=id);
        }
        Ok(ids)
    }
}

#[allow(unsafe_code)]
pub(super) fn set_last_rowid(db: &Connection, rowid: i64) {
    // SAFETY: the handle is open, and this only sets a field of it.
    unsafe { rusqlite::ffi::sqlite3_set_last_insert_rowid(db.handle(), rowid) }
}

/// The ids that this process has claimed and not used. Any of its branches may use them.
pub(super) struct SpareIds {
    store: Store,
    by_counter: Mutex<HashMap<String, Spare>>,
}

#[derive(Default)]
struct Spare {
    ids: RangeSet,
    last_used: i64,
    /// How many ids we have used since another writer last came between.
    streak: u64,
}

/// One table's ids during one statement.
pub(super) struct Draw<'a> {
    table: &'a IdTable,
    counter: String,
    /// The statement generates ids from one above this.
    floor: i64,
    /// We own the ids from the floor up to here.
    owned_until: i64,
}

/// Ids that a transaction has used, to be spare again if it rolls back.
pub(super) type UsedIds = Vec<(String, Ids)>;

impl SpareIds {
    pub fn new(store: Store) -> Self {
        Self { store, by_counter: Mutex::default() }
    }

    fn with_spare<T>(&self, counter: &str, work: impl FnOnce(&mut Spare) -> T) -> T {
        work(self.by_counter.lock().unpoisoned().entry(counter.to_owned()).or_default())
    }

    /// Points the table at ids above `at_least`. End the draw with `claim` or `cancel`.
    pub fn draw<'a>(
        &self,
        db: &Connection,
        table: &'a IdTable,
        counter: String,
        at_least: i64,
    ) -> Result<Draw<'a>> {
        let current = table.floor(db)?;
        let lowest = current.max(at_least);
        let block = self.with_spare(&counter, |spare| {
            let found = spare.ids.iter().find(|ids| *ids.end() > lowest);
            let block = found.map(|ids| (*ids.start()).max(lowest + 1)..=*ids.end());
            match &block {
                Some(block) => spare.ids.remove(block),
                None if lowest > spare.last_used => spare.streak = 0,
                None => {}
            }
            block
        });
        let (floor, owned_until) = match block {
            Some(block) => (block.start() - 1, *block.end()),
            None => {
                let gap = self.store.counter(&counter)?.gap_above(lowest, 1);
                let floor = gap.map_or(i64::MAX, |gap| gap.start() - 1);
                (floor, floor)
            }
        };
        if floor > current {
            table.raise_floor(db, floor)?;
        }
        Ok(Draw { table, counter, floor, owned_until })
    }

    pub fn cancel(&self, draw: &Draw<'_>) {
        self.give_back(&draw.counter, above(draw.floor, draw.owned_until));
    }

    /// Makes the ids that the statement used ours. If some are taken, a block is reserved for a
    /// rerun, and the answer is the `at_least` to draw with then.
    pub fn claim(
        &self,
        db: &Connection,
        draw: &Draw<'_>,
        changes: u64,
        used: &mut UsedIds,
    ) -> Result<Option<i64>> {
        let Draw { table, ref counter, floor, owned_until } = *draw;
        let top = table.floor(db)?.max(floor);
        let mut wanted = RangeSet::default();
        if top.abs_diff(owned_until.min(top)) <= changes + MAX_SKIPPED {
            wanted.insert(above(owned_until, top));
        } else {
            wanted = table.ids_above(db, owned_until)?;
        }
        let count = top.abs_diff(floor).min(changes + MAX_RESERVED_BEYOND_ROWS);
        let lookahead = self.with_spare(counter, |spare| spare.streak.min(MAX_LOOKAHEAD));
        let (won, spare) = if wanted.is_empty() {
            (true, above(top, owned_until))
        } else {
            self.store.modify_counter(counter, |taken| {
                let won = !wanted.iter().any(|ids| taken.overlaps(&ids));
                let (gap, size) = if won {
                    (taken.gap_above(top, 1).filter(|gap| gap.start() - 1 == top), lookahead)
                } else {
                    (taken.gap_above(top, count), count)
                };
                let spare = gap.map_or(above(0, 0), |gap| {
                    *gap.start()..=(gap.start() - 1).saturating_add_unsigned(size).min(*gap.end())
                });
                wanted
                    .iter()
                    .filter(|_| won)
                    .chain([spare.clone()])
                    .for_each(|ids| taken.insert(ids));
                (won, spare)
            })?
        };
        self.give_back(counter, spare.clone());
        if !won {
            self.cancel(draw);
            return Ok(Some(if spare.is_empty() { top } else { spare.start() - 1 }));
        }
        for ids in
            wanted.iter().chain([above(floor, top.min(owned_until))]).filter(|ids| !ids.is_empty())
        {
            match used.last_mut() {
                Some((last, run)) if last == counter && *run.end() == ids.start() - 1 => {
                    *run = *run.start()..=*ids.end();
                }
                _ => used.push((counter.clone(), ids)),
            }
        }
        if top > floor {
            self.with_spare(counter, |spare| {
                (spare.last_used, spare.streak) = (top, spare.streak + count.min(changes))
            });
        }
        Ok(None)
    }

    pub fn give_back(&self, counter: &str, ids: Ids) {
        self.with_spare(counter, |spare| {
            spare.ids.insert(ids);
            // A full set would fill its gaps, which are not ours. The lowest ids are the least use.
            let excess = spare.ids.iter().count().saturating_sub(MAX_SPARE_RANGES);
            let lowest: Vec<_> = spare.ids.iter().take(excess).collect();
            lowest.iter().for_each(|ids| spare.ids.remove(ids));
        });
    }

    /// Frees the spare ids, which no row has ever kept, so that the next writer leaves no gap.
    pub fn release(&self) -> Result<()> {
        let spares = std::mem::take(&mut *self.by_counter.lock().unpoisoned());
        for (counter, spare) in spares.iter().filter(|(_, spare)| !spare.ids.is_empty()) {
            self.store.modify_counter(counter, |taken| {
                spare.ids.iter().for_each(|ids| taken.remove(&ids))
            })?;
        }
        Ok(())
    }
}

/// The ids above `floor`, up to and including `top`.
fn above(floor: i64, top: i64) -> Ids {
    if top > floor { floor + 1..=top } else { RangeInclusive::new(1, 0) }
}
