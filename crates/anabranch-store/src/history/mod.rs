//! History: versions of volumes, the commits that name them, and the branches that name commits.

mod ancestry;
mod batch;
mod branch;
mod commit;
mod delta;
mod draft;
mod merge_base;
mod names;
mod objects;
mod page;
mod point;
pub(crate) mod records;
mod relay;
mod tree;
mod update;
mod volume;

pub(crate) use batch::BatchNumbers;
pub use branch::{BranchRecord, BranchView, Head, HeadLock};
pub(crate) use branch::{REF_PREFIX, Ref, Reset};
pub use commit::{Commit, CommitId, CommitInfo, Origin, PartialMerge};
pub use draft::{Draft, FutureVersion};
pub use merge_base::MergeBase;
pub use names::MAX_NAME_BYTES;
pub(crate) use objects::Objects;
pub use page::PAGE_SIZE;
pub use point::{Point, Snapshot};
pub(crate) use relay::Relays;
pub use relay::Turn;
pub(crate) use tree::{Entry, Tree};
pub use update::{NewBranch, Update};
pub use volume::{VersionId, Volume};
