//! What a branch has changed.

use anabranch::{CommitId, Database, Diff, Error, Result, Row, TableCounts, interrupt};
use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::OnBranch;
use super::call::{Call, Reply};
use super::page::{Page, Paging, fingerprint_of};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(diff)).routes(routes!(diff_rows))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Choice {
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
struct Counting {
    /// `false` leaves `counts` empty, and so reads no row.
    counts: Option<bool>,
}

/// The commits that are compared. A merge base may be made of several, and so has no id.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ends {
    from: Option<CommitId>,
    to: CommitId,
}

impl Choice {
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
pub(super) struct Counts {
    table: String,
    inserted: u64,
    updated: u64,
    deleted: u64,
}

impl From<TableCounts> for Counts {
    fn from(TableCounts { table, inserted, updated, deleted, .. }: TableCounts) -> Self {
        Self { table, inserted, updated, deleted }
    }
}

#[derive(Serialize, ToSchema)]
struct SchemaChange {
    /// `create`, `drop`, `rename` or `alter`.
    op: &'static str,
    /// `table`, `column`, `index`, `view`, `trigger` or `rule`.
    kind: String,
    table: String,
    name: String,
    /// The definition, or in a rename the name.
    before: Option<String>,
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct DiffSummary {
    /// Of a diff with the parent. A merge that is given it brings this diff or fails. It is null
    /// if the caller cannot read all of each changed table.
    revision: Option<String>,
    schema: Vec<SchemaChange>,
    counts: Vec<Counts>,
}

/// Show the changes of the schema, and count the changed rows
#[utoipa::path(get, path = "/v1/branches/{branch}/diff", tag = "merging", params(OnBranch, Choice, Counting),
    responses((status = OK, body = DiffSummary)))]
async fn diff(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(choice): Query<Choice>,
    Query(counting): Query<Counting>,
) -> Reply {
    call.read(|db| {
        let (diff, _) = choice.open(db, &branch, None)?;
        let show = |anabranch::SchemaChange { op, kind, table, name, before, after, .. }| {
            SchemaChange { op: op.as_str(), kind, table, name, before, after }
        };
        let counts = if counting.counts == Some(false) { Vec::new() } else { diff.counts()? };
        Ok(DiffSummary {
            revision: diff.revision()?,
            schema: diff.schema()?.into_iter().map(show).collect(),
            counts: counts.into_iter().map(Counts::from).collect(),
        })
    })
}

#[derive(Serialize, ToSchema)]
struct Change {
    table: String,
    /// `insert`, `update` or `delete`.
    op: &'static str,
    /// Null in a table without a key.
    #[schema(value_type = Option<Object>)]
    key: Option<Json>,
    #[schema(value_type = Option<Object>)]
    before: Option<Json>,
    #[schema(value_type = Option<Object>)]
    after: Option<Json>,
}

impl From<anabranch::Change> for Change {
    fn from(anabranch::Change { table, op, key, before, after, .. }: anabranch::Change) -> Self {
        let [key, before, after] = [key, before, after].map(|row| row.as_ref().map(Row::to_json));
        Self { table, op: op.as_str(), key, before, after }
    }
}

#[derive(Serialize, Deserialize)]
struct Place {
    ends: Ends,
    shown: usize,
    /// Of the last row that was shown, by which a new merge base is noticed.
    fingerprint: String,
}

/// List the changed rows, table by table
#[utoipa::path(get, path = "/v1/branches/{branch}/diff/rows", tag = "merging",
    params(OnBranch, Choice, Paging), responses((status = OK, body = Page<Change>)))]
async fn diff_rows(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(choice): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Reply {
    call.read(|db| {
        let place = paging.place::<Place>()?;
        let (diff, ends) = choice.open(db, &branch, place.as_ref().map(|place| place.ends))?;
        let (mut rows, shown) = (diff.rows()?, place.as_ref().map_or(0, |place| place.shown));
        if let Some(place) = place {
            let mut skipped = rows.by_ref().take(shown);
            let last = skipped.try_fold(None, |_, row| interrupt::check().and(row).map(Some))?;
            if last.map(|row| fingerprint_of(&Change::from(row))) != Some(place.fingerprint)
                || (ends.from.is_none() && branch.of(db)?.head()? != ends.to)
            {
                return Err(moved());
            }
        }
        paging.fill(rows.map(|row| row.map(Change::from)), |last, count| Place {
            ends,
            shown: shown.saturating_add(count),
            fingerprint: fingerprint_of(last),
        })
    })
}
