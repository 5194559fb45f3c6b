//! Calls on a branch's history, and snapshots on a server.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Commit, CommitId, Point, Result};
use serde::{Deserialize, Serialize};

use super::{Call, ONCE, REPEATABLE, Visit, calls};
use crate::api::remote::held::Grip;
use crate::api::remote::{Handle, Located};
use crate::api::{Branch, BranchInfo, ForkOptions, Snapshot};

/// Only the session holds a thread's new commit, until a checkpoint names it.
const UNNAMED_COMMIT_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(in crate::api) struct RemoteSnapshot {
    pub commit: Arc<Commit>,
    pub name: SnapshotName,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct SnapshotName {
    handle: Handle,
    branch: String,
    /// What opens it again after the session is lost. `None` if it has data that no commit has.
    commit: Option<CommitId>,
}

impl Branch {
    /// Makes a call that leaves a snapshot under the handle that it is given.
    pub(in crate::api) fn open_snapshot<C: Call<Reply = Arc<Commit>>>(
        &self,
        is_committed: bool,
        open: impl FnOnce(Handle) -> C,
    ) -> Result<Snapshot> {
        let handle = self.db.remote()?.new_handle();
        let commit = self.db.remote()?.call(open(handle.clone()))?;
        Ok(self.remote_snapshot(handle, commit, is_committed))
    }

    pub(in crate::api) fn remote_snapshot(
        &self,
        handle: Handle,
        commit: Arc<Commit>,
        is_committed: bool,
    ) -> Snapshot {
        if commit.branch.is_empty() {
            handle.keep_session_for(UNNAMED_COMMIT_LIFE);
        }
        let name = SnapshotName {
            handle,
            branch: self.named(),
            commit: is_committed.then_some(commit.id),
        };
        Snapshot { branch: self.clone(), past: Located::There(RemoteSnapshot { commit, name }) }
    }
}

impl Snapshot {
    pub(in crate::api) fn name(&self) -> Result<SnapshotName> {
        Ok(self.past.there()?.name.clone())
    }
}

impl Visit<'_> {
    pub(super) fn snapshot(&self, name: &SnapshotName) -> Result<Snapshot> {
        match (self.held.get(name.handle.id), name.commit) {
            (Err(_), Some(commit)) => self.branch(&name.branch).data_for_work(commit, &[]),
            (found, _) => found,
        }
    }

    pub(super) fn hold_snapshot(&self, handle: &Handle, snapshot: Snapshot) -> Result<Arc<Commit>> {
        let commit = snapshot.commit().clone();
        self.held.insert(handle.id, Grip::Loose, snapshot).map(|()| commit)
    }
}

calls! { it:
    Info { branch: String } -> BranchInfo, REPEATABLE, it.branch(&branch).info();
    Head { branch: String } -> CommitId, REPEATABLE, it.branch(&branch).head();
    Log { branch: String, limit: Option<usize> } -> Vec<Arc<Commit>>, REPEATABLE,
        it.branch(&branch).log(limit);
    At { snapshot: Handle, branch: String, point: Point } -> Arc<Commit>, REPEATABLE,
        it.hold_snapshot(&snapshot, it.branch(&branch).at(point)?);
    DataForWork { snapshot: Handle, branch: String, point: Point, savers: Vec<String> } -> Arc<Commit>,
        REPEATABLE, it.hold_snapshot(&snapshot, it.branch(&branch).data_for_work(point, &savers)?);
    Tag { branch: String, name: String, at: Option<Point> } -> CommitId, ONCE,
        it.branch(&branch).tag(&name, at);
    Reset { branch: String, point: Point } -> CommitId, ONCE, it.branch(&branch).reset(point);
    Fork { branch: String, options: ForkOptions } -> String, ONCE,
        Ok(it.branch(&branch).fork_with(options)?.named());
    Discard { branch: String } -> (), ONCE, it.branch(&branch).discard();
    Parent { branch: String } -> String, REPEATABLE, Ok(it.branch(&branch).parent()?.named());
}
