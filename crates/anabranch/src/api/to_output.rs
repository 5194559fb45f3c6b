//! This layer's own results, as the types of [`crate::output`].

use anabranch_store::Result;

use super::{BranchInfo, Diff, ThreadCheckpoint};
use crate::branching::DiscardedInfo;
use crate::output::{
    Branch, Checkpoint, Counts, DiffSummary, DiscardedBranch, Id, SchemaChange, Time,
};

impl From<BranchInfo> for Branch {
    fn from(BranchInfo { name, parent, head, created_at, expires_at }: BranchInfo) -> Self {
        let (created_at, expires_at) = (Time(created_at), expires_at.map(Time));
        Self { name, parent, head: Id(head), created_at, expires_at }
    }
}

impl From<DiscardedInfo> for DiscardedBranch {
    fn from(info: DiscardedInfo) -> Self {
        let DiscardedInfo { name, id, parent, head, discarded_at, discarded_by, expires_at } = info;
        let (discarded_at, expires_at) = (Time(discarded_at), expires_at.map(Time));
        Self { name, id, parent, head: Id(head), discarded_at, discarded_by, expires_at }
    }
}

impl From<ThreadCheckpoint> for Checkpoint {
    fn from(checkpoint: ThreadCheckpoint) -> Self {
        let ThreadCheckpoint { id, parent, time, state, metadata, data_commit } = checkpoint;
        Self { id, parent, time: Time(time), state, metadata, data_commit: data_commit.map(Id) }
    }
}

impl DiffSummary {
    /// Counting reads every changed row.
    pub fn of(diff: &Diff) -> Result<Self> {
        let summary = Self::without_counts(diff)?;
        let [counts, agent_counts] = [diff.counts()?, diff.agent_counts()?]
            .map(|all| all.into_iter().map(Counts::from).collect());
        Ok(Self { counts, agent_counts, ..summary })
    }

    /// It leaves the counts empty, and reads no row.
    pub fn without_counts(diff: &Diff) -> Result<Self> {
        let schema = diff.schema()?.into_iter().map(SchemaChange::from).collect();
        Ok(Self { schema, counts: Vec::new(), agent_counts: Vec::new() })
    }
}
