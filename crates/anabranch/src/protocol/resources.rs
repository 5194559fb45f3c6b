//! What a server holds for one client: snapshots, transactions, locks and the like.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anabranch_store::{Error, Result, Unpoisoned};

const MAX_RESOURCES: usize = 100_000;

/// How long the server keeps a resource that its client has not released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// For what nobody waits for, such as a snapshot.
    WhileConnected,
    /// For what others may wait for, such as a lock. It keeps the server from going idle.
    WithHeartbeat,
    /// The same, and no longer than a transaction may be idle.
    WhileUsed,
}

/// `None` once it has been taken.
type Value = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

struct Entry {
    /// Or why it was ended.
    value: Result<Value>,
    keep: Keep,
    last_used: Instant,
}

#[derive(Default)]
pub(crate) struct Resources {
    entries: Mutex<HashMap<u64, Entry>>,
    /// Resources while something that was lost is opened again.
    pub reopening: Mutex<()>,
}

pub(crate) fn lost() -> Error {
    Error::busy(
        "the server has lost what this client had open, as it has restarted or the two were apart \
         for too long; whatever was not committed is undone, so start again",
    )
}

impl Resources {
    pub fn insert(&self, id: u64, keep: Keep, value: Box<dyn Any + Send>) -> Result<()> {
        let mut entries = self.entries.lock().unpoisoned();
        if entries.len() >= MAX_RESOURCES {
            return Err(Error::limit(format!(
                "a client can have {MAX_RESOURCES} snapshots, diffs and connections open; drop some"
            )));
        }
        let value = Ok(Arc::new(Mutex::new(Some(value))));
        entries.insert(id, Entry { value, keep, last_used: Instant::now() });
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
    pub fn set_keep(&self, id: u64, keep: Keep) {
        if let Some(entry) = self.entries.lock().unpoisoned().get_mut(&id) {
            (entry.keep, entry.last_used) = (keep, Instant::now());
        }
    }

    pub fn release(&self, ids: &[u64]) {
        let mut entries = self.entries.lock().unpoisoned();
        let _dropped: Vec<_> = ids.iter().filter_map(|id| entries.remove(id)).collect();
        drop(entries);
    }

    pub fn needs_heartbeat(&self) -> bool {
        self.entries.lock().unpoisoned().values().any(|entry| entry.keep != Keep::WhileConnected)
    }

    pub fn clear(&self) {
        let _dropped = std::mem::take(&mut *self.entries.lock().unpoisoned());
    }

    /// Ends the transactions that have been idle for `limit`, or all that needs a heartbeat.
    pub fn end_idle(&self, limit: Duration, heartbeat_has_stopped: bool) {
        let (mut entries, mut dropped) = (self.entries.lock().unpoisoned(), Vec::new());
        for entry in entries.values_mut().filter(|entry| entry.keep != Keep::WhileConnected) {
            let is_in_use = entry.value.as_ref().is_ok_and(|value| Arc::strong_count(value) > 1);
            let reason = match entry.keep {
                _ if is_in_use => continue,
                Keep::WhileUsed if entry.last_used.elapsed() > limit => Error::limit(format!(
                    "the transaction was rolled back: it was idle for more than {limit:?}, which is \
                     the server's --idle-transaction-timeout"
                )),
                _ if heartbeat_has_stopped => lost(),
                _ => continue,
            };
            entry.keep = Keep::WhileConnected;
            dropped.push(std::mem::replace(&mut entry.value, Err(reason)));
        }
        drop(entries);
    }
}
