//! Storage in memory that can be put back to a copy of itself, while nodes have it open.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::{Error, Result};
use anabranch_store::backend::{Backend, Lock, Object, ObjectId, Outcome, Swap, Write};

use crate::support::storage;

#[derive(Clone)]
pub struct Restorable(Arc<Mutex<Arc<dyn Backend>>>);

/// As on PostgreSQL and S3, it learns of a restore only from its next request.
struct Node {
    storage: Restorable,
    opened: Arc<dyn Backend>,
    has_noticed: AtomicBool,
}

impl Restorable {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(storage())))
    }

    fn current(&self) -> Arc<dyn Backend> {
        self.0.lock().unwrap().clone()
    }

    pub fn node(&self) -> Arc<dyn Backend> {
        Arc::new(Node { storage: self.clone(), opened: self.current(), has_noticed: false.into() })
    }

    /// Of every byte, with the leases of the nodes.
    pub fn copy(&self) -> Arc<dyn Backend> {
        let (source, copy) = (self.current(), storage());
        let object = |id| Object { id, bytes: source.read_object(id).unwrap().unwrap() };
        let mut objects = source.list_objects().unwrap().into_iter().map(object).collect();
        for (name, bytes) in source.list_records("").unwrap() {
            let swap = Some(Swap { name, expected: None, new: Some(bytes) });
            let write = Write { objects: std::mem::take(&mut objects), swap, ..Write::default() };
            assert_eq!(copy.write(write).unwrap(), Outcome::Done);
        }
        copy
    }

    pub fn restore(&self, copy: Arc<dyn Backend>) {
        *self.0.lock().unwrap() = copy;
    }
}

impl Node {
    fn storage(&self) -> Result<&dyn Backend> {
        self.has_noticed.fetch_or(!Arc::ptr_eq(&self.opened, &self.storage.current()), SeqCst);
        if self.is_superseded() { Err(Error::restored()) } else { Ok(&*self.opened) }
    }
}

impl Backend for Node {
    fn write(&self, write: Write) -> Result<Outcome> {
        self.storage()?.write(write)
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.storage()?.read_object(id)
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.storage()?.list_objects()
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        self.storage()?.drop_objects(ids)
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.storage()?.read_record(name)
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.storage()?.list_records(prefix)
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        self.storage()?.lock(name, wait)
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.storage()?.is_locked(name)
    }

    fn stored_bytes(&self) -> Result<u64> {
        self.storage()?.stored_bytes()
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
        self.storage()?.reclaim(thorough)
    }

    fn scrub(&self) -> Result<()> {
        self.storage()?.scrub()
    }

    fn verify(&self) -> Result<()> {
        self.storage()?.verify()
    }

    fn is_superseded(&self) -> bool {
        self.has_noticed.load(SeqCst)
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        Ok(self.storage.node())
    }
}
