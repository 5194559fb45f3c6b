//! One process's back end on shared storage.

mod cache;
mod locks;
mod presence;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{Clock, Error, Result};
use anabranch_store::backend::{Backend, Lock, ObjectId, Outcome, Timings, Write};
use quick_cache::sync::Cache;

use self::cache::ObjectCache;
use self::locks::Locks;
pub(crate) use self::presence::LIVE_PREFIX;
use self::presence::Presence;
use crate::opening::Settings;
use crate::storage::Storage;

const RECALLED_RECORDS: usize = 1024;
const MAX_RECALLED_BYTES: usize = 4096;

pub(crate) struct Node {
    settings: Settings,
    storage: Arc<dyn Storage>,
    timings: Timings,
    presence: Arc<Presence>,
    locks: Arc<Locks>,
    objects: ObjectCache,
    /// The storage's, when `objects` was last emptied.
    generation: AtomicU64,
    records: Cache<String, Vec<u8>>,
    /// The database's size after the last collection, and what this node has written since.
    baseline_bytes: AtomicU64,
    written_bytes: AtomicU64,
}

impl Node {
    pub fn new(settings: Settings, storage: Arc<dyn Storage>) -> Self {
        let presence = Presence::new(storage.clone(), &settings);
        Self {
            timings: storage.traits().timings,
            locks: Locks::new(storage.clone(), presence.clone()),
            objects: ObjectCache::new(settings.disk_cache_bytes),
            generation: AtomicU64::new(0),
            records: Cache::new(RECALLED_RECORDS),
            baseline_bytes: AtomicU64::new(u64::MAX),
            written_bytes: AtomicU64::new(0),
            presence,
            storage,
            settings,
        }
    }

    /// This machine's, unless that is far from the storage's. One that is fast would otherwise
    /// expire forks and history for everyone.
    pub fn clock(&self) -> Result<Arc<dyn Clock>> {
        self.presence.clock()
    }

    fn require_same_history(&self) -> Result<()> {
        if self.is_superseded() { Err(Error::restored()) } else { Ok(()) }
    }

    fn note(&self, name: &str, bytes: Option<&Vec<u8>>) {
        match bytes.filter(|it| it.len() <= MAX_RECALLED_BYTES) {
            Some(bytes) => self.records.insert(name.to_owned(), bytes.clone()),
            None => drop(self.records.remove(name)),
        }
    }
}

impl Backend for Node {
    fn write(&self, mut write: Write) -> Result<Outcome> {
        // A node outlives a crash of its storage, and would go on to build on what that has lost.
        write.durable = true;
        self.require_same_history()?;
        write.objects.sort_unstable_by_key(|it| it.id);
        let (objects, swap) = (write.objects.clone(), write.swap.clone());
        let outcome = self.storage.write(write)?;
        self.objects.add(&objects);
        let bytes: usize = objects.iter().map(|it| it.bytes.len()).sum();
        self.written_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        if let Some(swap) = swap {
            self.note(&swap.name, swap.new.as_ref().filter(|_| outcome == Outcome::Done));
        }
        Ok(outcome)
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.require_same_history()?;
        let generation = self.storage.generation();
        if self.generation.load(Ordering::SeqCst) != generation {
            self.objects.clear();
            self.generation.store(generation, Ordering::SeqCst);
        }
        self.objects.get_or_fetch(id, |ahead_bytes| self.storage.fetch(id, ahead_bytes))
    }

    fn has_object(&self, id: ObjectId) -> Result<bool> {
        self.storage.has_object(id)
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.storage.list_objects()
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        self.require_same_history()?;
        self.storage.drop_objects(ids)
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.require_same_history()?;
        let bytes = self.storage.read(name)?.map(|it| it.bytes);
        self.note(name, bytes.as_ref());
        Ok(bytes)
    }

    fn recall_record(&self, name: &str) -> Option<Vec<u8>> {
        self.records.get(name)
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.require_same_history()?;
        self.storage.list(prefix)
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        self.locks.acquire(name, wait)
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.locks.is_taken(name)
    }

    fn stored_bytes(&self) -> Result<u64> {
        self.storage.stored_bytes()
    }

    /// It leaves out what other nodes have written. They start collections too.
    fn estimated_bytes(&self, after_collection: u64) -> Result<u64> {
        let before = self.baseline_bytes.swap(after_collection, Ordering::Relaxed);
        if before != after_collection && before != u64::MAX {
            self.written_bytes.store(0, Ordering::Relaxed);
        }
        Ok(after_collection + self.written_bytes.load(Ordering::Relaxed))
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
        self.written_bytes.store(0, Ordering::Relaxed);
        self.presence.remove_the_dead()?;
        self.storage.reclaim(thorough)
    }

    fn scrub(&self) -> Result<()> {
        self.forget_objects();
        self.storage.scrub()
    }

    /// The objects are read next, and must come from the storage.
    fn verify(&self) -> Result<()> {
        self.forget_objects();
        Ok(())
    }

    fn enforce_fences(&self, prefixes: &[&str]) -> Result<()> {
        self.storage.enforce_fences(prefixes)
    }

    fn forget_objects(&self) {
        self.objects.clear();
    }

    fn remnants(&self) -> Option<&'static str> {
        Some(self.storage.traits().remnants)
    }

    fn timings(&self) -> Timings {
        self.timings
    }

    fn is_superseded(&self) -> bool {
        self.presence.is_replaced() || self.storage.is_restored()
    }

    fn rest(&self) {
        self.locks.rest();
        self.storage.rest();
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(self.settings.clone().node()?))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.rest();
    }
}
