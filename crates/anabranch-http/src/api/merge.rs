//! Merges, refreshes and reverts.

use anabranch::output::{self, Conflict};
use anabranch::{
    ConflictFile, Error, MergeOptions, OnConflict, Resolution, Result, Snapshot, Stale,
};
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::OnBranch;
use super::call::{Call, Reply};
use super::failure::Failure;
use super::input::Input;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(merge))
        .routes(routes!(merge_all))
        .routes(routes!(refresh))
        .routes(routes!(revert))
        .routes(routes!(revert_thread))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ConflictPolicy {
    #[default]
    Fail,
    Replay,
    Source,
    Target,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ErrorPolicy {
    #[default]
    Fail,
    Skip,
}

/// A request with the options that all merges share. Serde's `flatten` would let a mistyped
/// `dry_run` pass unnoticed.
macro_rules! with_options {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($own)*
            message: Option<String>,
            /// Reports what would happen, conflicts included, and changes nothing.
            #[serde(default)]
            dry_run: bool,
            /// Only these tables.
            tables: Option<Vec<String>>,
            /// Whether threads and the store are merged. Default: yes, unless `tables` is given.
            agent: Option<bool>,
            #[serde(default)]
            on_conflict: ConflictPolicy,
        }

        impl $name {
            fn options(&self) -> MergeOptions {
                let mut options = MergeOptions::default();
                (options.message, options.dry_run) = (self.message.clone(), self.dry_run);
                (options.tables, options.agent) = (self.tables.clone(), self.agent);
                options.on_conflict = match self.on_conflict {
                    ConflictPolicy::Fail => OnConflict::Fail,
                    ConflictPolicy::Replay => OnConflict::Replay,
                    ConflictPolicy::Source => OnConflict::Source,
                    ConflictPolicy::Target => OnConflict::Target,
                };
                options
            }
        }
    };
}

with_options!(Merge {
    /// Default: the branch's parent.
    into: Option<String>,
    /// That of the diff that was reviewed. If the fork has moved since, the merge gives 409.
    revision: Option<String>,
    /// By a conflict's `id`: `"source"`, `"target"`, `{"value": ...}` for a cell, or `{"row": {...}}`
    /// or `"delete"` for a row. `on_conflict` decides the others.
    #[schema(value_type = Option<Object>)]
    resolutions: Option<serde_json::Map<String, Json>>,
    /// Whether a stale read stops it. Default: `fail`, or `ignore` if `on_conflict` names a side.
    stale: Option<Stale>,
    /// The most that the result lists in `conflicts`, and in `resolved`.
    max_conflicts: Option<u32>,
});

with_options!(MergeAll {
    forks: Vec<String>,
    /// `skip` leaves out the forks that cannot be merged.
    #[serde(default)]
    on_error: ErrorPolicy,
    /// Whether a stale read stops it. Default: `fail`, or `ignore` if `on_conflict` names a side.
    stale: Option<Stale>,
});

with_options!(Refresh {
    /// `ignore` accepts stale reads for good. Default: `fail`, or `ignore` if `on_conflict` names a side.
    stale: Option<Stale>,
});

with_options!(Revert {
    /// Its id, or any point.
    commit: String,
});

with_options!(RevertThread {
    /// Its id.
    thread: String,
});

#[derive(Serialize, ToSchema)]
struct Skipped {
    fork: String,
    error: Failure,
}

#[derive(Serialize, ToSchema)]
struct MergeResult {
    #[serde(flatten)]
    #[schema(inline)]
    result: output::MergeResult,
    /// How many conflicts would stop the merge, listed or not.
    conflict_count: usize,
    skipped: Vec<Skipped>,
}

impl From<anabranch::MergeResult> for MergeResult {
    fn from(result: anabranch::MergeResult) -> Self {
        let skipped = |it: anabranch::Skipped| Skipped { fork: it.fork, error: it.error.into() };
        Self {
            result: output::MergeResult::new(&result, Conflict::with_id),
            conflict_count: result.conflicts.len(),
            skipped: result.skipped.into_iter().map(skipped).collect(),
        }
    }
}

