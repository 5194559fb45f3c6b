//! Claiming ids from the counters that all branches share.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use anabranch_store::{RangeSet, Result, Store, Unpoisoned};
use rusqlite::Connection;

use super::counters::Counters;
use super::drawing::{drawn_ids, note_drawn};
use super::sequences::{SequenceBlocks, Steps};
use super::source::Supplies;
use super::table::IdTable;
use crate::sql::inputs::GeneratedIds;

/// A process claims ahead as many ids as it has just used, up to this. A crash skips them.
const MAX_LOOKAHEAD: u64 = 4096;
/// Or, in a bulk load, for this many statements like the last. Each claim is a write.
const STATEMENTS_AHEAD: u64 = 32;
/// A statement that skips more ids than this has set some itself, and only those are claimed.
const MAX_SKIPPED: u64 = 1024;
const MAX_RESERVED_BEYOND_ROWS: u64 = 1 << 20;
const MAX_SPARE_RANGES: usize = 16;

pub(crate) type Ids = RangeInclusive<i64>;

/// The ids that this process has claimed and not used. Any of its branches may use them.
pub(crate) struct IdAllocator {
    store: Store,
    by_counter: Mutex<HashMap<String, Spare>>,
    sequences: SequenceBlocks,
    pub supplies: Supplies,
}

#[derive(Default)]
struct Spare {
    ids: RangeSet,
    last_used: i64,
    /// How many ids we have used since another writer last came between.
    streak: u64,
}

/// One table's ids during one statement.
pub(crate) struct Reservation<'a> {
    pub table: &'a IdTable,
    counter: String,
    /// Where the table would go on by itself.
    natural_floor: i64,
    /// The statement generates ids from one above this.
    floor: i64,
    /// We own the ids from the floor up to here.
    owned_until: i64,
    /// The highest id after the statement has run.
    top: i64,
    /// What was claimed beyond the block, if the statement made long jumps.
    scattered: RangeSet,
    /// Whether the block is one that a published row has, and so must never become spare.
    is_borrowed: bool,
}

impl<'a> Reservation<'a> {
    /// For a statement that repeats an earlier one. `None` if the table has gone past those ids.
    pub fn again(
        db: &Connection,
        table: &'a IdTable,
        counter: &str,
        ids: &GeneratedIds,
    ) -> Result<Option<Self>> {
        let (largest, sequence) = table.marks(db)?;
        let (natural_floor, floor) = (largest.max(sequence).max(0), ids.floor);
        Ok((natural_floor <= floor).then(|| Self {
            table,
            counter: counter.to_owned(),
            natural_floor,
            floor,
            owned_until: ids.top,
            top: floor,
            scattered: RangeSet::default(),
            is_borrowed: true,
        }))
    }

    pub fn generated(&self) -> Option<GeneratedIds> {
        let Self { floor, top, .. } = *self;
        (top > floor).then(|| GeneratedIds {
            table: self.table.name.to_ascii_lowercase(),
            floor,
            top,
        })
    }

    /// Points the table at the reserved ids, before each run of the statement.
    pub fn apply(&self, db: &Connection) -> Result<()> {
        if self.floor > self.natural_floor {
            self.table.set_sequence(db, self.floor)?;
        }
        Ok(())
    }

    pub fn is_exhausted(&self) -> bool {
        self.floor == i64::MAX
    }

    fn find_top(&mut self, db: &Connection) -> Result<()> {
        let (largest, sequence) = self.table.marks(db)?;
        self.top = largest.max(self.floor);
        // An upsert that updates has taken an id too. Our own write leaves `changes()` at 1.
        if sequence > self.top && !self.table.loses_rows && db.changes() == 1 {
            return self.table.set_sequence(db, self.top);
        }
        self.top = self.top.max(sequence);
        Ok(())
    }
}

impl IdAllocator {
    pub fn new(store: Store) -> Self {
        let (by_counter, sequences, supplies) = Default::default();
        Self { store, by_counter, sequences, supplies }
    }

