//! What PostgreSQL and S3 have in common. Each call retries by itself, and applies at most once.

use std::time::Duration;

use anabranch::{Result, Timestamp};
use anabranch_store::backend::{Object, ObjectId, Outcome, Swap, Timings, Write};

/// The records of the nodes themselves start with this, and only a listing of them shows them.
pub(crate) const CONTROL: &str = "~";

/// The record that says that the storage holds a database, and of which format.
pub(crate) const MARK: &str = "~format";

pub(crate) struct Stamped {
    pub bytes: Vec<u8>,
    /// When it was written, by the storage's clock. S3 gives whole seconds.
    pub time: Timestamp,
}

pub(crate) struct Traits {
    pub timings: Timings,
    /// How long a node keeps the lock on a branch after a commit, in case another follows.
    pub linger: Duration,
    pub remnants: &'static str,
}

pub(crate) trait Storage: Send + Sync {
    fn traits(&self) -> Traits;

    /// Makes what an empty database needs, and checks that the storage is fit for one.
    fn prepare(&self) -> Result<()>;

    /// As `Backend::write`, except that a write that is not `durable` may be lost on its own.
    fn write(&self, write: Write) -> Result<Outcome>;

    fn read(&self, name: &str) -> Result<Option<Stamped>>;

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// In ascending order: the object if it exists, perhaps a few before it, and about
    /// `ahead_bytes` of those after it.
    fn fetch(&self, id: ObjectId, ahead_bytes: usize) -> Result<Vec<Object>>;

    fn has_object(&self, id: ObjectId) -> Result<bool>;

    fn list_objects(&self) -> Result<Vec<ObjectId>>;

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()>;

    fn stored_bytes(&self) -> Result<u64>;

    fn reclaim(&self, thorough: bool) -> Result<()>;

    fn scrub(&self) -> Result<()>;

    fn enforce_fences(&self, prefixes: &[&str]) -> Result<()>;

    /// As `Backend::is_superseded`.
    fn is_restored(&self) -> bool;

    /// It changes when objects that were read ahead, and that no record has led to, may be gone.
    fn generation(&self) -> u64 {
        0
    }

    /// Closes idle connections.
    fn rest(&self) {}

    /// False if the record was not `expected`.
    fn swap(
        &self,
        name: &str,
        [expected, new]: [Option<Vec<u8>>; 2],
        durable: bool,
    ) -> Result<bool> {
        let swap = Some(Swap { name: name.to_owned(), expected, new });
        Ok(self.write(Write { swap, durable, ..Write::default() })? == Outcome::Done)
    }
}
