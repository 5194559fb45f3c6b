//! Listing, forking, discarding and restoring branches, and their logs.

use std::cmp::Reverse;

use anabranch::output::{self, Object};
use anabranch::{
    BranchInfo, ForkOptions, Point, RestoreOptions, Result, interrupt, parse_duration,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Effect, Tool};
use crate::permissions::{Agent, fork_name};
use crate::truncation::{self, Truncator};

fn shown(branch: BranchInfo) -> Json {
    Object::of(output::Branch::from(branch)).renamed("name", "branch").into()
}

/// List the branches: main, and then the newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListBranches {
    /// Up to 1000. Default: 100.
    limit: Option<u32>,
}

impl Tool for ListBranches {
    const NAME: &str = "list_branches";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let mut all = agent.db.branches()?;
        all.sort_by_key(|it| (it.name != "main", Reverse(it.created_at)));
        let advice = ("branches", "Query system.branches for the others.");
        let branches = all.into_iter().map(shown).map(Ok);
        Ok(json!({"branches": truncator.list(branches, truncation::limit(self.limit)?, advice)?}))
    }
}

/// Make a private copy of a branch, at once and at no cost. A fork can be forked too.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// It gets mcp/ in front. Default: a random one.
    name: Option<String>,
    /// The branch to fork. Default: main.
    branch: Option<String>,
    /// Starts from the past: a commit id, a tag, or a time such as 2026-03-01T09:30:00Z.
    at: Option<String>,
    /// It is discarded after this long, such as 12h or 7d. Default: never.
    ttl: Option<String>,
}

impl Tool for Fork {
    const NAME: &str = "fork";
    const EFFECT: Effect = Effect::Adds;

    fn run(self, agent: &Agent, _: &mut Truncator) -> Result<Json> {
        // The other tools would take the short name for that branch.
        if let Some(name) = self.name.as_deref().filter(|it| agent.db.branch(it).is_ok()) {
            let message = format!("there is a branch {name:?} already; choose another name");
            return Err(anabranch::Error::new(anabranch::ErrorKind::AlreadyExists, message));
        }
        let fork = agent.branch(self.branch.as_deref())?.fork_with(ForkOptions {
            name: Some(fork_name(self.name.as_deref())),
            at: self.at.as_deref().map(Point::from),
            ttl: self.ttl.as_deref().map(parse_duration).transpose()?,
        })?;
        interrupt::shielded(|| fork.info()).map(shown)
    }
}

/// Delete a fork, with whatever it has not merged. `restore` undoes this, for a day by default.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Discard {
    branch: String,
}

impl Tool for Discard {
    const NAME: &str = "discard";
    const EFFECT: Effect = Effect::Destroys;

    fn run(self, agent: &Agent, _: &mut Truncator) -> Result<Json> {
        let branch = agent.branch(Some(&self.branch))?;
        agent.permit_discard(&branch)?;
        branch.discard().map(|()| json!({"discarded": branch.name()}))
    }
}

/// Bring back a fork that was discarded. system.discarded lists them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    branch: String,
    /// For when its name has been taken. It gets mcp/ in front.
    new_name: Option<String>,
}

impl Tool for Restore {
    const NAME: &str = "restore";
    const EFFECT: Effect = Effect::Adds;

    fn run(self, agent: &Agent, _: &mut Truncator) -> Result<Json> {
        let new_name = self.new_name.map(|name| fork_name(Some(&name)));
        let options = RestoreOptions { id: None, new_name };
        let branch = agent.db.restore_with(&agent.restorable(&self.branch)?, options)?;
        interrupt::shielded(|| branch.info()).map(shown)
    }
}

/// List a branch's commits, newest first. Every write is one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Log {
    /// Default: main.
    branch: Option<String>,
    /// Up to 1000. Default: 100.
    limit: Option<u32>,
}

impl Tool for Log {
    const NAME: &str = "log";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let limit = truncation::limit(self.limit)?;
        let commits = agent.branch(self.branch.as_deref())?.log(Some(limit + 1))?;
        let commits = commits.iter().map(|commit| {
            let shown = Object::of(output::Commit::from(&**commit)).without(&[
                "parents",
                "branch",
                "checkpoint_id",
                "node",
                "reads",
            ]);
            Ok(shown.renamed("writes", "tables").renamed("thread_id", "thread").into())
        });
        let advice = ("commits", "Query system.commits for older ones.");
        Ok(json!({"commits": truncator.list(commits, limit, advice)?}))
    }
}