/// Merge this branch into another
#[utoipa::path(post, path = "/v1/branches/{branch}/merge", tag = "merging", params(OnBranch),
    request_body = Merge, responses((status = OK, body = MergeResult)))]
async fn merge(call: Call, Path(branch): Path<OnBranch>, Input(merge): Input<Merge>) -> Reply {
    call.write(|db| {
        let source = branch.of(db)?;
        let target = merge.into.as_ref().map_or_else(|| source.parent(), |name| db.branch(name))?;
        let mut options = merge.options();
        options.revision.clone_from(&merge.revision);
        options.stale = merge.stale;
        let given = merge.resolutions.as_ref().filter(|it| !it.is_empty());
        let decisions = given.map(ConflictFile::of).transpose()?;
        if let Some(decisions) = &decisions {
            let (otherwise, stale) = match merge.on_conflict {
                ConflictPolicy::Fail => (Resolution::Fail, Stale::Fail),
                ConflictPolicy::Source => (Resolution::Source, Stale::Ignore),
                ConflictPolicy::Target => (Resolution::Target, Stale::Ignore),
                ConflictPolicy::Replay => {
                    return Err(Error::invalid(
                        "`resolutions` cannot be combined with the policy replay",
                    ));
                }
            };
            options.on_conflict = decisions.policy(otherwise);
            options.stale.get_or_insert(stale);
        }
        let check = decisions.map(|decisions| move |_: &Snapshot| decisions.require_current());
        let mut result = target.merge_all(&[source], &options, check.as_ref().map(|it| it as _))?;
        let (conflict_count, most) =
            (result.conflicts.len(), merge.max_conflicts.unwrap_or(u32::MAX));
        for list in [&mut result.conflicts, &mut result.resolved] {
            list.truncate(most as usize);
        }
        Ok(MergeResult { conflict_count, ..result.into() })
    })
}

/// Merge several branches into this one, as one commit
#[utoipa::path(post, path = "/v1/branches/{branch}/merge_all", tag = "merging", params(OnBranch),
    request_body = MergeAll, responses((status = OK, body = MergeResult)))]
async fn merge_all(call: Call, Path(branch): Path<OnBranch>, Input(all): Input<MergeAll>) -> Reply {
    call.write(|db| {
        let forks = all.forks.iter().map(|name| db.branch(name)).collect::<Result<Vec<_>>>()?;
        let mut options = all.options();
        options.stale = all.stale;
        options.skip_failures = all.on_error == ErrorPolicy::Skip;
        branch.of(db)?.merge_all(&forks, &options, None).map(MergeResult::from)
    })
}

/// Take in what this fork's parent has gained. For conflicts, the fork is the source
#[utoipa::path(post, path = "/v1/branches/{branch}/refresh", tag = "merging", params(OnBranch),
    request_body = Refresh, responses((status = OK, body = MergeResult)))]
async fn refresh(call: Call, Path(branch): Path<OnBranch>, Input(input): Input<Refresh>) -> Reply {
    call.write(|db| {
        let mut options = input.options();
        options.stale = input.stale;
        branch.of(db)?.refresh(&options).map(MergeResult::from)
    })
}

/// Undo one commit or merge, and keep what came later
#[utoipa::path(post, path = "/v1/branches/{branch}/revert", tag = "merging", params(OnBranch),
    request_body = Revert, responses((status = OK, body = MergeResult)))]
async fn revert(call: Call, Path(branch): Path<OnBranch>, Input(revert): Input<Revert>) -> Reply {
    call.write(|db| {
        let options = revert.options();
        branch.of(db)?.revert(revert.commit.as_str(), &options, None).map(MergeResult::from)
    })
}

/// Undo all that a thread has published, and keep what others did
#[utoipa::path(post, path = "/v1/branches/{branch}/revert_thread", tag = "merging", params(OnBranch),
    request_body = RevertThread, responses((status = OK, body = MergeResult)))]
async fn revert_thread(
    call: Call,
    Path(branch): Path<OnBranch>,
    Input(revert): Input<RevertThread>,
) -> Reply {
    call.write(|db| {
        branch.of(db)?.revert_thread(&revert.thread, &revert.options(), None).map(MergeResult::from)
    })
}
