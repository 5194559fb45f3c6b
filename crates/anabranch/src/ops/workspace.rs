//! Data as a value in a graph's state, as the adapter of an agent framework needs it.
//!
//! A task works on a [`PrivateFork`](super::PrivateFork) of the commit in its state, and puts the commit that it ends
//! with back into the state. Nothing reaches a branch until it is published.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::branch::{Branch, Snapshot};
use super::merging::MergeCheck;
use super::remote::{calls, forward};
use crate::agent::PublishCall;
use crate::branching::Grounded;
use crate::merge::Offer;
use crate::rights::{Object, Privilege};
use crate::{CommitId, CommitInfo, Diff, MergeOptions, MergeResult, Origin, Point, Result};

#[derive(Serialize, Deserialize)]
pub struct Publication<Data = Snapshot> {
    pub thread: String,
    pub data: Data,
    /// Inside a run: what makes it happen once, however often the task runs.
    pub call: Option<PublishCall>,
    /// Whether the call's step has been completed before, so that this is no recovery from a crash.
    pub is_replay: bool,
    /// Reverts the thread's rival publications, instead of failing as `AlreadyPublished`.
    pub replace: bool,
}

impl<Data> Publication<Data> {
    pub(super) fn with_data<T>(
        self,
        convert: impl FnOnce(&Data) -> Result<T>,
    ) -> Result<Publication<T>> {
        let Self { thread, data, call, is_replay, replace } = self;
        Ok(Publication { thread, data: convert(&data)?, call, is_replay, replace })
    }
}

impl Branch {
    pub(super) fn step_info(&self, origin: Origin, message: Option<&str>) -> CommitInfo {
        CommitInfo { origin, ..self.db.commit_info(message) }
    }

    /// [`Self::at`] for a thread's own data, which is not the past to it. `savers` are the other
    /// branches that the thread may be on.
    #[doc(hidden)]
    pub fn data_for_work(&self, point: impl Into<Point>, savers: &[String]) -> Result<Snapshot> {
        let point = point.into();
        if self.is_on_a_server() {
            let (branch, savers) = (self.named(), savers.to_vec());
            return self.open_snapshot(true, |snapshot| calls::DataForWork {
                snapshot,
                branch,
                point,
                savers,
            });
        }
        Ok(self.snapshot_of(self.db.merger()?.resolve_for_work(&self.view()?, &point, savers)?))
    }

    /// Brings data under this branch's rights, for a thread on which the caller needs `privilege`.
    pub(super) fn admit(
        &self,
        data: &Snapshot,
        origin: &Origin,
        privilege: Privilege,
    ) -> Result<Grounded> {
        let ((data, ground), merger) = (data.current()?, self.db.merger()?);
        if merger.caller.role().is_none() {
            return Ok((data, ground));
        }
        let (view, rights) = self.open()?;
        origin
            .thread
            .iter()
            .try_for_each(|thread| rights.require(privilege, Object::thread(thread)))?;
        merger.admit(&view, &rights, (&data, &ground))?;
        Ok((data, merger.caller.ground(&view, false)))
    }

    /// Merges each of `heads` into those before it, as a commit that no branch names.
    pub fn join(
        &self,
        heads: &[Snapshot],
        options: &MergeOptions,
        origin: Origin,
    ) -> Result<Snapshot> {
        if let Some(client) = self.db.client() {
            let (handle, heads) =
                (client.new_handle(), heads.iter().map(Snapshot::name).collect::<Result<_>>()?);
            let (snapshot, branch) = (handle.clone(), self.named());
            let commit = self.merge_remotely(options, None, |request| calls::Join {
                snapshot,
                branch,
                heads,
                origin,
                request,
            })?;
            return Ok(self.remote_snapshot(handle, commit, true));
        }
        let admitted = heads.iter().map(|head| self.admit(head, &origin, Privilege::Read));
        let (heads, mut grounds): (Vec<_>, Vec<_>) = admitted.collect::<Result<_>>()?;
        let (merger, info) =
            (self.db.merger()?, self.step_info(origin, options.message.as_deref()));
        let past = merger.join(&heads, &options.on_conflict, info, &self.rights()?)?;
        merger.caller.note_work_on(past.commit.id);
        Ok(self.snapshot_of((past, grounds.swap_remove(0))))
    }

    /// Whether each of `commits` is `head`, or else the branch's head, or an ancestor of it.
    pub fn descends(&self, head: Option<CommitId>, commits: &[CommitId]) -> Result<bool> {
        forward!(self.db, calls::Descends { branch: self.named(), head, commits: commits.into() });
        self.rights()?;
        self.db.engine()?.store.holds_all(head.map_or_else(|| self.head(), Ok)?, commits)
    }

    /// Whether `head` has an unpublished write of `origin` that is in none of `others`.
    pub fn has_write_of(
        &self,
        origin: &Origin,
        head: CommitId,
        others: &[CommitId],
    ) -> Result<bool> {
        forward!(
            self.db,
            calls::HasWriteOf {
                branch: self.named(),
                origin: origin.clone(),
                head,
                others: others.into()
            }
        );
        self.rights()?;
        let store = &self.db.engine()?.store;
        let (mut ahead, mut seen) = (vec![head], HashSet::new());
        while let Some(id) = ahead.pop() {
            if !seen.insert(id) || store.is_in_history(id, others)? {
                continue;
            }
            let commit = store.commit(id)?;
            if commit.branch.is_empty()
                && commit.parents.len() == 1
                && commit.info.origin == *origin
            {
                return Ok(true);
            }
            ahead.extend(&commit.parents);
        }
        Ok(false)
    }

    /// What `data` has that this branch lacks.
    pub fn unpublished(&self, data: &Snapshot) -> Result<Diff> {
        if self.is_on_a_server() {
            let data = data.name()?;
            return Diff::remote(&self.db, |diff| calls::Unpublished {
                diff,
                branch: self.named(),
                data,
            });
        }
        self.db.merger()?.unpublished(&self.open()?.0, data.current()?).map(Diff::local)
    }

    /// Merges threads' data into this branch as one commit.
    pub fn publish(
        &self,
        publications: Vec<Publication>,
        origin: Origin,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        if self.is_on_a_server() {
            let named = publications.into_iter().map(|one| one.with_data(Snapshot::name));
            let (branch, publications) = (self.named(), named.collect::<Result<_>>()?);
            return self.merge_remotely(options, check, |request| calls::Publish {
                branch,
                publications,
                origin,
                request,
            });
        }
        let offer = |Publication { thread, data, call, is_replay, replace }: Publication| {
            let (head, ground) = data.current()?;
            Ok(Offer { thread, head, ground, call, is_replay, replace })
        };
        let offers = publications.into_iter().map(offer).collect::<Result<_>>()?;
        self.with_merger(options, check, |merger, check, info| {
            let result = merger.publish(
                self.name(),
                offers,
                options,
                check,
                CommitInfo { origin, ..info },
            )?;
            result.commit.into_iter().for_each(|commit| merger.caller.note_work_on(commit));
            Ok(result)
        })
    }
}
