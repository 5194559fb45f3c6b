//! Data as a value in a graph's state, as the adapter of an agent framework needs it.
//!
//! A task works on a [`PrivateFork`](super::PrivateFork) of the commit in its state, and puts the commit that it ends
//! with back into the state. Nothing reaches a branch until it is published.

use anabranch_store::{CommitId, CommitInfo, Origin, Point, Result};
use serde::{Deserialize, Serialize};

use super::Diff;
use super::branch::{Branch, Snapshot};
use super::merging::MergeCheck;
use super::remote::{calls, forward};
use crate::agent::PublishCall;
use crate::branching::Differ;
use crate::merge::{MergeOptions, MergeResult, PublishRequest, join};
use crate::points::{Points, SnapshotWithRights};
use crate::publishing::{Publisher, has_write_of};
use crate::rights::{Object, Privilege};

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
        Ok(self.snapshot_of(Points(&self.db.context()?).resolve_for_work(
            &self.view()?,
            &point,
            savers,
        )?))
    }

    /// Brings data under this branch's rights, for a thread on which the caller needs `privilege`.
    pub(super) fn admit(
        &self,
        data: &Snapshot,
        origin: &Origin,
        privilege: Privilege,
    ) -> Result<SnapshotWithRights> {
        let ((data, rights_source), context) = (data.current()?, self.db.context()?);
        if context.caller.role().is_none() {
            return Ok((data, rights_source));
        }
        let (view, rights) = self.open()?;
        origin
            .thread
            .iter()
            .try_for_each(|thread| rights.require(privilege, Object::thread(thread)))?;
        Points(&context).admit(&view, &rights, (&data, &rights_source))?;
        Ok((data, context.caller.rights_source(&view, false)))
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
        let (heads, mut rights_sources): (Vec<_>, Vec<_>) = admitted.collect::<Result<_>>()?;
        let (context, info) =
            (self.db.context()?, self.step_info(origin, options.message.as_deref()));
        let past = join(&context, &heads, &options.on_conflict, info, &self.rights()?)?;
        context.caller.note_work_on(past.commit.id);
        Ok(self.snapshot_of((past, rights_sources.swap_remove(0))))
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
        has_write_of(&self.db.engine()?.store, origin, head, others)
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
        Differ(&self.db.context()?).unpublished(&self.open()?.0, data.current()?).map(Diff::local)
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
        let request = |Publication { thread, data, call, is_replay, replace }: Publication| {
            let (head, rights_source) = data.current()?;
            Ok(PublishRequest { thread, head, rights_source, call, is_replay, replace })
        };
        let requests = publications.into_iter().map(request).collect::<Result<_>>()?;
        self.with_merger(options, check, |context, check, info| {
            let result = Publisher(context).publish(
                self.name(),
                requests,
                options,
                check,
                CommitInfo { origin, ..info },
            )?;
            result.commit.into_iter().for_each(|commit| context.caller.note_work_on(commit));
            Ok(result)
        })
    }
}
