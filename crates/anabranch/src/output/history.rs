//! Branches, commits, checkpoints and the audit trail.

use anabranch_store::Anchor;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::values::{Id, Time};
use crate::lineage;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Branch {
    pub name: String,
    /// The branch that it was forked from, while that exists.
    pub parent: Option<String>,
    pub head: Id,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

/// The names are those of `system.discarded`.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DiscardedBranch {
    pub name: String,
    /// Tells it from others of the same name.
    pub id: String,
    /// The branch that it was forked from, if that existed when it was discarded.
    pub parent: Option<String>,
    pub head: Id,
    pub discarded_at: Time,
    pub discarded_by: String,
    /// Until when it can be restored. Null if it is kept for ever, or by a hold.
    pub expires_at: Option<Time>,
}

/// The tables that a transaction read, each with the columns.
#[derive(Debug)]
pub struct Reads(pub Vec<(String, Vec<String>)>);

impl Serialize for Reads {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(table, columns)| (table, columns)))
    }
}

/// The names are those of `system.commits`.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Commit {
    pub id: Id,
    /// The first is the previous head of the branch.
    pub parents: Vec<Id>,
    pub time: Time,
    /// Where it was made.
    pub branch: String,
    pub actor: String,
    pub message: Option<String>,
    pub thread_id: Option<String>,
    pub checkpoint_id: Option<String>,
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(ignore, value_type = Object))]
    pub reads: Option<Reads>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(ignore))]
    pub writes: Option<Vec<String>>,
}

impl Commit {
    /// Leaves out `reads` and `writes`, as HTTP does.
    pub fn without_tables(self) -> Self {
        Self { reads: None, writes: None, ..self }
    }
}

impl From<&anabranch_store::Commit> for Commit {
    fn from(commit: &anabranch_store::Commit) -> Self {
        let info = commit.info.clone();
        Self {
            id: Id(commit.id),
            parents: commit.parents.iter().copied().map(Id).collect(),
            time: Time(commit.time),
            branch: commit.branch.clone(),
            actor: info.actor,
            message: info.message,
            thread_id: info.origin.thread,
            checkpoint_id: info.origin.checkpoint,
            node: info.origin.node,
            reads: Some(Reads(info.reads)),
            writes: Some(info.writes),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Blame {
    pub commit: Commit,
    pub columns: Vec<String>,
    pub merge: Option<Id>,
    pub exact: bool,
}

impl From<&lineage::Blame> for Blame {
    fn from(lineage::Blame { commit, columns, merge, is_exact }: &lineage::Blame) -> Self {
        let (commit, columns) = (Commit::from(&**commit), columns.clone());
        Self { commit, columns, merge: merge.map(Id), exact: *is_exact }
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Checkpoint {
    pub id: String,
    pub parent: Option<String>,
    pub time: Time,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub state: Map<String, Json>,
    #[cfg_attr(feature = "openapi", schema(value_type = Value))]
    pub metadata: Json,
    /// The commit of the branch's tables that goes with this state.
    pub data_commit: Option<Id>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AuditReport {
    pub entries: u64,
    /// Names the last entry and all before it.
    pub anchor: String,
}

impl From<(u64, Anchor)> for AuditReport {
    fn from((entries, anchor): (u64, Anchor)) -> Self {
        Self { entries, anchor: anchor.to_string() }
    }
}
