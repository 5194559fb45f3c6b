//! Diffs, merges and refreshes.

use anabranch::output::{
    Change, Conflict, DiffSummary, ItemChange, MergeResult, Object, ThreadChange,
};
use anabranch::{MergeOptions, Point, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Effect, Tool};
use crate::permissions::Agent;
use crate::truncation::{self, Truncator};

const COUNTS: (&str, &str) = ("tables' counts", "");

/// Show what a fork has changed since it left its parent: the schema, the number of rows in each
/// table, and the first of those rows, of its threads and of its store items.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Diff {
    branch: String,
    /// Compares with this instead: a branch, a commit id, a tag or a time.
    against: Option<String>,
    /// Only this table.
    table: Option<String>,
    /// The most of each list, up to 1000. Default: 100.
    limit: Option<u32>,
}

impl Tool for Diff {
    const NAME: &str = "diff";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let branch = agent.branch(Some(&self.branch))?;
        let diff = branch.diff(self.against.as_deref().map(Point::from))?;
        let revision = diff.revision()?;
        if revision.is_none() && self.against.is_none() && branch.info()?.parent.is_some() {
            truncator.note("Changes that your role cannot read are left out.".to_owned());
        }
        let revision = revision.filter(|_| self.table.is_none());
        let diff = self.table.into_iter().try_fold(diff, |diff, table| diff.only(vec![table]))?;
        let mut shown = Json::from(Object::of(DiffSummary::of(&diff)?).with("revision", revision));
        truncator.list_in(&mut shown["schema"], usize::MAX, ("changes of the schema", ""))?;
        truncator.list_in(&mut shown["counts"], usize::MAX, COUNTS)?;
        let rows = diff.rows()?.map(|change| Ok(json!(Change::from(change?))));
        let advice = ("changed rows", "Give `table`, or query anabranch_diff('BRANCH').");
        let limit = truncation::limit(self.limit)?;
        shown["rows"] = truncator.list(rows, limit, advice)?.into();
        let advice = "Query anabranch_diff('BRANCH').";
        let threads = diff.threads(None).map(|change| Ok(json!(ThreadChange::from(change?))));
        shown["threads"] = truncator.list(threads, limit, ("changed threads", advice))?.into();
        let items = diff.items(None).map(|change| Ok(json!(ItemChange::from(change?))));
        shown["items"] = truncator.list(items, limit, ("changed items", advice))?.into();
        Ok(shown)
    }
}

/// Apply a fork's changes of the tables to its parent, all or none. Merging into main may be
/// refused, so that a person reviews the fork first. If it stops because a read is stale, the data
/// that you relied on has changed: do the work again on a new fork.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Merge {
    /// The fork. It stays.
    branch: String,
    /// Default: the fork's parent.
    into: Option<String>,
    message: Option<String>,
    /// Who wins where both have changed the same thing. replay runs a statement such as n = n + 1
    /// again on the current value. Default: fail.
    #[schemars(with = "String", default, extend("enum" = ["fail", "replay", "source", "target"]))]
    on_conflict: Option<String>,
    /// ignore merges even if your work rests on data that has changed since. Use it only if the user
    /// says so. Default: fail.
    #[schemars(with = "String", default, extend("enum" = ["fail", "ignore"]))]
    stale: Option<String>,
    /// Changes nothing, and lists any conflicts.
    #[serde(default)]
    dry_run: bool,
    /// From `diff`. The merge fails if the fork has changed since.
    revision: Option<String>,
}

impl Tool for Merge {
    const NAME: &str = "merge";
    const EFFECT: Effect = Effect::Destroys;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let source = agent.branch(Some(&self.branch))?;
        let target = self.into.map_or_else(|| source.parent(), |name| agent.branch(Some(&name)))?;
        if !self.dry_run {
            agent.permit_merge(&target)?;
        }
        let mut options = options(self.on_conflict.as_deref(), self.stale.as_deref())?;
        (options.message, options.dry_run) = (self.message, self.dry_run);
        options.revision = self.revision;
        shown(target.merge_all(&[source], &options, None)?, target.name(), truncator)
    }
}

/// Bring a fork's tables up to date with its parent, and keep the fork's own changes. It stops at the
/// same conflicts and stale reads as `merge`.
// It cannot ignore stale reads, since that would hide them from the person who merges the fork later.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Refresh {
    /// The fork.
    branch: String,
    /// As for `merge`: source keeps the fork's value, and target takes the parent's. Default: fail.
    #[schemars(with = "String", default, extend("enum" = ["fail", "replay", "source", "target"]))]
    on_conflict: Option<String>,
}

impl Tool for Refresh {
    const NAME: &str = "refresh";
    const EFFECT: Effect = Effect::Destroys;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let fork = agent.branch(Some(&self.branch))?;
        agent.permit_write(&fork)?;
        shown(fork.refresh(&options(self.on_conflict.as_deref(), None)?)?, fork.name(), truncator)
    }
}

/// Elsewhere, choosing a side also ignores stale reads. A model has to ask for that by name.
fn options(on_conflict: Option<&str>, stale: Option<&str>) -> Result<MergeOptions> {
    let mut options = MergeOptions::default();
    options.on_conflict = on_conflict.unwrap_or("fail").parse()?;
    (options.stale, options.agent) = (Some(stale.unwrap_or("fail").parse()?), Some(false));
    Ok(options)
}

fn shown(
    mut result: anabranch::MergeResult,
    into: &str,
    truncator: &mut Truncator,
) -> Result<Json> {
    let (limit, advice) =
        (truncation::limit(None)?, format!("There are {}.", result.conflicts.len()));
    // What will not be shown is not converted. One more tells that the list is cut.
    result.conflicts.truncate(limit + 1);
    result.resolved.clear();
    let shown = Object::of(MergeResult::new(&result, Conflict::from));
    let mut shown = Json::from(shown.without(&["threads", "resolved"]).with("into", into));
    truncator.list_in(&mut shown["conflicts"], limit, ("conflicts", &advice))?;
    truncator.list_in(&mut shown["counts"], usize::MAX, COUNTS)?;
    Ok(shown)
}
