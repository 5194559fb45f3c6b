//! Sequences: numbers that are claimed from the database-wide counters one at a time.
//!
//! A branch keeps only a sequence's definition, in a view with a reserved name. The next value is
//! the first one after the definition's position that no branch has claimed.

use std::collections::HashMap;
use std::sync::Mutex;

use anabranch_store::{RangeSet, Result, Store, Unpoisoned};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::allocator::Ids;
use crate::sql::catalog::{Counter, counter_name};
use crate::sql::syntax::{quote_identifier, tokens};

/// It takes a sequence's name, and perhaps the largest value that its column can hold.
pub const NEXT_VALUE: &str = "anabranch_nextval";
/// What the name of a sequence's view starts with. Its one value is JSON with the [`Steps`].
pub const SEQUENCE_PREFIX: &str = "anabranch:sequence:";
/// A process claims ahead as many numbers as it has just used, up to this. A crash skips them.
const MAX_LOOKAHEAD: i128 = 1024;

/// What decides a sequence's values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steps {
    pub counter: Counter,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    /// Where it was started or last set.
    pub position: i64,
    /// Whether the position itself counts as used.
    pub is_called: bool,
}

impl Steps {
    /// `None` if the schema has no such sequence.
    pub(crate) fn read(db: &Connection, name: &str) -> Result<Option<Self>> {
        let view = format!("{SEQUENCE_PREFIX}{name}");
        let select = format!("SELECT definition FROM main.{}", quote_identifier(&view));
        let Ok(mut select) = db.prepare_cached(&select) else { return Ok(None) };
        let text: Option<String> = select.query_row([], |row| row.get(0)).optional()?;
        let steps = text.and_then(|text| serde_json::from_str::<Self>(&text).ok());
        Ok(steps.filter(|steps| steps.increment != 0))
    }

    /// Those of all the schema's sequences.
    pub(crate) fn all(db: &Connection) -> Result<Vec<Self>> {
        let mut select = db.prepare(
            "SELECT substr(name, length(?1) + 1) FROM main.sqlite_schema
             WHERE type = 'view' AND name GLOB ?1 || '*'",
        )?;
        let names = select.query_map([SEQUENCE_PREFIX], |row| row.get::<_, String>(0))?;
        names.filter_map(|name| name.map(|it| Self::read(db, &it).transpose()).ok()?).collect()
    }

    /// Claims all values up to these, which were drawn elsewhere.
    pub(super) fn pass(&self, store: &Store, values: &[i64]) -> Result<()> {
        let last = values.iter().map(|&value| self.mirrored(value)).max();
        let Some(last) = last else { return Ok(()) };
        let passed = self.mirrored(self.position).min(last)..=last;
        store.modify_counter(&self.counter_name(), |taken| taken.insert(passed.clone()))
    }

    /// Counters only go up, so a descending sequence claims the mirror images of its values.
    fn mirrored(&self, value: i64) -> i64 {
        if self.increment < 0 { !value } else { value }
    }

    fn counter_name(&self) -> String {
        counter_name(&self.counter) + if self.increment < 0 { "/down" } else { "" }
    }

    fn walk(&self) -> Walk {
        let step = i128::from(self.increment).abs();
        let first = i128::from(self.mirrored(self.position)) + i128::from(self.is_called) * step;
        let last = self.mirrored(if self.increment < 0 { self.min } else { self.max });
        Walk { first, step, last: last.into() }
    }
}

/// The last value that any branch may have had from the sequence, for a default that computes with one.
pub(crate) fn last_drawn_by(default: &str, db: &Connection, store: &Store) -> Result<Option<i64>> {
    let words: Vec<_> = tokens(default).filter(|it| !["(", ")"].contains(&it.text)).collect();
    let name = match &words[..] {
        [call, _] if call.text == NEXT_VALUE => None,
        [call, _, comma, _] if call.text == NEXT_VALUE && comma.text == "," => None,
        _ => words.iter().skip_while(|it| it.text != NEXT_VALUE).nth(1),
    };
    let steps = name.map(|name| Steps::read(db, &name.name())).transpose()?.flatten();
    steps.map_or(Ok(None), |steps| SequenceBlocks::default().last(store, &steps))
}