    pub fn counters(&self) -> Counters<'_> {
        Counters(&self.store)
    }

    fn with_spare<T>(&self, counter: &str, work: impl FnOnce(&mut Spare) -> T) -> T {
        work(self.by_counter.lock().unpoisoned().entry(counter.to_owned()).or_default())
    }

    /// Finds the lowest ids that the table can use. End the reservation with `settle` or `cancel`.
    pub fn reserve<'a>(
        &self,
        db: &Connection,
        table: &'a IdTable,
        counter: String,
    ) -> Result<Reservation<'a>> {
        let (largest, sequence) = table.marks(db)?;
        let natural_floor = largest.max(sequence).max(0);
        let take_spare = |highest_floor: i64| {
            self.with_spare(&counter, |spare| {
                let ids = spare.ids.iter().find(|ids| *ids.end() > natural_floor)?;
                let floor = natural_floor.max(ids.start() - 1);
                (floor <= highest_floor).then(|| {
                    spare.ids.remove(&above(floor, *ids.end()));
                    (floor, *ids.end())
                })
            })
        };
        let (floor, owned_until) = match take_spare(natural_floor) {
            Some(block) => block,
            None => {
                let gap = self.store.counter(&counter)?.gap_above(natural_floor, 1);
                let free = gap.map_or(i64::MAX, |gap| gap.start() - 1);
                // Spare ids beyond free ones may lie next to another branch's huge id.
                take_spare(free).unwrap_or((free, free))
            }
        };
        let scattered = RangeSet::default();
        Ok(Reservation {
            table,
            counter,
            natural_floor,
            floor,
            owned_until,
            top: floor,
            scattered,
            is_borrowed: false,
        })
    }

    /// Makes the ids that the statement used ours. False if some are taken: the reservation then has a
    /// block of its own, for a rerun.
    pub fn claim(
        &self,
        db: &Connection,
        reservation: &mut Reservation<'_>,
        changes: u64,
    ) -> Result<bool> {
        reservation.find_top(db)?;
        let Reservation { floor, owned_until, top, .. } = *reservation;
        if top <= owned_until {
            return Ok(true);
        }
        let dense = top.abs_diff(owned_until) <= changes + MAX_SKIPPED;
        let (mut wanted, mut lookahead) = (RangeSet::default(), 0);
        if dense {
            wanted.insert(above(owned_until, top));
            lookahead = self.with_spare(&reservation.counter, |spare| {
                let most =
                    (changes * STATEMENTS_AHEAD).clamp(MAX_LOOKAHEAD, MAX_RESERVED_BEYOND_ROWS);
                if floor == spare.last_used { spare.streak.min(most) } else { 0 }
            });
        } else {
            wanted = reservation.table.ids_above(db, owned_until)?;
        }
        for ids in drawn_ids(&reservation.counter).iter() {
            wanted.remove(&ids);
            // Ids that are claimed ahead would only be skipped by the next that is drawn.
            lookahead = 0;
        }
        let count = top.abs_diff(floor).min(changes + MAX_RESERVED_BEYOND_ROWS);
        let (won, block) = self.store.modify_counter(&reservation.counter, |taken| {
            let won = !wanted.iter().any(|ids| taken.overlaps(&ids));
            let (gap, size) = if won {
                (taken.gap_above(top, 1).filter(|gap| gap.start() - 1 == top), lookahead)
            } else {
                (taken.gap_above(top, count), count)
            };
            let (from, until) = gap.map_or((top, top), |gap| (gap.start() - 1, *gap.end()));
            let until = from.saturating_add_unsigned(size).min(until);
            wanted.iter().filter(|_| won).for_each(|ids| taken.insert(ids));
            taken.insert(above(from, until));
            (won, (from, until))
        })?;
        if !won {
            self.cancel(reservation);
            (reservation.floor, reservation.owned_until) = block;
            (reservation.scattered, reservation.is_borrowed) = (RangeSet::default(), false);
        } else if dense {
            reservation.owned_until = block.1;
        } else {
            reservation.scattered = wanted;
        }
        Ok(won)
    }

    /// Ends a reservation whose statement is kept.
    pub fn settle(&self, reservation: &Reservation<'_>, mut note_used: impl FnMut(&str, Ids)) {
        let Reservation { ref counter, floor, owned_until, top, is_borrowed: false, .. } =
            *reservation
        else {
            return;
        };
        let in_block = top.min(owned_until);
        let used = reservation.scattered.iter().chain([above(floor, in_block)]);
        used.filter(|ids| !ids.is_empty()).for_each(|ids| note_used(counter, ids));
        self.give_back(counter, above(top, owned_until));
        if top > floor {
            note_drawn(&reservation.table.name, true, top);
            // Ids that were skipped on the way to a drawn one are no reason to claim more ahead.
            let is_plain = drawn_ids(counter).is_empty();
            self.with_spare(counter, |spare| {
                let streak = if floor == spare.last_used { spare.streak } else { 0 };
                let streak = streak.saturating_add(in_block.abs_diff(floor));
                (spare.last_used, spare.streak) = (top, if is_plain { streak } else { 0 });
            });
        }
    }

    /// Ends a reservation whose statement is undone.
    pub fn cancel(&self, reservation: &Reservation<'_>) {
        if reservation.is_borrowed {
            return;
        }
        let owned =
            reservation.scattered.iter().chain([above(reservation.floor, reservation.owned_until)]);
        owned.for_each(|ids| self.give_back(&reservation.counter, ids));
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

    /// One of the table's ids, for a row that will be given it. `None` if there is none left.
    pub fn next_id(&self, db: &Connection, table: &IdTable, counter: &str) -> Result<Option<i64>> {
        let Reservation { floor, owned_until, .. } = self.reserve(db, table, counter.to_owned())?;
        if owned_until > floor {
            self.give_back(counter, above(floor + 1, owned_until));
            return Ok(Some(floor + 1));
        }
        self.store.modify_counter(counter, |taken| {
            let id = taken.gap_above(floor, 1).map(|gap| *gap.start());
            id.inspect(|&id| taken.insert(id..=id))
        })
    }

    /// The id before the table's next one, if there is one.
    pub fn last_id(
        &self,
        db: &Connection,
        table: &IdTable,
        counter: String,
    ) -> Result<Option<i64>> {
        let reservation = self.reserve(db, table, counter)?;
        self.cancel(&reservation);
        Ok(Some(reservation.floor).filter(|floor| *floor > 0))
    }

    pub fn next_of(&self, steps: &Steps) -> Result<Option<i64>> {
        self.sequences.take(&self.store, steps)
    }

    pub fn last_of(&self, steps: &Steps) -> Result<Option<i64>> {
        self.sequences.last(&self.store, steps)
    }

    pub fn has_passed(&self, steps: &Steps) -> Result<bool> {
        self.sequences.has_passed(&self.store, steps)
    }

    /// For ids from a source. The counter passes them, in case its job is dropped.
    pub fn pass_ids(&self, counter: &str, ids: &[i64]) -> Result<()> {
        let passed = above(0, ids.iter().copied().max().unwrap_or(0));
        self.with_spare(counter, |spare| spare.ids.remove(&passed));
        self.store.modify_counter(counter, |taken| taken.insert(passed.clone()))
    }

    pub fn pass_values(&self, steps: &Steps, values: &[i64]) -> Result<()> {
        steps.pass(&self.store, values)
    }

    /// Frees the spare ids, which no row has ever kept, so that the next writer leaves no gap.
    pub fn release(&self) -> Result<()> {
        let spares = std::mem::take(&mut *self.by_counter.lock().unpoisoned());
        for (counter, spare) in spares.iter().filter(|(_, spare)| !spare.ids.is_empty()) {
            self.store.modify_counter(counter, |taken| {
                spare.ids.iter().for_each(|ids| taken.remove(&ids))
            })?;
        }
        self.sequences.release(&self.store)
    }
}

/// The ids above `floor`, up to and including `top`.
fn above(floor: i64, top: i64) -> Ids {
    if top > floor { floor + 1..=top } else { RangeInclusive::new(1, 0) }
}
