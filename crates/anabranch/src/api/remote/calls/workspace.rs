//! Calls of a graph's workspace.

use std::sync::Arc;

use anabranch_store::{Commit, CommitId, Origin, Result};

use super::{MergeRequest, ONCE, REPEATABLE, SnapshotName, Visit, calls};
use crate::api::remote::Handle;
use crate::api::remote::held::Grip;
use crate::api::{PrivateFork, Publication, Savepoint};
use crate::merge::MergeResult;

impl Visit<'_> {
    pub(super) fn private_fork(&self, handle: &Handle) -> Result<Arc<PrivateFork>> {
        self.held.get(handle.id)
    }
}

calls! { it:
    OpenFork { fork: Handle, branch: String, start: SnapshotName, origin: Origin } -> (), REPEATABLE, {
        let opened = it.branch(&branch).private_fork(it.snapshot(&start)?, origin)?;
        it.held.insert(fork.id, Grip::Firm, Arc::new(opened))
    };
    SnapshotFork { snapshot: Handle, fork: Handle } -> Arc<Commit>, REPEATABLE,
        it.hold_snapshot(&snapshot, it.private_fork(&fork)?.snapshot()?);
    MarkFork { savepoint: Handle, fork: Handle } -> (), REPEATABLE,
        it.held.insert(savepoint.id, Grip::Loose, it.private_fork(&fork)?.savepoint()?);
    RollBackFork { fork: Handle, savepoint: Handle } -> (), REPEATABLE,
        it.held.with(savepoint.id, |mark: &mut Savepoint| it.private_fork(&fork)?.roll_back(mark));
    MoveFork { fork: Handle, head: SnapshotName } -> (), REPEATABLE,
        it.private_fork(&fork)?.move_to(it.snapshot(&head)?);
    ForkVersion { fork: Handle } -> u64, REPEATABLE, it.private_fork(&fork)?.version();
    CommitFork { snapshot: Handle, fork: Handle } -> Arc<Commit>, REPEATABLE,
        it.hold_snapshot(&snapshot, it.private_fork(&fork)?.commit()?);
    /// It stays, so that late SQL is told why it fails.
    CloseFork { fork: Handle } -> (), REPEATABLE, {
        it.held.set_grip(fork.id, Grip::Loose);
        it.private_fork(&fork).map(|fork| fork.close())
    };

    Join { snapshot: Handle, branch: String, heads: Vec<SnapshotName>, origin: Origin, request: MergeRequest }
        -> Arc<Commit>, REPEATABLE, {
            let heads = heads.iter().map(|head| it.snapshot(head)).collect::<Result<Vec<_>>>()?;
            let joined = it.merge(request, |options, _| it.branch(&branch).join(&heads, options, origin));
            it.hold_snapshot(&snapshot, joined?)
        };
    Descends { branch: String, head: Option<CommitId>, commits: Vec<CommitId> } -> bool, REPEATABLE,
        it.branch(&branch).descends(head, &commits);
    HasWriteOf { branch: String, origin: Origin, head: CommitId, others: Vec<CommitId> } -> bool,
        REPEATABLE, it.branch(&branch).has_write_of(&origin, head, &others);
    Unpublished { diff: Handle, branch: String, data: SnapshotName } -> (), REPEATABLE,
        it.hold_diff(&diff, it.branch(&branch).unpublished(&it.snapshot(&data)?)?);
    Publish {
        branch: String,
        publications: Vec<Publication<SnapshotName>>,
        origin: Origin,
        request: MergeRequest,
    } -> MergeResult, ONCE, {
        let found = publications.into_iter().map(|one| one.with_data(|name| it.snapshot(name)));
        let found = found.collect::<Result<_>>()?;
        it.merge(request, |options, check| it.branch(&branch).publish(found, origin, options, check))
    };
}
