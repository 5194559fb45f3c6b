//! Listing, forking, discarding and restoring branches.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::output::{Branch, DiscardedBranch};
use anabranch::{Database, ForkOptions, Point, RestoreOptions, Result, interrupt, parse_duration};
use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::{Call, Done, Reply};
use super::input::Input;
use super::page::{Page, Paging};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_branches))
        .routes(routes!(get_branch, discard))
        .routes(routes!(fork))
        .routes(routes!(list_discarded))
        .routes(routes!(restore))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OnBranch {
    /// The branch's name, with any `/` as `%2F`.
    #[param(example = "main")]
    branch: String,
}

impl OnBranch {
    pub fn of(&self, db: &Database) -> Result<anabranch::Branch> {
        db.branch(&self.branch)
    }
}

pub(super) fn point(text: &Option<String>) -> Option<Point> {
    text.as_deref().map(Point::from)
}

pub(super) fn duration(text: &Option<String>) -> Result<Option<Duration>> {
    text.as_deref().map(parse_duration).transpose()
}

/// A fork that has been made must not be reported as stopped.
pub(super) fn just_forked(fork: &anabranch::Branch) -> Result<Branch> {
    interrupt::shielded(|| fork.info()).map(Branch::from)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// Default: a new name that starts with `fork-`.
    pub name: Option<String>,
    /// Where it starts: a point for a branch, a checkpoint's id for a thread. Default: now.
    pub at: Option<String>,
    /// After this long the fork is discarded.
    #[schema(example = "12h")]
    pub ttl: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Discarding {
    /// Leaves no way to restore it, so that the next collection frees its space.
    purge: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Restore {
    /// Which of several discarded branches with that name. Default: the last to be discarded.
    id: Option<String>,
    /// Default: the name that it had.
    new_name: Option<String>,
}

/// List the branches, by name
#[utoipa::path(get, path = "/v1/branches", tag = "branches", params(Paging),
    responses((status = OK, body = Page<Branch>)))]
async fn list_branches(call: Call, Query(paging): Query<Paging>) -> Reply {
    call.read(|db| paging.by_name(db.branches()?.into_iter().map(Branch::from), |it| &it.name))
}

/// Describe a branch
#[utoipa::path(get, path = "/v1/branches/{branch}", tag = "branches", params(OnBranch),
    responses((status = OK, body = Branch)))]
async fn get_branch(call: Call, Path(branch): Path<OnBranch>) -> Reply {
    call.read(|db| branch.of(db)?.info().map(Branch::from))
}

/// Discard a branch; its forks keep everything
#[utoipa::path(delete, path = "/v1/branches/{branch}", tag = "branches", params(OnBranch, Discarding),
    responses((status = OK, body = Done)))]
async fn discard(call: Call, Path(branch): Path<OnBranch>, Query(how): Query<Discarding>) -> Reply {
    call.write(|db| {
        let branch = branch.of(db)?;
        if how.purge == Some(true) { branch.purge() } else { branch.discard() }.map(|()| Done {})
    })
}

/// List the discarded branches that can be restored, by id
#[utoipa::path(get, path = "/v1/discarded", tag = "branches", params(Paging),
    responses((status = OK, body = Page<DiscardedBranch>)))]
async fn list_discarded(call: Call, Query(paging): Query<Paging>) -> Reply {
    call.read(|db| {
        let all = db.discarded()?.into_iter().map(|it| (it.id.clone(), DiscardedBranch::from(it)));
        paging.by_name(all.collect::<BTreeMap<_, _>>().into_values(), |it| &it.id)
    })
}

/// Bring a discarded branch back
#[utoipa::path(post, path = "/v1/branches/{branch}/restore", tag = "branches", params(OnBranch),
    request_body = Restore, responses((status = OK, body = Branch)))]
async fn restore(call: Call, Path(on): Path<OnBranch>, Input(restore): Input<Restore>) -> Reply {
    call.write(|db| {
        let options = RestoreOptions { id: restore.id, new_name: restore.new_name };
        just_forked(&db.restore_with(&on.branch, options)?)
    })
}

/// Fork a branch
#[utoipa::path(post, path = "/v1/branches/{branch}/fork", tag = "branches", params(OnBranch),
    request_body = Fork, responses((status = OK, body = Branch)))]
async fn fork(call: Call, Path(branch): Path<OnBranch>, Input(fork): Input<Fork>) -> Reply {
    call.write(|db| {
        let (at, ttl) = (point(&fork.at), duration(&fork.ttl)?);
        just_forked(&branch.of(db)?.fork_with(ForkOptions { name: fork.name, at, ttl })?)
    })
}
