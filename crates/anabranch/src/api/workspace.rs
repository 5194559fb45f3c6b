//! Data as a value in a graph's state, as the adapter of an agent framework needs it.

use anabranch_store::{CommitInfo, Origin, Result};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::merging::MergeCheck;
use super::operations::BranchPermit;
use super::snapshot::Snapshot;
use crate::agent::PublishCall;
use crate::context::Context;
use crate::merge::{MergeOptions, MergeResult, PublishRequest, join};
use crate::points::{Points, SnapshotWithRights};
use crate::publishing::Publisher;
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
    ) -> Result<Snapshot> {
        let admitted = heads.iter().map(|head| self.admit(head, &origin, Privilege::Read));
        let (heads, mut rights_sources): (Vec<_>, Vec<_>) = admitted.collect::<Result<_>>()?;
        let (context, info) = (&permit.context, self.step_info(origin, options.message.as_deref()));
        let past = join(context, &heads, &options.on_conflict, info, &permit.rights)?;
        context.caller.note_work_on(past.commit.id);
        Ok(self.snapshot_of((past, rights_sources.swap_remove(0))))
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
