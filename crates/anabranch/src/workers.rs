//! The locks that the worker of a thread holds. Its death frees them, so they show that it is alive.

use anabranch_store::{BranchView, Result, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WorkerLock {
    /// The one that users take, to make runs wait for each other.
    Thread,
    /// Keeps a second run off a thread that may publish.
    Claim,
    /// Of any other run. It keeps nobody out.
    Presence,
}

impl WorkerLock {
    pub const ALL: [Self; 3] = [Self::Claim, Self::Presence, Self::Thread];
    pub const OF_RUNS: [Self; 2] = [Self::Claim, Self::Presence];

    pub fn name(self, branch: &BranchView, thread: &str) -> String {
        let kind = match self {
            Self::Thread => "thread",
            Self::Claim => "run",
            Self::Presence => "worker",
        };
        format!("{kind}/{:x}/{thread}", branch.record.id)
    }
}

pub(crate) fn holds_any(
    store: &Store,
    branch: &BranchView,
    thread: &str,
    locks: &[WorkerLock],
) -> Result<bool> {
    locks
        .iter()
        .try_fold(false, |found, it| Ok(found || store.is_locked(&it.name(branch, thread))?))
}
