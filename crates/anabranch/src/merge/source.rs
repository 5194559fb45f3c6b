//! What a merge can take in.

use anabranch_store::{BranchView, CommitId, Snapshot, Volume};

use crate::agent::PublishCall;
use crate::rights::RightsSource;

pub(crate) enum Source {
    Branch(BranchView),
    /// That of the target, which is being refreshed.
    Parent(BranchView),
    /// A commit's first parent, the commit, and whose rights apply to that parent.
    Revert(Box<Snapshot>, Snapshot, RightsSource),
    Publication(Box<Publishing>),
}

/// A thread's data, to be published.
pub(crate) struct PublishRequest {
    pub thread: String,
    pub head: Snapshot,
    pub rights_source: RightsSource,
    pub call: Option<PublishCall>,
    /// Whether the call's step has been completed before, so that this is no recovery from a crash.
    pub is_replay: bool,
    /// Whether to revert the thread's rival publications.
    pub replace: bool,
}

/// A request that has been checked against the thread's earlier publications.
pub(crate) struct Publishing {
    pub request: PublishRequest,
    /// How many of those there were.
    pub seen: i64,
    /// For each rival, newest first, the versions that lead back from it.
    pub undo: Vec<[Volume; 2]>,
    /// The branch's head before the oldest rival.
    pub before_rivals: Option<CommitId>,
}
