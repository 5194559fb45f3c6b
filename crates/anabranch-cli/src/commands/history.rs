//! `anabranch history`

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anabranch::{Branch, Error, Result, Rows, Value};
use serde_json::{Map, Value as Json};

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, text, units};

const STATE_COLUMNS: usize = 80;
const FIELD_COLUMNS: usize = 32;

const FOR_JSON: &str =
    "checkpoint_id, checkpoint_ns, parent_id, step, created_at, data_commit, metadata, state";
/// A chat's states add up to the square of its length, so each field is boiled down as it is
/// read: to its type, its start, its number of items, and a fingerprint that shows any change.
const FOR_TABLE: &str = "checkpoint_id, checkpoint_ns, parent_id, step, created_at, (
    SELECT json_group_object(key, json_array(
        type,
        substr(value, 1, 100),
        iif(type = 'array', json_array_length(value), 0),
        fingerprint(value || '')))
    FROM json_each(state))";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The thread's id
    thread: String,
    #[command(flatten)]
    branch: BranchArg,
    /// Show only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u32>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let checkpoints = args.database.open(|db| select(&args.branch.of(db)?, args))?;
    if args.format.json {
        return out.json_rows(&checkpoints, &["metadata", "state"]);
    }
    let header = ["checkpoint", "step", "time", "subgraph", "parent", "state"];
    Table::listing(header, describe(&checkpoints)).print(out)
}

fn select(branch: &Branch, args: &Args) -> Result<Rows> {
    let (thread, mut connection) = (args.thread.as_str(), branch.connect()?);
    let known = connection.execute("SELECT 1 FROM agent.threads WHERE thread_id = ?", [thread])?;
    if known.rows.is_empty() {
        return Err(Error::not_found(format!(
            "branch {:?} has no thread {thread:?}; `anabranch threads` lists them",
            branch.name()
        )));
    }
    connection.create_function("fingerprint", 1, true, |values| {
        let mut hasher = DefaultHasher::new();
        as_text(&values[0]).hash(&mut hasher);
        Ok(Value::Integer(hasher.finish() as i64))
    })?;
    // The limit is applied to the ids alone, so that no other state is decoded.
    let columns = if args.format.json { FOR_JSON } else { FOR_TABLE };
    let select = format!(
        "SELECT {columns} FROM agent.checkpoints
         WHERE thread_id = ?1 AND (checkpoint_id, checkpoint_ns) IN (
             SELECT checkpoint_id, checkpoint_ns FROM agent.checkpoints WHERE thread_id = ?1
             ORDER BY checkpoint_id DESC LIMIT ?2)
         ORDER BY checkpoint_id DESC"
    );
    connection.execute(&select, vec![thread.into(), args.limit.map_or(-1, i64::from).into()])
}

fn as_text(value: &Value) -> &str {
    if let Value::Text(text) = value { text } else { "" }
}

fn describe(checkpoints: &Rows) -> Vec<[Cell; 6]> {
    // Each subgraph has a line of checkpoints of its own.
    let mut previous: HashMap<&str, &str> = HashMap::new();
    let mut states: HashMap<(&str, &str), Map<String, Json>> = HashMap::new();
    let mut rows = Vec::new();
    for row in checkpoints.rows.iter().rev() {
        let [id, namespace, parent, _, time, state] = std::array::from_fn(|at| as_text(&row[at]));
        let state = serde_json::from_str(state).unwrap_or_default();
        let strays = previous.insert(namespace, id).is_some_and(|previous| previous != parent);
        rows.push([
            Cell::text(id),
            Cell::plain(&row[3]),
            Cell::text(units::to_the_second(time)),
            Cell::text(without_task_ids(namespace)),
            Cell::optional(strays.then_some(if parent.is_empty() { "none" } else { parent })),
            Cell::text(summary(&state, states.get(&(namespace, parent)))),
        ]);
        states.insert((namespace, id), state);
    }
    rows.reverse();
    rows
}

/// LangGraph's namespaces read `node:task|node:task`.
fn without_task_ids(namespace: &str) -> String {
    namespace.split('|').filter_map(|part| part.split(':').next()).collect::<Vec<_>>().join("|")
}

/// The fields that changed come first, or every line of a large state would look the same.
fn summary(state: &Map<String, Json>, parent: Option<&Map<String, Json>>) -> String {
    let mut fields: Vec<_> = state.iter().collect();
    fields.sort_by_key(|(name, field)| parent.and_then(|parent| parent.get(*name)) == Some(field));
    let show = |(name, field)| format!("{name}={}", abridge(field));
    let all = fields.into_iter().map(show).collect::<Vec<_>>().join(" ");
    text::cut(&text::escape(&all), STATE_COLUMNS).into_owned()
}

fn abridge(field: &Json) -> String {
    let [kind, start] = [0, 1].map(|at| field[at].as_str().unwrap_or_default());
    let shown = text::cut(start, FIELD_COLUMNS);
    match kind {
        "true" | "false" | "null" => kind.to_owned(),
        "text" => format!("\"{shown}\""),
        "array" if shown != start => {
            format!("[{}]", units::count(field[2].as_u64().unwrap_or_default(), "item"))
        }
        _ => shown.into_owned(),
    }
}
