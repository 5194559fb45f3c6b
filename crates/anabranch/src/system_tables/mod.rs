//! What SQL can reach beyond a branch's own tables: the read-only `agent.*` and `system.*`, and
//! the `anabranch_*` functions.

mod agent;
mod branching;
mod effects;
mod governance;
mod memory;
mod syncs;
mod system;

use std::sync::Arc;

use anabranch_store::{BranchView, CommitInfo, Error, ErrorKind, Result};

pub(crate) use self::governance::audit_cells;
pub(crate) use self::memory::item_cells;
use crate::context::Context;
use crate::rights::{
    self, AUDIT, Caller, EFFECTS, Object, Privilege, Rights, STORE, THREAD_TABLES, THREADS, Within,
};
use crate::sql::script::Watcher;
use crate::sql::{
    Cells, ExternalFunction, ExternalTable, Narrowing, Ordering, Scan, TableSource, Value,
};

type Columns = &'static [(&'static str, &'static str)];
type ScanFn = fn(&Source, &[Value]) -> Result<Scan>;

const LINEAGE: &str = "system.lineage";

const TABLES: &[(&str, Columns, ScanFn)] = &[
    (THREADS, agent::THREADS, agent::threads),
    ("agent.checkpoints", agent::CHECKPOINTS, agent::checkpoints),
    ("agent.messages", agent::MESSAGES, agent::messages),
    ("agent.writes", agent::WRITES, agent::writes),
    ("agent.attempts", agent::ATTEMPTS, agent::attempts),
    (STORE, memory::STORE, memory::store),
    (EFFECTS, effects::EFFECTS, effects::effects),
    ("system.deferred", effects::DEFERRED, effects::deferred),
    ("system.branches", system::BRANCHES, system::branches),
    ("system.discarded", system::DISCARDED, system::discarded),
    ("system.commits", system::COMMITS, system::commits),
    ("system.tags", system::TAGS, system::tags),
    ("system.merge_rules", branching::RULES, branching::rules),
    (AUDIT, governance::AUDIT, governance::audit),
    (LINEAGE, governance::LINEAGE, governance::lineage),
    ("system.roles", governance::ROLES, governance::roles),
    ("system.grants", governance::GRANTS, governance::grants),
    ("system.holds", governance::HOLDS, governance::holds),
    ("system.cursors", syncs::CURSORS, syncs::cursors),
    ("system.syncs", syncs::SYNCS, syncs::syncs),
    ("anabranch_diff", branching::DIFF, branching::diff),
];

type FunctionFn = fn(&Source, &[Value], &CommitInfo) -> Result<Value>;

const FUNCTIONS: &[(&str, FunctionFn)] = &[
    ("anabranch_fork", branching::fork),
    ("anabranch_merge", branching::merge),
    ("anabranch_refresh", branching::refresh),
    ("anabranch_discard", branching::discard),
    ("anabranch_restore", branching::restore),
];

pub(crate) struct SystemTables(pub Arc<Context>);

/// What a table or a function works on, for one statement.
#[derive(Clone)]
struct Source {
    /// The table's or the function's.
    name: &'static str,
    context: Arc<Context>,
    branch: Arc<BranchView>,
    rights: Rights,
    /// Whoever calls the function.
    watcher: Option<Watcher>,
    narrowing: Narrowing,
    histories: Arc<agent::Histories>,
}

impl SystemTables {
    fn source(&self, name: &'static str, caller: &Caller, branch: BranchView) -> Result<Source> {
        let rights = if name == EFFECTS { caller.on_database()? } else { caller.on(&branch)? };
        let context = Arc::new(Context { caller: caller.clone(), ..Context::clone(&self.0) });
        let (watcher, narrowing, histories) = Default::default();
        Ok(Source {
            name,
            context,
            branch: Arc::new(branch),
            rights,
            watcher,
            narrowing,
            histories,
        })
    }
}

impl Source {
    /// The other tables need none: they show only what concerns things that the caller may read.
    fn needs_grant(&self) -> bool {
        !self.rights.is_full()
            && (THREAD_TABLES.contains(&self.name) || [STORE, AUDIT].contains(&self.name))
    }

