//! What a branch has changed.

use anabranch::items::ItemKey;
use anabranch::output::{self, Change, ItemChange, ThreadChange};
use anabranch::{CommitId, Database, Diff, Error, Result, interrupt};
use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::OnBranch;
use super::call::{Call, Reply};
use super::page::{Page, Paging, fingerprint_of};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(diff))
        .routes(routes!(diff_rows))
        .routes(routes!(diff_threads))
        .routes(routes!(diff_items))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DiffQuery {
    /// The older point. Default: the branch's merge base with its parent.
    against: Option<String>,
    /// The newer point, if `against` is given. Default: the head.
    at: Option<String>,
    /// Only this table.
    table: Option<String>,
    /// That of an earlier answer. If the branch's diff has changed since, the request gives 409.
    revision: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CountsQuery {
    /// `false` leaves `counts` and `agent_counts` empty, and so reads no row.
    counts: Option<bool>,
}

/// The commits that are compared. A merge base may be made of several, and so has no id.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ends {
    from: Option<CommitId>,
    to: CommitId,
}

impl DiffQuery {
    fn open(&self, db: &Database, branch: &OnBranch, ends: Option<Ends>) -> Result<(Diff, Ends)> {
        let branch = branch.of(db)?;
        let resolve = |point: &String| Ok::<_, Error>(branch.at(point.as_str())?.commit().id);
        let ends = match (ends, &self.against, &self.at) {
            (Some(ends), ..) => ends,
            (None, None, Some(_)) => return Err(Error::invalid("`at` needs `against`")),
            (None, against, at) => Ends {
                from: against.as_ref().map(resolve).transpose()?,
                to: at.as_ref().map_or_else(|| branch.head(), resolve)?,
            },
        };
        let diff = match (ends.from, &self.revision) {
            (Some(_), Some(_)) => return Err(Error::invalid("`revision` excludes `against`")),
            (Some(from), None) => branch.at(ends.to)?.diff(from)?,
            (None, Some(revision)) => branch.diff_at_revision(revision)?,
            (None, None) => branch.diff(None)?,
        };
        Ok((self.table.iter().try_fold(diff, |diff, it| diff.only(vec![it.clone()]))?, ends))
    }
}

fn moved() -> Error {
    Error::busy(
        "the branch was changed or merged since the first page; start again without the cursor, \
         or give `against`",
    )
}

#[derive(Serialize, ToSchema)]
struct DiffSummary {
    /// Of a diff with the parent. A merge that is given it brings this diff or fails. It is null
    /// if the caller cannot read all of each changed table, thread and item.
    revision: Option<String>,
    #[serde(flatten)]
    #[schema(inline)]
    summary: output::DiffSummary,
}

/// Show the changes of the schema, and count the changed rows, threads and items
#[utoipa::path(get, path = "/v1/branches/{branch}/diff", tag = "merging", params(OnBranch, DiffQuery, CountsQuery),
    responses((status = OK, body = DiffSummary)))]
async fn diff(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(query): Query<DiffQuery>,
    Query(counting): Query<CountsQuery>,
) -> Reply {
    call.read(|db| {
        let (diff, _) = query.open(db, &branch, None)?;
        let summary = match counting.counts {
            Some(false) => output::DiffSummary::without_counts(&diff)?,
            _ => output::DiffSummary::of(&diff)?,
        };
        Ok(DiffSummary { revision: diff.revision()?, summary })
    })
}

#[derive(Serialize, Deserialize)]
struct Position {
    ends: Ends,
    shown: usize,
    /// Of the last row that was shown, by which a new merge base is noticed.
    fingerprint: String,
}

/// List the changed rows, table by table
#[utoipa::path(get, path = "/v1/branches/{branch}/diff/rows", tag = "merging",
    params(OnBranch, DiffQuery, Paging), responses((status = OK, body = Page<Change>)))]
async fn diff_rows(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(query): Query<DiffQuery>,
    Query(paging): Query<Paging>,
) -> Reply {
    call.read(|db| {
        let position = paging.position::<Position>()?;
        let (diff, ends) =
            query.open(db, &branch, position.as_ref().map(|position| position.ends))?;
        let (mut rows, shown) =
            (diff.rows()?, position.as_ref().map_or(0, |position| position.shown));
        if let Some(position) = position {
            let mut skipped = rows.by_ref().take(shown);
            let last = skipped.try_fold(None, |_, row| interrupt::check().and(row).map(Some))?;
            if last.map(|row| fingerprint_of(&Change::from(row))) != Some(position.fingerprint)
                || (ends.from.is_none() && branch.of(db)?.head()? != ends.to)
            {
                return Err(moved());
            }
        }
        paging.fill(rows.map(|row| row.map(Change::from)), |last, count| Position {
            ends,
            shown: shown.saturating_add(count),
            fingerprint: fingerprint_of(last),
        })
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RevisionQuery {
    /// That of `/diff`. If the fork has changed since, its threads and items included, the request gives 409.
    revision: Option<String>,
}

impl RevisionQuery {
    fn open(&self, db: &Database, branch: &OnBranch) -> Result<Diff> {
        let diff = branch.of(db)?.diff(None)?;
        self.revision.iter().try_for_each(|it| diff.require_revision(it)).map(|()| diff)
    }
}

/// List the threads that a merge into the parent would bring
#[utoipa::path(get, path = "/v1/branches/{branch}/diff/threads", tag = "merging",
    params(OnBranch, RevisionQuery, Paging), responses((status = OK, body = Page<ThreadChange>)))]
async fn diff_threads(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(query): Query<RevisionQuery>,
    Query(paging): Query<Paging>,
) -> Reply {
    call.read(|db| {
        let diff = query.open(db, &branch)?;
        let threads = diff.threads(paging.position()?).map(|it| it.map(ThreadChange::from));
        paging.fill(threads, |last, _| last.id.clone())
    })
}

/// List the store items that a merge into the parent would bring
#[utoipa::path(get, path = "/v1/branches/{branch}/diff/items", tag = "merging",
    params(OnBranch, RevisionQuery, Paging), responses((status = OK, body = Page<ItemChange>)))]
async fn diff_items(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(query): Query<RevisionQuery>,
    Query(paging): Query<Paging>,
) -> Reply {
    call.read(|db| {
        let diff = query.open(db, &branch)?;
        let items = diff.items(paging.position()?).map(|it| it.map(ItemChange::from));
        paging.fill(items, |last, _| ItemKey {
            namespace: last.namespace.clone(),
            key: last.key.clone(),
        })
    })
}
