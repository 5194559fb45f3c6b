//! The work behind the operations on a thread's own data.

use anabranch_store::{CommitId, CommitInfo, Origin, Result};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::merging::MergeCheck;
use super::operations::BranchPermit;
use super::snapshot::Snapshot;
use crate::agent::PublishCall;
use crate::context::Context;
use crate::merge::{
    Conflict, Join, Joining, MergeOptions, MergeResult, PublishRequest, renew_reads,
};
use crate::points::{Points, SnapshotWithRights};
use crate::publishing::{Publisher, without_reads};
use crate::rights::{Object, Privilege};
use crate::sql::Footprint;
use crate::sql::script::{ParentOrder, Script};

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
        convert: impl FnOnce(Data) -> Result<T>,
    ) -> Result<Publication<T>> {
        let Self { thread, data, call, is_replay, replace } = self;
        Ok(Publication { thread, data: convert(data)?, call, is_replay, replace })
    }
}

impl Branch {
    pub(super) fn step_info(&self, origin: Origin, message: Option<&str>) -> CommitInfo {
        CommitInfo { origin, ..self.db.commit_info(message) }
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

    pub(super) fn join_heads(
        &self,
        permit: &BranchPermit,
        heads: &[Snapshot],
        options: &MergeOptions,
        origin: Origin,
        (joining, accepts): (Joining, bool),
    ) -> Result<Snapshot> {
        let admitted = heads.iter().map(|head| self.admit(head, &origin, Privilege::Read));
        let (heads, mut rights_sources): (Vec<_>, Vec<_>) = admitted.collect::<Result<_>>()?;
        let (context, info) = (&permit.context, self.step_info(origin, options.message.as_deref()));
        let join = Join {
            context,
            branch: &permit.view()?,
            viewer: &permit.rights,
            options,
            joining,
            accepts,
        };
        let past = join.run(&heads, info)?;
        context.caller.note_work_on(past.commit.id);
        Ok(self.snapshot_of((past, rights_sources.swap_remove(0))))
    }

    pub(super) fn strip_reads(
        &self,
        permit: &BranchPermit,
        head: &Snapshot,
        origin: &Origin,
    ) -> Result<Snapshot> {
        let (context, (head, rights_source)) =
            (&permit.context, self.admit(head, origin, Privilege::Read)?);
        let past = context.store.snapshot(without_reads(&context.store, &head)?)?;
        context.caller.note_work_on(past.commit.id);
        Ok(self.snapshot_of((past, rights_source)))
    }

    /// Gives what the reads say on `data`, and with `is_kept` a commit that watches them there.
    pub(super) fn take_reads_anew(
        &self,
        permit: &BranchPermit,
        [reader, data]: [&Snapshot; 2],
        publication: Option<CommitId>,
        origin: Origin,
        is_kept: bool,
    ) -> Result<(Snapshot, Vec<Conflict>)> {
        let (context, store) = (&permit.context, &permit.context.store);
        let (reader, _) = self.admit(reader, &origin, Privilege::Read)?;
        let (mut data, rights_source) = self.admit(data, &origin, Privilege::Read)?;
        let before = publication.map(|id| store.find_commit(id)).transpose()?.flatten();
        let since = before.and_then(|it| it.parents.first().copied()).unwrap_or(data.commit.id);
        if publication.is_some() && context.caller.is_before_its_token(&permit.view()?, since)? {
            permit.rights.require(Privilege::TimeTravel, Object::Anything)?;
        }
        let (blocks, stale) =
            renew_reads(context, &permit.view()?, (&reader, since), &data.volume, &permit.rights)?;
        // Parallel tasks may join it with `reader`, whose old reads must not come back then.
        let mut parents = vec![data.commit.id];
        let is_clean = store.holds_all(parents[0], &store.newest_writes(&[reader.commit.id])?)?;
        parents.extend(
            (is_clean && !store.holds_all(parents[0], &[reader.commit.id])?)
                .then_some(reader.commit.id),
        );
        if is_kept && (!blocks.is_empty() || parents.len() > 1) {
            let (script, mut read) = (
                Script { order: ParentOrder::FirstOnly, ..Script::of(blocks) },
                Footprint::default(),
            );
            script.footprints().for_each(|it| read.add(it));
            let info = read.added_to(&self.step_info(origin, None));
            data = store.commit_unnamed(parents, &data.volume, info, Some(&script.encode()))?;
            context.caller.note_work_on(data.commit.id);
        }
        Ok((self.snapshot_of((data, rights_source)), stale))
    }

    pub(super) fn publish_threads(
        &self,
        context: &Context,
        publications: Vec<Publication>,
        origin: Origin,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        let request = |Publication { thread, data, call, is_replay, replace }: Publication| {
            let (head, rights_source) = data.current()?;
            Ok(PublishRequest { thread, head, rights_source, call, is_replay, replace })
        };
        let requests = publications.into_iter().map(request).collect::<Result<_>>()?;
        self.merging(context, options, check, |check, info| {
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