    /// A row's own columns can differ with its thread or namespace.
    fn guarded(&self, within: Within<'_>, columns: Columns, row: Cells) -> Option<Cells> {
        if !self.needs_grant() {
            return Some(row);
        }
        let (name, rights) = (self.name, self.rights.clone());
        let may_read = |column| rights.allows(Privilege::Read, Object::Table(name, column, within));
        let shown: Vec<_> =
            columns.iter().map(|it| it.0).filter(|it| may_read(rights::Columns::One(it))).collect();
        shown.contains(&columns[0].0).then(|| {
            cells(move |column| {
                (!shown.contains(&column))
                    .then(|| rights.require(Privilege::Read, Object::column(name, column)))
                    .transpose()?;
                row(column)
            })
        })
    }
}

struct View(Source, Columns, ScanFn);

impl ExternalTable for View {
    fn columns(&self) -> Columns {
        self.1
    }

    fn key_columns(&self) -> usize {
        if self.0.name == LINEAGE { 2 } else { 1 }
    }

    fn ordering(&self) -> Option<Ordering> {
        let status = || self.1.iter().position(|column| column.0 == "status");
        match self.0.name {
            AUDIT => Some(Ordering { is_reversible: true, indexed: None }),
            THREADS => Some(Ordering { is_reversible: false, indexed: status() }),
            _ => None,
        }
    }

    fn scan(&self, given: &[Value], narrowing: Narrowing) -> Result<Scan> {
        self.2(&Source { narrowing, ..self.0.clone() }, given)
    }
}

impl TableSource for SystemTables {
    fn table(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
    ) -> Result<Option<Arc<dyn ExternalTable>>> {
        let Some(&(name, columns, scan)) = TABLES.iter().find(|table| table.0 == name) else {
            if !name.starts_with("agent.") && !name.starts_with("system.") {
                return Ok(None);
            }
            let known: Vec<_> = TABLES.iter().map(|table| table.0).collect();
            return Err(Error::new(
                ErrorKind::Sql,
                format!("no such table: {name}; there are {}", known.join(", ")),
            ));
        };
        let source = self.source(name, caller, branch()?)?;
        if source.needs_grant() {
            let key = Object::Table(name, rights::Columns::One(columns[0].0), Within::AnyRows);
            source
                .rights
                .require(Privilege::Read, if name == AUDIT { Object::table(name) } else { key })?;
        }
        Ok(Some(Arc::new(View(source, columns, scan))))
    }

    fn function(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
        info: &CommitInfo,
        watcher: Option<&Watcher>,
    ) -> Result<Option<ExternalFunction>> {
        let Some(&(name, call)) = FUNCTIONS.iter().find(|function| function.0 == name) else {
            return Ok(None);
        };
        let source = Source { watcher: watcher.cloned(), ..self.source(name, caller, branch()?)? };
        let info = info.clone();
        Ok(Some(Box::new(move |values| call(&source, values, &info))))
    }
}

/// Those whose values are stored.
pub(crate) fn columns_of(table: &str) -> Columns {
    let all: Columns = TABLES.iter().find(|it| it.0 == table).map_or(&[], |it| it.1);
    if table == THREADS { &all[..all.len() - 1] } else { all }
}

/// One thread's rows in one of the agent's tables, as the context's caller would see them.
pub(crate) fn rows_of_thread(
    context: &Arc<Context>,
    branch: &BranchView,
    table: &str,
    thread: &str,
) -> Result<Scan> {
    let &(name, _, scan) = TABLES.iter().find(|it| it.0 == table).expect("it is one of ours");
    scan(
        &SystemTables(context.clone()).source(name, &context.caller, branch.clone())?,
        &[text(thread)],
    )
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

fn unknown_column(name: &str) -> Error {
    Error::new(ErrorKind::Internal, format!("column {name} is declared but has no value"))
}

#[cfg(test)]
mod tests {
    /// Or a client would take a call of it for a query, and might run it twice.
    #[test]
    fn each_function_is_known_to_have_an_effect() {
        for (name, _) in super::FUNCTIONS {
            assert!(!crate::sql::is_query(&format!("select {name}()")), "{name}");
        }
    }
}
