//! The two bottom layers of Anabranch.
//!
//! A [`backend`] keeps immutable objects and small records that change by compare-and-swap.
//! On top of it, a [`Store`] keeps *volumes* (arrays of 4 KiB pages) as persistent trees, commits
//! that name their versions, and branches that name commits. Nothing here knows what a page holds.

mod audit;
pub mod backend;
pub mod budget;
mod checksum;
mod encoding;
mod error;
mod gc;
pub mod group;
mod history;
pub mod interrupt;
pub mod migration;
pub mod platform;
pub mod process;
mod random;
mod ranges;
pub mod stack;
mod store;
mod time;
mod unpoisoned;

pub use audit::{Anchor, AuditEntry, Event, SYSTEM_ACTOR};
pub use encoding::{FORMAT_VERSION, decode, encode, fixed, message, newer_format};
pub use error::{Error, ErrorKind, Result};
pub use gc::{Collection, Verification};
pub use history::{
    Ancestor, BATCH_COUNTER_RECORD, BranchRecord, BranchView, ChainSize, Cleaner, Commit, CommitId,
    CommitInfo, Cursor, Deferred, Discard, DiscardedBranch, Draft, FutureVersion, Head, HeadLock,
    MAX_NAME_BYTES, MergeBase, MergeParents, NewBranch, Origin, PAGE_SIZE, PartialMerge, Point,
    Position, Prepared, Reachable, RecentNodes, RevertedWork, Series, Snapshot, SourcePosition,
    Terms, Topics, Turn, Update, VersionId, Volume,
};
pub use random::{IdHasher, random_u64, seed_this_thread};
pub use ranges::RangeSet;
pub use store::{Durability, Seed, Store, StoreHooks, StoreOptions, UNCOPIED_NOTES};
pub use time::{Clock, CorrectedClock, SystemClock, Timestamp};
pub use unpoisoned::Unpoisoned;
