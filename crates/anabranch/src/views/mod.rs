//! The read-only `agent.*` and `system.*` tables.

mod agent;
mod system;

use std::sync::Arc;

use anabranch_store::{BranchView, Store, Timestamp};

use crate::agent::Agents;
use crate::sql::{Cells, ExternalTable, Scan, TableSource};
use crate::{Error, ErrorKind, Result, Value};

type Columns = &'static [(&'static str, &'static str)];
type ScanFn = fn(&Source, Option<&str>) -> Result<Scan>;

const TABLES: &[(&str, Columns, ScanFn)] = &[
    ("agent.threads", agent::THREADS, agent::threads),
    ("agent.checkpoints", agent::CHECKPOINTS, agent::checkpoints),
    ("agent.messages", agent::MESSAGES, agent::messages),
    ("agent.writes", agent::WRITES, agent::writes),
    ("system.branches", system::BRANCHES, system::branches),
    ("system.commits", system::COMMITS, system::commits),
    ("system.tags", system::TAGS, system::tags),
];

pub(crate) struct Views {
    pub store: Store,
    pub agents: Arc<Agents>,
}

/// What a table reads from, for one statement.
#[derive(Clone)]
struct Source {
    store: Store,
    agents: Arc<Agents>,
    branch: Arc<BranchView>,
}

struct View(Source, Columns, ScanFn);

impl ExternalTable for View {
    fn columns(&self) -> Columns {
        self.1
    }

    fn scan(&self, key: Option<&str>) -> Result<Scan> {
        self.2(&self.0, key)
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
        let source = Source {
            store: self.store.clone(),
            agents: self.agents.clone(),
            branch: Arc::new(branch()?),
        };
        Ok(Some(Arc::new(View(source, columns, scan))))
    }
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
