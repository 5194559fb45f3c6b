//! What a server holds for one client: snapshots, transactions, locks and the like.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anabranch_store::{Error, Result, Unpoisoned};

const MAX_HELD: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grip {
    /// Nobody waits for it.
    Loose,
    /// It keeps the server from going idle, and needs the client's heartbeat.
    Firm,
    /// Firm, and it must be used to be kept.
    Transaction,
}

/// `None` once it has been taken.
type Value = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

struct Entry {
    /// Or why it was ended.
    value: Result<Value>,
    grip: Grip,
    last_used: Instant,
}

#[derive(Default)]
pub(super) struct Held {
    entries: Mutex<HashMap<u64, Entry>>,
    /// Held while something that was lost is opened again.
    pub reopening: Mutex<()>,
}

pub(super) fn lost() -> Error {
    Error::busy(
        "the server has lost what this client had open, as it has restarted or the two were apart \
         for too long; whatever was not committed is undone, so start again",
    )
}

impl Held {
    pub fn insert(&self, id: u64, grip: Grip, value: impl Any + Send) -> Result<()> {
        let mut entries = self.entries.lock().unpoisoned();
        if entries.len() >= MAX_HELD {
            return Err(Error::limit(format!(
                "a client can have {MAX_HELD} snapshots, diffs and connections open; drop some"
            )));
        }
        let value = Ok(Arc::new(Mutex::new(Some(Box::new(value) as _))));
        entries.insert(id, Entry { value, grip, last_used: Instant::now() });
        Ok(())
    }

    pub fn has(&self, id: u64) -> bool {
        self.entries.lock().unpoisoned().get(&id).is_some_and(|entry| entry.value.is_ok())
    }

    fn value(&self, id: u64) -> Result<Value> {
        self.entries.lock().unpoisoned().get(&id).ok_or_else(lost)?.value.clone()
    }

    pub fn with<T: Any, R>(&self, id: u64, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let value = self.value(id)?;
        let mut value = value.lock().unpoisoned();
        work(value.as_mut().and_then(|value| value.downcast_mut()).ok_or_else(lost)?)
    }

    pub fn get<T: Any + Clone>(&self, id: u64) -> Result<T> {
        self.with(id, |value: &mut T| Ok(value.clone()))
    }

    pub fn take<T: Any>(&self, id: u64) -> Result<T> {
        let value = self.value(id)?.lock().unpoisoned().take();
        self.release(&[id]);
        value.and_then(|value| value.downcast().ok()).map(|value| *value).ok_or_else(lost)
    }

    /// Also counts as a use.
    pub fn set_grip(&self, id: u64, grip: Grip) {
        if let Some(entry) = self.entries.lock().unpoisoned().get_mut(&id) {
            (entry.grip, entry.last_used) = (grip, Instant::now());
        }
    }

    pub fn release(&self, ids: &[u64]) {
        let mut entries = self.entries.lock().unpoisoned();
        let _dropped: Vec<_> = ids.iter().filter_map(|id| entries.remove(id)).collect();
        drop(entries);
    }

    pub fn has_firm(&self) -> bool {
        self.entries.lock().unpoisoned().values().any(|entry| entry.grip != Grip::Loose)
    }

    pub fn clear(&self) {
        let _dropped = std::mem::take(&mut *self.entries.lock().unpoisoned());
    }

    /// Ends the transactions that have been idle for `limit`, or all that is firm.
    pub fn end_idle(&self, limit: Duration, all_that_is_firm: bool) {
        let (mut entries, mut dropped) = (self.entries.lock().unpoisoned(), Vec::new());
        for entry in entries.values_mut().filter(|entry| entry.grip != Grip::Loose) {
            let is_in_use = entry.value.as_ref().is_ok_and(|value| Arc::strong_count(value) > 1);
            let reason = match entry.grip {
                _ if is_in_use => continue,
                Grip::Transaction if entry.last_used.elapsed() > limit => Error::limit(format!(
                    "the transaction was rolled back: it was idle for more than {limit:?}, which is \
                     the server's --idle-transaction-timeout"
                )),
                _ if all_that_is_firm => lost(),
                _ => continue,
            };
            entry.grip = Grip::Loose;
            dropped.push(std::mem::replace(&mut entry.value, Err(reason)));
        }
        drop(entries);
    }
}
