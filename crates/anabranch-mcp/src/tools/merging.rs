//! Diffs and merges.

use anabranch::{Change, MergeOptions, Point, Result, Row, SchemaChange, TableCounts};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Effect, Tool};
use crate::bounds::{self, Cuts};
use crate::safety::Agent;

fn counts(all: Vec<TableCounts>, cuts: &mut Cuts) -> Result<Vec<Json>> {
    let shown = all.into_iter().map(|TableCounts { table, inserted, updated, deleted, .. }| {
        Ok(json!({"table": table, "inserted": inserted, "updated": updated, "deleted": deleted}))
    });
    cuts.list(shown, usize::MAX, ("tables' counts", ""))
}

/// Show what a fork has changed since it left its parent: the schema, the number of rows in each
/// table, and the first of those rows.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Diff {
    branch: String,
    /// Compares with this instead: a branch, a commit id, a tag or a time.
    against: Option<String>,
    /// Only this table.
    table: Option<String>,
    /// The most rows, up to 1000. Default: 100.
    limit: Option<u32>,
}

impl Tool for Diff {
    const NAME: &str = "diff";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, cuts: &mut Cuts) -> Result<Json> {
        let branch = agent.branch(Some(&self.branch))?;
        let diff = branch.diff(self.against.as_deref().map(Point::from))?;
        let revision = diff.revision()?;
        if revision.is_none() && self.against.is_none() && branch.info()?.parent.is_some() {
            cuts.note("Changes that your role cannot read are left out.".to_owned());
        }
        let revision = revision.filter(|_| self.table.is_none());
        let diff = self.table.into_iter().try_fold(diff, |diff, table| diff.only(vec![table]))?;
        let schema = diff.schema()?.into_iter().map(|change| {
            let SchemaChange { op, kind, table, name, before, after, .. } = change;
            let op = op.as_str();
            Ok(json!({"op": op, "kind": kind, "table": table, "name": name, "before": before, "after": after}))
        });
        let rows = diff.rows()?.map(|change| {
            let Change { table, op, key, before, after, .. } = change?;
            let [key, before, after] = [key, before, after].map(|row| row.as_ref().map(Row::to_json));
            Ok(json!({"table": table, "op": op.as_str(), "key": key, "before": before, "after": after}))
        });
        let advice = ("changed rows", "Give `table`, or query anabranch_diff('BRANCH').");
        Ok(json!({
            "revision": revision,
            "schema": cuts.list(schema, usize::MAX, ("changes of the schema", ""))?,
            "counts": counts(diff.counts()?, cuts)?,
            "rows": cuts.list(rows, bounds::limit(self.limit)?, advice)?,
        }))
    }
}

/// Apply a fork's changes of the tables to its parent, all or none. Merging into main may be
/// refused, so that a person reviews the fork first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Merge {
    /// The fork. It stays.
    branch: String,
    /// Default: the fork's parent.
    into: Option<String>,
    message: Option<String>,
    /// Who wins where both have changed the same thing. Default: fail.
    #[schemars(with = "String", default, extend("enum" = ["fail", "source", "target"]))]
    on_conflict: Option<String>,
    /// Changes nothing, and lists any conflicts.
    #[serde(default)]
    dry_run: bool,
    /// From `diff`. The merge fails if the fork has changed since.
    revision: Option<String>,
}

impl Tool for Merge {
    const NAME: &str = "merge";
    const EFFECT: Effect = Effect::Destroys;

    fn run(self, agent: &Agent, cuts: &mut Cuts) -> Result<Json> {
        let source = agent.branch(Some(&self.branch))?;
        let target = self.into.map_or_else(|| source.parent(), |name| agent.branch(Some(&name)))?;
        if !self.dry_run {
            agent.permit_merge(&target)?;
        }
        let mut options = MergeOptions::default();
        (options.message, options.dry_run) = (self.message, self.dry_run);
        (options.revision, options.agent) = (self.revision, Some(false));
        options.on_conflict = self.on_conflict.as_deref().unwrap_or("fail").parse()?;
        let result = target.merge_all(&[source], &options, None)?;
        let conflicts = result.conflicts.iter().map(|it| Ok(it.to_json()));
        let advice = format!("There are {}.", result.conflicts.len());
        Ok(json!({
            "into": target.name(),
            "commit": result.commit.map(|commit| commit.to_string()),
            "conflicts": cuts.list(conflicts, bounds::limit(None)?, ("conflicts", &advice))?,
            "counts": counts(result.counts, cuts)?,
        }))
    }
}
