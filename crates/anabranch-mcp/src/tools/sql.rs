//! Tables, queries and writes.

use std::time::Duration;

use anabranch::workspace::{Access, Confinement};
use anabranch::{Branch, Error, ForkOptions, Result, Rows, Snapshot, Value, interrupt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Effect, Tool};
use crate::permissions::{Agent, fork_name};
use crate::truncation::{self, Truncator};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Reading stops here. Long values are cut afterwards, so it is well above what is shown.
const MAX_READ_BYTES: usize = 16 << 20;
const MAX_TABLES: usize = 1000;
const TABLES: &str = "SELECT name, type FROM pragma_table_list
    WHERE schema = 'main' AND type != 'shadow' AND name NOT GLOB 'sqlite_*' ORDER BY name";
const DEFINITIONS: &str =
    "SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL";
const COLUMNS: &str = r#"SELECT name, type, "notnull" AS not_null, dflt_value AS "default",
    pk AS key_position FROM pragma_table_info(?)"#;

fn limits(access: Access, max_rows: usize) -> Confinement {
    let (max_bytes, max_changes, timeout) = (MAX_READ_BYTES, u64::MAX, TIMEOUT);
    Confinement { access, reads_built_in: true, max_rows, max_bytes, max_changes, timeout }
}

fn values(params: &[Json]) -> Result<Vec<Value>> {
    params.iter().map(Value::from_json).collect()
}

fn snapshot(agent: &Agent, branch: Option<&str>, at: Option<&str>) -> Result<Snapshot> {
    let branch = agent.branch(branch)?;
    branch.at(at.unwrap_or(branch.name()))
}

/// Each row as an object.
pub(super) fn objects(result: &Rows) -> impl Iterator<Item = Result<Json>> {
    let cells = |row: &Vec<Value>| row.iter().map(Value::to_json).collect::<Vec<_>>();
    result.rows.iter().map(move |row| Ok(result.columns.iter().cloned().zip(cells(row)).collect()))
}

fn table(result: &Rows, limit: usize, truncator: &mut Truncator, advice: &str) -> Result<Json> {
    let rows = result.rows.iter().map(|row| Ok(row.iter().map(Value::to_json).collect()));
    // Reading may have stopped at one huge row, with others to follow.
    let bytes: usize = result.rows.iter().flatten().map(Value::bytes).sum();
    let (limit, more) = match bytes > MAX_READ_BYTES {
        true => (limit.min(result.rows.len()), Some(Ok(Json::Null))),
        false => (limit, None),
    };
    let rows = truncator.list(rows.chain(more), limit, ("rows", advice))?;
    Ok(json!({"columns": truncator.value(json!(result.columns)), "rows": rows}))
}

/// List a branch's tables and views.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListTables {
    /// Default: main.
    branch: Option<String>,
}

impl Tool for ListTables {
    const NAME: &str = "list_tables";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let found = agent.branch(self.branch.as_deref())?.execute(TABLES, ())?;
        let advice = ("tables", "Query sqlite_schema for the others.");
        Ok(json!({"tables": truncator.list(objects(&found), MAX_TABLES, advice)?}))
    }
}

/// Show a table's columns, and its definition with its indexes and triggers.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DescribeTable {
    table: String,
    /// Default: main.
    branch: Option<String>,
}

impl Tool for DescribeTable {
    const NAME: &str = "describe_table";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let (data, name) = (snapshot(agent, self.branch.as_deref(), None)?, self.table.as_str());
        let definitions = data.execute(DEFINITIONS, [name])?.rows;
        if definitions.is_empty() {
            return Err(Error::not_found(format!(
                "there is no table {name:?}; call `list_tables`"
            )));
        }
        let (columns, sql) = (data.execute(COLUMNS, [name])?, definitions.iter().flatten());
        Ok(json!({
            "columns": truncator.list(objects(&columns), usize::MAX, ("columns", ""))?,
            "sql": truncator.list(sql.map(|it| Ok(it.to_json())), usize::MAX, ("definitions", ""))?,
        }))
    }
}

/// Run one SELECT, in SQLite's dialect. It can also read agent.threads, agent.checkpoints,
/// agent.messages, agent.store, system.branches and system.commits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    sql: String,
    /// The values of its ? placeholders.
    #[serde(default)]
    #[schemars(with = "Vec<Option<Scalar>>")]
    params: Vec<Json>,
    /// Default: main. Name your fork if a write will depend on the result, so that its merge checks it.
    branch: Option<String>,
    /// Reads the past: a commit id, a tag, or a time such as 2026-03-01T09:30:00Z.
    at: Option<String>,
    /// The most rows, up to 1000. Default: 100.
    limit: Option<u32>,
}

/// Some clients refuse a schema that allows anything.
#[derive(JsonSchema)]
#[schemars(untagged, inline, description = "")]
#[expect(dead_code)]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

impl Tool for Query {
    const NAME: &str = "query";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let limit = truncation::limit(self.limit)?;
        let data = snapshot(agent, self.branch.as_deref(), self.at.as_deref())?;
        let result =
            data.execute_confined(&self.sql, values(&self.params)?, limits(Access::Read, limit))?;
        table(
            &result,
            limit,
            truncator,
            "Narrow the query, aggregate, or go on with LIMIT and OFFSET.",
        )
    }
}

/// Run one INSERT, UPDATE, DELETE, CREATE, ALTER or DROP on a fork. It changes nothing if it fails.
/// The result names the fork: pass that as `branch` to go on working there.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    sql: String,
    /// The values of its ? placeholders.
    #[serde(default)]
    #[schemars(with = "Vec<Option<Scalar>>")]
    params: Vec<Json>,
    /// The fork. Default: a new fork of main.
    branch: Option<String>,
}

impl Write {
    fn on(&self, branch: &Branch, truncator: &mut Truncator) -> Result<Json> {
        let limit = truncation::limit(None)?;
        let result = branch.execute_confined(
            &self.sql,
            values(&self.params)?,
            limits(Access::Schema, limit),
        )?;
        let mut shown = json!({"branch": branch.name(), "changed": result.changed.unwrap_or(0)});
        if let Some(id) = result.last_rowid {
            shown["last_rowid"] = id.into();
        }
        if !result.columns.is_empty() {
            shown["returning"] = table(&result, limit, truncator, "All were written.")?;
        }
        Ok(shown)
    }
}

impl Tool for Write {
    const NAME: &str = "write";
    const EFFECT: Effect = Effect::Destroys;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        if self.branch.is_some() {
            let branch = agent.branch(self.branch.as_deref())?;
            return agent.permit_write(&branch).and_then(|()| self.on(&branch, truncator));
        }
        let options = ForkOptions { name: Some(fork_name(None)), ..ForkOptions::default() };
        let fork = agent.db.main().fork_with(options)?;
        self.on(&fork, truncator).inspect_err(|_| drop(interrupt::shielded(|| fork.purge())))
    }
}
