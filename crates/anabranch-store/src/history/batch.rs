//! Writing objects: batch numbers, and the batch that a commit fills.

use std::ops::Range;
use std::sync::Mutex;

use super::records;
use crate::backend::{Backend, Object, ObjectId, Write};
use crate::checksum::seal;
use crate::gc::{Hold, Root};
use crate::{Error, Result, Store, Unpoisoned};

/// Three slots have a fixed use, so that an id alone says what kind of object it names.
pub(super) const COMMIT_SLOT: u16 = 0;
pub(super) const VERSION_SLOT: u16 = 1;
const FIRST_FREE_SLOT: u16 = 2;
pub(super) const SCRIPT_SLOT: u16 = u16::MAX;

pub(super) const BATCH_BITS: u32 = 40;
pub const BATCH_COUNTER_RECORD: &str = "batches";
const FIRST_LEASE: u64 = 16;
const LARGEST_LEASE: u64 = 4096;
const FULL_BATCH_BYTES: usize = 4 << 20;
/// Enough for a commit of a few rows.
pub(super) const USUAL_OBJECTS: usize = 16;

/// Hands out numbers from ranges leased from one database-wide counter.
#[derive(Default)]
pub(crate) struct BatchNumbers(Mutex<(Range<u64>, u64)>);

impl BatchNumbers {
    fn next(&self, backend: &dyn Backend) -> Result<u64> {
        let (range, lease_size) = &mut *self.0.lock().unpoisoned();
        if range.is_empty() {
            *lease_size = (*lease_size * 4).clamp(FIRST_LEASE, LARGEST_LEASE);
            *range = records::modify(backend, BATCH_COUNTER_RECORD, false, |leased: &mut u64| {
                let first = *leased + 1;
                *leased += *lease_size;
                Ok(first..*leased + 1)
            })?;
        }
        let number = range.next().filter(|number| number >> BATCH_BITS == 0);
        number.ok_or_else(|| Error::limit("the database has used all of its 2^40 commit numbers"))
    }
}

/// New objects, safe from collection for as long as this lives.
pub(crate) struct Batch {
    store: Store,
    number: Option<u64>,
    next_slot: u16,
    objects: Vec<Object>,
    /// Those from before the last [`Self::end`] included.
    bytes: usize,
    holds: Vec<Hold>,
}

impl Batch {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            number: None,
            next_slot: FIRST_FREE_SLOT,
            objects: Vec::new(),
            bytes: 0,
            holds: Vec::new(),
        }
    }

    pub fn number(&mut self) -> Result<u64> {
        if let Some(number) = self.number {
            return Ok(number);
        }
        let number = self.store.batch_numbers.next(self.store.backend())?;
        self.holds.push(self.store.lease.hold(vec![Root::Batch(number)]));
        Ok(*self.number.insert(number))
    }

    pub fn add(&mut self, bytes: Vec<u8>) -> Result<ObjectId> {
        if self.next_slot == SCRIPT_SLOT || self.bytes >= FULL_BATCH_BYTES {
            self.flush()?;
        }
        let id = self.add_at(self.next_slot, bytes)?;
        self.next_slot += 1;
        Ok(id)
    }

    pub fn add_at(&mut self, slot: u16, bytes: Vec<u8>) -> Result<ObjectId> {
        let id = ObjectId::new(self.number()?, slot);
        self.bytes += bytes.len();
        self.objects.reserve(if self.objects.is_empty() { USUAL_OBJECTS } else { 1 });
        self.objects.push(Object { id, bytes: seal(id.bits(), bytes) });
        Ok(id)
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn keep(&mut self, hold: Hold) {
        self.holds.push(hold);
    }

    /// `flushed` has no objects left.
    pub fn keep_all_of(&mut self, flushed: Self) {
        self.holds.extend(flushed.holds);
    }

    /// Stores the objects so far, ahead of the commit that will refer to them.
    pub fn flush(&mut self) -> Result<()> {
        self.flush_as(false)
    }

    pub fn flush_as(&mut self, may_use_reserve: bool) -> Result<()> {
        let write = Write { objects: self.take(), may_use_reserve, ..Write::default() };
        self.store.backend().write(write).map(drop)
    }

    /// Goes on under a new number, for another version.
    pub fn end(&mut self) -> Result<()> {
        (self.number, self.next_slot) = (None, FIRST_FREE_SLOT);
        if self.bytes >= FULL_BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Ends the batch and gives its objects to the caller to store.
    pub fn take(&mut self) -> Vec<Object> {
        (self.number, self.next_slot, self.bytes) = (None, FIRST_FREE_SLOT, 0);
        std::mem::take(&mut self.objects)
    }
}