/// A sequence's values as its counter sees them.
#[derive(Clone, Copy, PartialEq)]
struct Walk {
    first: i128,
    step: i128,
    last: i128,
}

impl Walk {
    /// A value claims the numbers since the one before it, which keeps the counter small. A huge
    /// step does not, or one value on a fork could use up its parent's sequence.
    fn span(self, from: i128, to: i128) -> Ids {
        let lead = if self.step <= MAX_LOOKAHEAD { self.step - 1 } else { 0 };
        let fit = |number: i128| number.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        fit(from - lead)..=fit(to)
    }

    /// The first free value, and how far the values from there on are free.
    fn free(self, taken: &RangeSet) -> (i128, i128) {
        let mut value = self.first;
        for range in taken.iter() {
            if i128::from(*range.start()) > value {
                return (value, self.last.min(i128::from(*range.start()) - 1));
            }
            if range.end() >= self.span(value, value).start() {
                value = value.max(i128::from(*range.end()) + self.step);
            }
        }
        (value, self.last)
    }
}

/// The values from `next` to `until` are claimed, and not yet used.
struct Block {
    walk: Walk,
    next: i128,
    until: i128,
    /// How many values were used since another process or definition last came between.
    streak: i128,
}

impl Block {
    fn give_back(&self, taken: &mut RangeSet) {
        if self.next <= self.until {
            taken.remove(&self.walk.span(self.next, self.until));
        }
    }
}

/// The values that this process has claimed, by counter.
#[derive(Default)]
pub(crate) struct SequenceBlocks(Mutex<HashMap<String, Block>>);

impl SequenceBlocks {
    /// `None` at the sequence's end.
    pub fn take(&self, store: &Store, steps: &Steps) -> Result<Option<i64>> {
        let (counter, walk) = (steps.counter_name(), steps.walk());
        let mut blocks = self.0.lock().unpoisoned();
        if blocks.get(&counter).is_none_or(|it| it.walk != walk || it.next > it.until) {
            let old = blocks.remove(&counter);
            let new = store.modify_counter(&counter, |taken| {
                old.iter().for_each(|old| old.give_back(taken));
                let (next, end) = walk.free(taken);
                let same = old.as_ref().filter(|old| old.walk == walk && old.next == next);
                let streak = same.map_or(0, |old| old.streak);
                let ahead = (streak * walk.step).min(MAX_LOOKAHEAD).min(end - next);
                let until = next + ahead / walk.step * walk.step;
                (next <= end).then(|| {
                    taken.insert(walk.span(next, until));
                    Block { walk, next, until, streak }
                })
            })?;
            blocks.extend(new.map(|new| (counter.clone(), new)));
        }
        Ok(blocks.get_mut(&counter).map(|block| {
            let value = steps.mirrored(block.next as i64);
            (block.next, block.streak) = (block.next + walk.step, block.streak + 1);
            value
        }))
    }

    /// The value before the next one. `None` if the next one is the position itself.
    pub fn last(&self, store: &Store, steps: &Steps) -> Result<Option<i64>> {
        let (counter, walk) = (steps.counter_name(), steps.walk());
        let blocks = self.0.lock().unpoisoned();
        let mut taken = store.counter(&counter)?;
        blocks.get(&counter).iter().for_each(|block| block.give_back(&mut taken));
        let next = walk.free(&taken).0;
        let last = (steps.is_called || next > walk.first).then(|| next - walk.step);
        Ok(last.map(|last| steps.mirrored(last as i64)))
    }

    /// Whether any value from the position on has been given out, on any branch.
    pub fn has_passed(&self, store: &Store, steps: &Steps) -> Result<bool> {
        let (counter, blocks) = (steps.counter_name(), self.0.lock().unpoisoned());
        let mut taken = store.counter(&counter)?;
        blocks.get(&counter).iter().for_each(|block| block.give_back(&mut taken));
        let (walk, end) = (steps.walk(), i64::MAX.into());
        Ok(taken.overlaps(&walk.span(walk.first, end)))
    }

    pub fn release(&self, store: &Store) -> Result<()> {
        let blocks = std::mem::take(&mut *self.0.lock().unpoisoned());
        let mut unused = blocks.iter().filter(|(_, block)| block.next <= block.until);
        unused.try_for_each(|(name, block)| store.modify_counter(name, |it| block.give_back(it)))
    }
}
