//! Conflicts, and the results of merges.

use anabranch_store::Origin;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::changes::Counts;
use super::values::{Id, Row};
use crate::merge::{self, ConflictKind};
use crate::sql::Value;

/// What one version has at the place of a conflict: a cell, a row, a definition, the first rows
/// of a result, or null.
#[derive(Debug)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Value))]
pub struct Side(pub merge::Side);

impl Serialize for Side {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            merge::Side::Absent => serializer.serialize_none(),
            merge::Side::Value(value) => value.to_json().serialize(serializer),
            merge::Side::Row(row) => row.to_json().serialize(serializer),
            merge::Side::Rows(rows) => {
                let row = |row: &Vec<Value>| Json::from_iter(row.iter().map(Value::to_json));
                Json::from_iter(rows.iter().map(row)).serialize(serializer)
            }
        }
    }
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Conflict {
    /// For `resolutions`. It changes with the rows, and is null if only an edit can settle it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub id: Option<Option<String>>,
    pub fork: String,
    pub kind: ConflictKind,
    pub table: String,
    pub key: Option<Row>,
    pub column: Option<String>,
    pub base: Side,
    pub source: Side,
    pub target: Side,
    /// The key of the second row, where two rows clash.
    pub other: Option<Row>,
    /// What happened, and what would settle it.
    pub hint: String,
    /// One line for whoever did the work, such as a model: only the columns involved, and no advice.
    pub brief: String,
    /// The statement that is stale. `base` is what it gave, and `target` what it would give now.
    pub sql: Option<String>,
    pub parameters: Vec<Side>,
    /// The step of a thread that ran it.
    pub thread_id: Option<String>,
    pub checkpoint_id: Option<String>,
    pub node: Option<String>,
}

impl Conflict {
    /// For a front end that takes decisions by id. [`From`] leaves the field out.
    pub fn with_id(conflict: &merge::Conflict) -> Self {
        Self { id: Some(conflict.id()), ..conflict.into() }
    }
}

impl From<&merge::Conflict> for Conflict {
    fn from(conflict: &merge::Conflict) -> Self {
        let brief = conflict.brief();
        let merge::Conflict {
            fork,
            kind,
            table,
            key,
            column,
            base,
            source,
            target,
            other,
            hint,
            sql,
            parameters,
            origin: Origin { thread: thread_id, checkpoint: checkpoint_id, node },
            ..
        } = conflict.clone();
        let [base, source, target] = [base, source, target].map(Side);
        let (key, other) = (key.map(Row), other.map(Row));
        let parameters = parameters.into_iter().map(|it| Side(merge::Side::Value(it))).collect();
        Self {
            id: None,
            fork,
            kind,
            table,
            key,
            column,
            base,
            source,
            target,
            other,
            hint,
            brief,
            sql,
            parameters,
            thread_id,
            checkpoint_id,
            node,
        }
    }
}

// The skipped forks are not here, since each front end has its own form for their errors.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct MergeResult {
    /// Null after a dry run, or if the merge needed none.
    pub commit: Option<Id>,
    pub counts: Vec<Counts>,
    /// How many threads were copied or deleted.
    pub threads: u64,
    /// Those that would stop the merge. Only a dry run has any.
    pub conflicts: Vec<Conflict>,
    /// Those that `on_conflict` decided.
    pub resolved: Vec<Conflict>,
    /// Why it changed nothing, where that could surprise.
    pub note: Option<String>,
    /// After the revert of a thread, the keys of the effects that it has made. Nothing undoes those.
    pub effects: Vec<String>,
}

impl MergeResult {
    /// `show` is `Conflict::from` or [`Conflict::with_id`].
    pub fn new<'a>(
        result: &'a merge::MergeResult,
        show: impl Fn(&'a merge::Conflict) -> Conflict,
    ) -> Self {
        Self {
            commit: result.commit.map(Id),
            counts: result.counts.iter().cloned().map(Counts::from).collect(),
            threads: result.threads,
            conflicts: result.conflicts.iter().map(&show).collect(),
            resolved: result.resolved.iter().map(&show).collect(),
            note: result.note.clone(),
            effects: result.effects.clone(),
        }
    }
}
