//! What Anabranch asks of storage: immutable objects, and named records that change by
//! compare-and-swap. A commit is one [`Write`]: a batch of objects and one swap.

pub mod conformance;
pub(crate) mod file;
pub mod locks;
mod memory;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

pub use file::{APPLICATION_ID, FileBackend, require_local_disk};
pub use memory::MemoryBackend;
use serde::{Deserialize, Serialize};

use crate::Result;

const SLOT_BITS: u32 = 16;

/// A batch number and a slot in that batch. Only a restore of the storage lets one be used again, so
/// a cached object is never stale unless [`Backend::is_superseded`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct ObjectId(NonZeroU64);

impl TryFrom<u64> for ObjectId {
    type Error = &'static str;

    fn try_from(bits: u64) -> Result<Self, &'static str> {
        Self::from_bits(bits).ok_or("an object has no batch number")
    }
}

impl ObjectId {
    /// # Panics
    /// If `batch` is 0: batch numbers start at 1.
    pub fn new(batch: u64, slot: u16) -> Self {
        Self::from_bits(batch << SLOT_BITS | u64::from(slot)).expect("batch numbers start at 1")
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self).filter(|id| id.batch() > 0)
    }

    pub fn bits(self) -> u64 {
        self.0.get()
    }

    pub fn batch(self) -> u64 {
        self.bits() >> SLOT_BITS
    }

    pub fn slot(self) -> u16 {
        self.bits() as u16
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.batch(), self.slot())
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub id: ObjectId,
    pub bytes: Vec<u8>,
}

/// Replaces a record if it still holds `expected`. `None` stands for no record, on either side.
#[derive(Clone, Debug)]
pub struct Swap {
    pub name: String,
    pub expected: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub struct Write {
    /// Whole batches: a batch is never added to. They are stored even if the swap is lost.
    pub objects: Vec<Object>,
    pub swap: Option<Swap>,
    /// A record that must exist for the swap to happen; see [`Backend::enforce_fences`].
    pub fence: Option<Arc<str>>,
    /// Whether to wait for the disk. Any other write survives a power cut once a later durable
    /// one has returned.
    pub durable: bool,
    /// Whether it frees space, or is a small step on the way there. It then works on a full disk.
    pub may_use_reserve: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Done,
    /// The record did not hold the expected bytes.
    Lost,
    /// The fence record is gone.
    Fenced,
}

/// Held until dropped, or until its process dies.
pub type Lock = Box<dyn Send + Sync>;

/// How often it is worth asking the storage for news.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// While waiting for another process.
    pub poll: Duration,
    /// For what a collector asks, which waits this long for each of two answers.
    pub tick: Duration,
    /// For rights. Whoever changes them waits as long, so that the change holds everywhere.
    pub trust: Duration,
    /// Whether each call crosses a network.
    pub is_remote: bool,
}

/// The methods that have a body are for storage that is far away.
pub trait Backend: Send + Sync {
    fn write(&self, write: Write) -> Result<Outcome>;

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>>;

    /// Every stored object, in ascending order.
    fn list_objects(&self) -> Result<Vec<ObjectId>>;

    /// `ids` ascend. Those that are already gone are skipped.
    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()>;

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// The records whose names start with `prefix`, in order of name.
    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Takes an exclusive lock, queueing for up to `wait`. `None` if it is still taken by then.
    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>>;

    /// Whether anyone has the lock. Asking must not make a holder's own try fail.
    fn is_locked(&self, name: &str) -> Result<bool>;

    /// The space in use, which paces collection.
    fn stored_bytes(&self) -> Result<u64>;

    /// Gives the space of dropped objects back. `thorough` may hold up writers for a moment.
    fn reclaim(&self, thorough: bool) -> Result<()>;

    /// Leaves no byte of a dropped object or a replaced record in the storage. It may hold up
    /// writers for as long as that takes.
    fn scrub(&self) -> Result<()>;

    /// Checks the back end's own structure.
    fn verify(&self) -> Result<()>;

    /// Who else has the lock, for an error's message.
    fn holder(&self, _name: &str) -> Option<String> {
        None
    }

    /// Whether another process keeps every write waiting for longer than `wait`.
    fn is_held_up(&self, _wait: Duration) -> bool {
        false
    }

    /// Whether the storage has gone back to an earlier state, or has been replaced. A back end notices
    /// that before it gives or stores anything, and from then on only fails, with [`crate::Error::restored`].
    /// Whatever was read through it may have been undone. [`Self::reopen`] gives one that works.
    fn is_superseded(&self) -> bool {
        false
    }

    /// Lets go of idle connections and tidies up, as far as other users allow.
    fn rest(&self) {}

    fn timings(&self) -> Timings {
        let [poll, tick, trust] = [5, 100, 25].map(Duration::from_millis);
        Timings { poll, tick, trust, is_remote: false }
    }

    /// Never answered from a cache, as [`Self::read_object`] may be.
    fn has_object(&self, id: ObjectId) -> Result<bool> {
        Ok(self.read_object(id)?.is_some())
    }

    /// The record as this process last saw it, which may be outdated, if that costs nothing.
    fn recall_record(&self, _name: &str) -> Option<Vec<u8>> {
        None
    }

    /// A cheap guess at [`Self::stored_bytes`], which was `after_collection` at the last one.
    fn estimated_bytes(&self, _after_collection: u64) -> Result<u64> {
        self.stored_bytes()
    }

    /// Afterwards no swap of a record under `prefixes` succeeds, if its fence was gone before.
    /// Storage that checks a fence and swaps in one step has nothing to do.
    fn enforce_fences(&self, _prefixes: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Drops any copies of objects that it keeps in this process.
    fn forget_objects(&self) {}

    /// Where the storage may keep bytes that [`Self::scrub`] cannot reach.
    fn remnants(&self) -> Option<&'static str> {
        None
    }

    /// A new handle on the same storage, for the child of a `fork()` or after a restore.
    fn reopen(&self) -> Result<Arc<dyn Backend>>;
}

/// The rule that every back end applies to a swap, given a way to read its records.
fn judge(write: &Write, read: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Outcome> {
    let Some(swap) = &write.swap else { return Ok(Outcome::Done) };
    if let Some(fence) = &write.fence
        && read(fence)?.is_none()
    {
        return Ok(Outcome::Fenced);
    }
    Ok(if read(&swap.name)? == swap.expected { Outcome::Done } else { Outcome::Lost })
}
