//! What SQL can reach beyond a branch's own tables: the read-only `agent.*` and `system.*`, and
//! the `anabranch_*` functions.

mod agent;
mod branching;
mod memory;
mod system;

use std::sync::Arc;

use anabranch_store::{BranchView, Store, Timestamp};

use crate::merge::Merger;
use crate::sql::{Cells, ExternalFunction, ExternalTable, Scan, TableSource};
use crate::{CommitInfo, Error, ErrorKind, Result, Value};

type Columns = &'static [(&'static str, &'static str)];
type ScanFn = fn(&Source, &[Value]) -> Result<Scan>;

const TABLES: &[(&str, Columns, ScanFn)] = &[
    ("agent.threads", agent::THREADS, agent::threads),
    ("agent.checkpoints", agent::CHECKPOINTS, agent::checkpoints),
    ("agent.messages", agent::MESSAGES, agent::messages),
    ("agent.writes", agent::WRITES, agent::writes),
    ("agent.attempts", agent::ATTEMPTS, agent::attempts),
    ("agent.store", memory::STORE, memory::store),
    ("system.effects", memory::EFFECTS, memory::effects),
    ("system.branches", system::BRANCHES, system::branches),
    ("system.commits", system::COMMITS, system::commits),
    ("system.tags", system::TAGS, system::tags),
    ("system.merge_rules", branching::RULES, branching::rules),
    ("anabranch_diff", branching::DIFF, branching::diff),
];

type FunctionFn = fn(&Source, &[Value], &CommitInfo) -> Result<Value>;

const FUNCTIONS: &[(&str, FunctionFn)] = &[
    ("anabranch_fork", branching::fork),
    ("anabranch_merge", branching::merge),
    ("anabranch_discard", branching::discard),
];

pub(crate) struct Views(pub Arc<Merger>);

/// What a table or a function works on, for one statement.
#[derive(Clone)]
struct Source {
    store: Store,
    merger: Arc<Merger>,
    branch: Arc<BranchView>,
}

impl Views {
    fn source(&self, branch: BranchView) -> Source {
        Source { store: self.0.store.clone(), merger: self.0.clone(), branch: Arc::new(branch) }
    }
}

struct View(Source, Columns, ScanFn);

impl ExternalTable for View {
    fn columns(&self) -> Columns {
        self.1
    }

    fn scan(&self, given: &[Value]) -> Result<Scan> {
        self.2(&self.0, given)
    }
}

impl TableSource for Views {
    fn table(
        &self,
        name: &str,
        branch: &dyn Fn() -> Result<BranchView>,
    ) -> Result<Option<Arc<dyn ExternalTable>>> {
        let Some(&(_, columns, scan)) = TABLES.iter().find(|table| table.0 == name) else {
            if !name.starts_with("agent.") && !name.starts_with("system.") {
                return Ok(None);
            }
            let known: Vec<_> = TABLES.iter().map(|table| table.0).collect();
            return Err(Error::new(
                ErrorKind::Sql,
                format!("no such table: {name}; there are {}", known.join(", ")),
            ));
        };
        Ok(Some(Arc::new(View(self.source(branch()?), columns, scan))))
    }

    fn function(
        &self,
        name: &str,
        branch: &dyn Fn() -> Result<BranchView>,
        info: &CommitInfo,
    ) -> Result<Option<ExternalFunction>> {
        let Some(&(_, call)) = FUNCTIONS.iter().find(|function| function.0 == name) else {
            return Ok(None);
        };
        let (source, info) = (self.source(branch()?), info.clone());
        Ok(Some(Box::new(move |values| call(&source, values, &info))))
    }
}

/// A number may equal many texts ("17", "17.0"), so it narrows nothing.
fn narrowing_key(given: &[Value]) -> Option<&str> {
    if let [Value::Text(key)] = given { Some(key) } else { None }
}

fn cells(cell: impl Fn(&str) -> Result<Value> + 'static) -> Cells {
    Box::new(cell)
}

fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string())
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        text(time)
    }
}

fn unknown_column(name: &str) -> Error {
    Error::new(ErrorKind::Internal, format!("column {name} is declared but has no value"))
}
