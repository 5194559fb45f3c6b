//! Listing, forking and discarding branches.

use std::time::Duration;

use anabranch::output::Branch;
use anabranch::{Database, ForkOptions, Point, Result, interrupt, parse_duration};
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
#[utoipa::path(delete, path = "/v1/branches/{branch}", tag = "branches", params(OnBranch),
    responses((status = OK, body = Done)))]
async fn discard(call: Call, Path(branch): Path<OnBranch>) -> Reply {
    call.write(|db| branch.of(db)?.discard().map(|()| Done {}))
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
