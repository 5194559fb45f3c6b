//! What a merge can take in.

use anabranch_store::{BranchView, CommitId, Snapshot};

use super::reverting::Landed;
use crate::agent::PublishCall;
use crate::rights::RightsSource;

#[derive(Clone)]
pub(crate) enum Source {
    Branch(BranchView),
    /// That of the target, which is being refreshed.
    Parent(BranchView),
    /// A commit's first parent, the commit, and whose rights apply to that parent.
    Revert(Box<Snapshot>, Snapshot, RightsSource),
    /// The undoing of all that this thread has brought to the target.
    ThreadRevert(String),
    Publication(Box<Publishing>),
}

impl Source {
    /// What a conflict calls it.
    pub(super) fn name(&self, target: &str) -> String {
        match self {
            Self::Branch(view) => view.name.clone(),
            Self::Parent(_) => target.to_owned(),
            Self::Revert(_, commit, _) => format!("before {}", commit.commit.id),
            Self::ThreadRevert(thread) => format!("before {thread}"),
            Self::Publication(publishing) => publishing.request.thread.clone(),
        }
    }
}

/// A thread's data, to be published.
#[derive(Clone)]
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
#[derive(Clone)]
pub(crate) struct Publishing {
    pub request: PublishRequest,
    /// How many of those there were.
    pub seen: i64,
    /// Its rivals, newest first.
    pub undo: Vec<Landed>,
    /// The branch's head before the oldest rival.
    pub before_rivals: Option<CommitId>,
    /// See [`crate::agent::Published::effects`].
    pub effects: Vec<u64>,
}
