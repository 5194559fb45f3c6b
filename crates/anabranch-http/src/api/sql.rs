//! SQL, in SQLite's dialect.
//!
//! A statement is first tried on a snapshot of the head. If it is a query, each later page runs it
//! again on that commit; if the snapshot refuses it, it is a write.

use anabranch::budget::{self, Purpose};
use anabranch::{
    CommitId, Error, ErrorKind, Params, Point, QueryInputs, Result, RowSink, Rows, Value,
};
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::{OnBranch, point};
use super::call::{Call, Reply};
use super::input::Input;
use super::page::{FULL_BYTES, Paging, cursor, fingerprint_of, foreign_cursor, json_bytes};

const DEFAULT_ROWS: u32 = 1000;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(execute)).routes(routes!(batch))
}

/// Each is null, a boolean, a number, text, or bytes as `{"$hex": "00ff"}`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "`params` is an array, or an object for named parameters")]
enum Parameters {
    Positional(Vec<Json>),
    #[schema(value_type = Object)]
    Named(serde_json::Map<String, Json>),
}

fn to_params(parameters: &Option<Parameters>) -> Result<Params> {
    match parameters {
        None => Ok(().into()),
        Some(Parameters::Positional(values)) => {
            values.iter().map(Value::from_json).collect::<Result<_>>().map(Params::Positional)
        }
        Some(Parameters::Named(values)) => {
            let named = |(name, value): (&String, _)| Ok((name.clone(), Value::from_json(value)?));
            values.iter().map(named).collect::<Result<_>>().map(Params::Named)
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Execute {
    #[schema(example = "select 1")]
    sql: String,
    params: Option<Parameters>,
    /// A point to read instead of the head.
    at: Option<String>,
    /// The most rows on a query's page.
    #[schema(minimum = 1, maximum = 100_000, default = 1000)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// False for a query that nothing depends on, so that a merge of this fork does not check it.
    #[schema(default = true)]
    watch: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Rows)]
struct StatementResult {
    columns: Vec<String>,
    rows: Vec<Vec<Json>>,
    /// How many rows an INSERT, UPDATE or DELETE changed.
    rowcount: Option<u64>,
    lastrowid: Option<i64>,
    /// The cursor of the next page, or null on the last.
    next: Option<String>,
    /// Whether a batch's `limit` has left rows out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    cut: bool,
}

impl StatementResult {
    fn new(result: Rows, rows: Vec<Vec<Json>>) -> Self {
        let Rows { columns, changed, last_rowid, .. } = result;
        Self { columns, rows, rowcount: changed, lastrowid: last_rowid, next: None, cut: false }
    }
}

fn to_json(row: &[Value]) -> Vec<Json> {
    row.iter().map(Value::to_json).collect()
}

/// How much more a response may hold.
struct ByteBudget {
    limit: usize,
    used: usize,
}

impl ByteBudget {
    fn take(&mut self, row: &[Value]) -> Result<Vec<Json>> {
        budget::require(Purpose::Row, 4 * row.iter().map(Value::bytes).sum::<usize>())?;
        let (row, limit) = (to_json(row), self.limit);
        // A short value takes far more memory than text, and the limit is there to bound memory.
        self.used += json_bytes(&row).max((row.len() + 1) * size_of::<Json>());
        let full =
            || Error::limit(format!("the rows pass the server's --max-message of {limit} bytes"));
        let row = (self.used <= limit).then_some(row).ok_or_else(full)?;
        // As JSON, and as its text in a buffer that grows by doubling.
        budget::require(Purpose::Result, 3 * self.used).map(|()| row)
    }

    fn collect_rows(
        &mut self,
        limit: Option<u32>,
        run: impl FnOnce(&mut RowSink<'_>) -> Result<Rows>,
    ) -> Result<StatementResult> {
        let (mut rows, mut cut) = (Vec::new(), false);
        let result = run(&mut |row| {
            cut = limit.is_some_and(|limit| rows.len() == limit as usize);
            rows.extend((!cut).then(|| self.take(&row)).transpose()?);
            Ok(!cut)
        })?;
        Ok(StatementResult { cut, ..StatementResult::new(result, rows) })
    }
}

#[derive(Serialize, Deserialize)]
struct Position {
    commit: CommitId,
    shown: usize,
    fingerprint: String,
    inputs: QueryInputs,
}

/// Run one statement
#[utoipa::path(post, path = "/v1/branches/{branch}/sql", tag = "sql", params(OnBranch),
    request_body = Execute, responses((status = OK, body = StatementResult)))]
async fn execute(call: Call, Path(branch): Path<OnBranch>, Input(input): Input<Execute>) -> Reply {
    call.write(|db| {
        let (branch, sql, params) = (branch.of(db)?, &input.sql, to_params(&input.params)?);
        let paging = Paging { limit: input.limit.or(Some(DEFAULT_ROWS)), cursor: input.cursor };
        let fingerprint = || fingerprint_of(&(sql, &input.params));
        let (past, shown, inputs) = match paging.position::<Position>()? {
            Some(position) if position.fingerprint != fingerprint() => return Err(foreign_cursor()),
            Some(it) => (Some(Point::Commit(it.commit)), it.shown, Some(it.inputs)),
            None => (point(&input.at), 0, None),
        };
        let snapshot = branch.at(past.clone().unwrap_or_else(|| branch.name().into()))?;
        let (limit, mut budget) =
            (paging.limit()?, ByteBudget { limit: call.max_bytes(), used: 0 });
        let (mut rows, mut to_skip, mut has_more) = (Vec::new(), shown, false);
        let mut connection = snapshot.connect()?;
        connection.set_watching(input.watch.unwrap_or(true))?;
        let inputs = connection.fix_inputs(inputs)?;
        let read = connection.stream(sql, params.clone(), &mut |row| {
            has_more =
                rows.len() == limit || budget.used >= FULL_BYTES.min(budget.limit / 2).max(1);
            match to_skip.checked_sub(1) {
                Some(rest) => to_skip = rest,
                None if has_more => {}
                None => rows.push(budget.take(&row)?),
            }
            Ok(!has_more)
        });
        drop(connection);
        match read {
            Ok(result) if !result.columns.is_empty() => {
                let (commit, shown) = (snapshot.commit().id, shown.saturating_add(rows.len()));
                let position =
                    || cursor(&Position { commit, shown, fingerprint: fingerprint(), inputs });
                Ok(StatementResult {
                    next: has_more.then(position),
                    ..StatementResult::new(result, rows)
                })
            }
            Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(error),
            // This also refuses what would end with the request, such as BEGIN or a setting.
            _ => {
                let result = match past {
                    Some(_) => snapshot.execute(sql, params)?,
                    None => branch.execute(sql, params)?,
                };
                let rows = result.rows.iter().map(|row| to_json(row)).collect();
                Ok(StatementResult::new(result, rows))
            }
        }
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Statement {
    #[schema(example = "select 1")]
    sql: String,
    params: Option<Parameters>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    statements: Option<Vec<Statement>>,
    /// Instead of `statements`, one text in which semicolons end them.
    script: Option<String>,
    /// The most rows of each result. Default: all.
    limit: Option<u32>,
    /// The commit's message.
    message: Option<String>,
    /// A point to read instead. The batch then cannot write, and waits for no writer.
    at: Option<String>,
    /// False if nothing depends on its queries, so that a merge of this fork does not check them.
    #[schema(default = true)]
    watch: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct BatchResults {
    /// One for each statement.
    results: Vec<StatementResult>,
}

impl Batch {
    fn run(
        &self,
        mut budget: ByteBudget,
        mut stream: impl FnMut(&str, Params, &mut RowSink<'_>) -> Result<Rows>,
    ) -> Result<BatchResults> {
        let statements: Vec<_> = match (&self.statements, &self.script) {
            (Some(all), None) => all.iter().map(|it| (it.sql.as_str(), &it.params)).collect(),
            (None, Some(script)) => anabranch::statements(script).map(|sql| (sql, &None)).collect(),
            _ => return Err(Error::invalid("give either `statements` or `script`")),
        };
        let run = |(index, (sql, params))| {
            budget
                .collect_rows(self.limit, |sink| stream(sql, to_params(params)?, sink))
                .map_err(|error| error.context(format_args!("statements[{index}]")))
        };
        let results = statements.into_iter().enumerate().map(run).collect::<Result<_>>()?;
        Ok(BatchResults { results })
    }
}

/// Run several statements in one transaction
#[utoipa::path(post, path = "/v1/branches/{branch}/batch", tag = "sql", params(OnBranch),
    request_body = Batch, responses((status = OK, body = BatchResults)))]
async fn batch(call: Call, Path(branch): Path<OnBranch>, Input(batch): Input<Batch>) -> Reply {
    call.write(|db| {
        let (branch, budget) = (branch.of(db)?, ByteBudget { limit: call.max_bytes(), used: 0 });
        let is_watching = batch.watch.unwrap_or(true);
        if let Some(point) = point(&batch.at) {
            let mut past = branch.at(point)?.connect()?;
            past.set_watching(is_watching)?;
            return batch.run(budget, |sql, params, sink| past.stream(sql, params, sink));
        }
        let mut transaction = branch.transaction(batch.message.as_deref())?;
        transaction.set_watching(is_watching)?;
        let results =
            batch.run(budget, |sql, params, sink| transaction.stream(sql, params, sink))?;
        transaction.commit().map(|()| results)
    })
}
