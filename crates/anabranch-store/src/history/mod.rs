//! History: versions of volumes, the commits that name them, and the branches that name commits.

mod ancestry;
pub(crate) mod audited_record;
mod batch;
mod branch;
mod cleaning;
mod commit;
mod commit_pipeline;
mod cursor;
mod delta;
mod draft;
mod life_cycle;
mod merge_base;
mod names;
mod objects;
mod page;
mod point;
pub(crate) mod records;
mod replacements;
mod spill;
mod tree;
mod update;
mod volume;

pub(crate) use batch::{Batch, BatchNumbers};
pub use branch::{BranchRecord, BranchView, Head, HeadLock};
pub(crate) use branch::{REF_PREFIX, Ref, Reset};
pub use cleaning::Cleaner;
pub(crate) use cleaning::Cleaning;
pub use commit::{Commit, CommitId, CommitInfo, MergeParents, Origin, PartialMerge};
pub(crate) use commit_pipeline::Pipelines;
pub use commit_pipeline::Turn;
pub(crate) use cursor::CURSOR_PREFIX;
pub use cursor::{Cursor, Position};
pub use draft::{Draft, FutureVersion};
pub use life_cycle::{Ancestor, NewBranch};
pub use merge_base::MergeBase;
pub use names::MAX_NAME_BYTES;
pub(crate) use objects::Objects;
pub use page::PAGE_SIZE;
pub use point::{Point, Snapshot};
pub(crate) use replacements::{REPLACEMENTS_RECORD, Replacements};
pub use tree::RecentNodes;
pub(crate) use tree::{Entry, Tree};
pub use update::Update;
#[cfg(test)]
pub(crate) use volume::Version;
pub use volume::{VersionId, Volume};
