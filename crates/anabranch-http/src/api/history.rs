//! The log, tags and resets.

use anabranch::output::Commit;
use anabranch::{CommitId, Error};
use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::{OnBranch, point};
use super::call::{Call, Done, Reply};
use super::input::Input;
use super::page::{Page, Paging};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(log))
        .routes(routes!(reset))
        .routes(routes!(tag))
        .routes(routes!(list_tags))
        .routes(routes!(delete_tag))
}

/// List the head and its ancestors, newest first
#[utoipa::path(get, path = "/v1/branches/{branch}/log", tag = "branches", params(OnBranch, Paging),
    responses((status = OK, body = Page<Commit>)))]
async fn log(call: Call, Path(branch): Path<OnBranch>, Query(paging): Query<Paging>) -> Reply {
    call.read(|db| {
        let (branch, wanted) = (branch.of(db)?, paging.limit()? + 1);
        let (last, mut depth) = paging.position::<(CommitId, usize)>()?.unzip();
        // New commits push the position down, so the log is read further until it reaches past it.
        loop {
            let asked = depth.unwrap_or(0).saturating_add(wanted);
            let commits = branch.log(Some(asked))?;
            let find = |last| Some(commits.iter().position(|commit| commit.id == last)? + 1);
            match (last.map_or(Some(0), find), commits.len() < asked) {
                (Some(start), is_whole) if is_whole || start + wanted <= asked => {
                    let rest = commits[start..]
                        .iter()
                        .map(|commit| Ok(Commit::from(&**commit).without_tables()));
                    return paging.fill(rest, |_, n| (commits[start + n - 1].id, start + n));
                }
                (_, true) => {
                    return Err(Error::invalid(
                        "the cursor's commit is not in this branch's log; start again without it",
                    ));
                }
                (start, false) => depth = Some(start.unwrap_or(2 * asked)),
            }
        }
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reset {
    /// A branch, a tag, a commit id or a time.
    point: String,
}

#[derive(Serialize, ToSchema)]
struct Head {
    head: String,
}

/// Move the head to a point
#[utoipa::path(post, path = "/v1/branches/{branch}/reset", tag = "branches", params(OnBranch),
    request_body = Reset, responses((status = OK, body = Head)))]
async fn reset(call: Call, Path(branch): Path<OnBranch>, Input(reset): Input<Reset>) -> Reply {
    call.write(|db| Ok(Head { head: branch.of(db)?.reset(reset.point.as_str())?.to_string() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTag {
    name: String,
    /// A point. Default: the head.
    at: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Tag {
    name: String,
    commit: String,
}

impl From<(String, CommitId)> for Tag {
    fn from((name, commit): (String, CommitId)) -> Self {
        Self { name, commit: commit.to_string() }
    }
}

/// Name a commit, and keep its data
#[utoipa::path(post, path = "/v1/branches/{branch}/tag", tag = "branches", params(OnBranch),
    request_body = NewTag, responses((status = OK, body = Tag)))]
async fn tag(call: Call, Path(branch): Path<OnBranch>, Input(tag): Input<NewTag>) -> Reply {
    call.write(|db| {
        let commit = branch.of(db)?.tag(&tag.name, point(&tag.at))?;
        Ok(Tag::from((tag.name, commit)))
    })
}

/// List the tags, by name
#[utoipa::path(get, path = "/v1/tags", tag = "branches", params(Paging),
    responses((status = OK, body = Page<Tag>)))]
async fn list_tags(call: Call, Query(paging): Query<Paging>) -> Reply {
    call.read(|db| paging.by_name(db.tags()?.into_iter().map(Tag::from), |tag| &tag.name))
}

/// Delete a tag
#[utoipa::path(delete, path = "/v1/tags/{tag}", tag = "branches", params(("tag" = String, Path)),
    responses((status = OK, body = Done)))]
async fn delete_tag(call: Call, Path(tag): Path<String>) -> Reply {
    call.write(|db| db.delete_tag(&tag).map(|()| Done {}))
}
