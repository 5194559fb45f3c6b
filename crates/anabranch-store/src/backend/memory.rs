//! The back end of `:memory:`.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use super::locks::{Deadline, LockTable};
use super::{Backend, Lock, ObjectId, Outcome, Write, judge};
use crate::process::delay_fork;
use crate::{Result, Unpoisoned};

#[derive(Default)]
pub struct MemoryBackend {
    contents: Arc<RwLock<Contents>>,
    locks: Arc<LockTable>,
}

#[derive(Default)]
struct Contents {
    objects: BTreeMap<ObjectId, Vec<u8>>,
    object_bytes: u64,
    records: BTreeMap<String, Vec<u8>>,
}

impl MemoryBackend {
    fn read<T>(&self, look: impl FnOnce(&Contents) -> T) -> Result<T> {
        let _no_fork = delay_fork();
        Ok(look(&self.contents.read().unpoisoned()))
    }
}

impl Backend for MemoryBackend {
    fn write(&self, write: Write) -> Result<Outcome> {
        let _no_fork = delay_fork();
        let mut contents = self.contents.write().unpoisoned();
        let outcome = judge(&write, |name| Ok(contents.records.get(name).cloned()))?;
        for object in write.objects {
            contents.object_bytes += object.bytes.len() as u64;
            contents.objects.insert(object.id, object.bytes);
        }
        if let (Outcome::Done, Some(swap)) = (outcome, write.swap) {
            match swap.new {
                Some(bytes) => contents.records.insert(swap.name, bytes),
                None => contents.records.remove(&swap.name),
            };
        }
        Ok(outcome)
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.read(|contents| contents.objects.get(&id).cloned())
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.read(|contents| contents.objects.keys().copied().collect())
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        let _no_fork = delay_fork();
        let mut contents = self.contents.write().unpoisoned();
        for id in ids {
            contents.object_bytes -= contents.objects.remove(id).map_or(0, |b| b.len() as u64);
        }
        Ok(())
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(|contents| contents.records.get(name).cloned())
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.read(|contents| {
            let from =
                contents.records.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            from.take_while(|(name, _)| name.starts_with(prefix))
                .map(|(name, bytes)| (name.clone(), bytes.clone()))
                .collect()
        })
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        let ticket = self.locks.acquire(name, Deadline::after(wait))?;
        Ok(ticket.map(|ticket| Box::new(ticket) as Lock))
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        Ok(self.locks.is_taken(name))
    }

    fn stored_bytes(&self) -> Result<u64> {
        self.read(|contents| contents.object_bytes)
    }

    fn reclaim(&self, _thorough: bool) -> Result<()> {
        Ok(())
    }

    fn scrub(&self) -> Result<()> {
        Ok(())
    }

    fn verify(&self) -> Result<()> {
        Ok(())
    }

    /// The child has a private copy of the data, and none of the parent's lock holders.
    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Self { contents: self.contents.clone(), locks: Arc::default() }))
    }
}
