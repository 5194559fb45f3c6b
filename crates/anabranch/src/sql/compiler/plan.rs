//! What is known of a compiled statement. It is kept with the statement, and so is worked out once.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use anabranch_store::Result;
use rusqlite::{Connection, Statement};

use super::authorizer::{Action, Observations, TableAccess};
use super::copied_table::CopiedTable;
use super::footprint::Footprint;
use super::joins::possibly_joined_columns;
use super::recorded::RecordedStatement;
use super::rounding::Rounding;
use super::table_facts::TableFacts;
use crate::sql::ids::IdTable;
use crate::sql::syntax::{Command, StatementKind, StatementText, lists_several_rows, mentions};

/// A longer statement is data spelled out, and will not come again.
const MAX_CACHED_SQL_BYTES: usize = 16 << 10;
/// Enough to name each column of the widest table twice.
const MAX_COPY_SQL_BYTES: usize = 256 << 10;
/// Pragmas whose value belongs to a transaction.
const TRANSACTIONAL_PRAGMAS: &[&str] = &["application_id", "defer_foreign_keys", "user_version"];

pub(crate) struct Plan {
    pub sql: StatementText,
    pub kind: StatementKind,
    pub accesses: Vec<TableAccess>,
    pub footprint: Arc<Footprint>,
    /// The fingerprint of the rights that were last found to be enough.
    pub permitted_to: AtomicU64,
    /// The fingerprint of the rights that it last ran with, of those that hide columns, and what
    /// runs in its place for them.
    pub hinted: Mutex<(u64, Option<Arc<HintedStatement>>)>,
    /// What runs in its place, if it writes `numeric` or `decimal` columns, or has `drawn_keys`.
    pub rounding: Option<Rounding>,
    pub writes: bool,
    /// Writes to the branch, as opposed to temporary tables only.
    pub writes_branch: bool,
    /// Whether it starts a transaction, where those start by themselves.
    pub begins: bool,
    pub returns_rows: bool,
    pub parameter_count: usize,
    /// Leaves a setting or a temporary object on the connection.
    pub leaves_session_state: bool,
    /// Asks for the rowid or the count of a write that an earlier statement made.
    pub needs_earlier_write: bool,
    /// Changes the options of a search index, which SQLite caches along with the schema.
    pub configures_search: bool,
    /// Calls a function that forks, merges or discards.
    pub calls_branch_function: bool,
    pub sets_foreign_keys: Option<bool>,
    /// The savepoint that it names, in lower case.
    pub savepoint: Option<String>,
    /// The table of an `ALTER TABLE`, in lower case.
    pub altered: Option<String>,
    /// The table of a `DROP TABLE`, in lower case.
    pub dropped: Option<String>,
    /// Whether foreign keys are on, and refer to that table. The statement runs with them off, or
    /// SQLite would first delete its rows, and others' with them.
    pub drops_parent: bool,
    pub copied: Option<CopiedTable>,
    /// The tables for which it may generate ids.
    pub id_tables: Vec<IdTable>,
    /// Those whose ids come from a source's sequence instead.
    pub drawn_keys: Vec<IdTable>,
    pub is_cacheable: bool,
    /// Whether it needs nothing but the branch: no temporary or system table, and no user's function.
    pub is_repeatable: bool,
    pub(super) recorded: OnceLock<Arc<RecordedStatement>>,
    pub(super) only_adds_rows: OnceLock<bool>,
}

/// A statement with hints that keep SQLite from some indexes.
pub(crate) struct HintedStatement {
    pub sql: String,
    /// Those of the statement as it was written. SQLite names an expression by its text.
    pub columns: Vec<String>,
}

/// The external tables and functions that are registered for the present statement.
#[derive(Default)]
pub(super) struct Externals {
    /// Each by the name that SQLite knows, and by its full name.
    pub tables: Vec<(String, String)>,
    pub functions: Vec<String>,
}

impl Externals {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.functions.is_empty()
    }
}

impl Plan {
    pub(super) fn new(
        (db, tables): (&Connection, &TableFacts),
        (sql, kind): (&str, StatementKind),
        statement: &Statement<'_>,
        observed: Observations,
        externals: &Externals,
    ) -> Result<Self> {
        // Other statements run pragmas too, as their virtual tables connect.
        let pragma = observed.pragma.as_ref().filter(|_| kind == StatementKind::Pragma);
        let is_pragma = |name| pragma.is_some_and(|it| it.name == name);
        // `PRAGMA optimize` reports itself read-only, then runs `ANALYZE`.
        let writes =
            (!statement.readonly() && statement.is_explain() == 0) || is_pragma("optimize");
        let writes_branch =
            writes && !is_pragma("journal_mode") && (observed.writes_main || !observed.writes_temp);
        let begins = match kind {
            StatementKind::Pragma => {
                pragma.is_some_and(|it| it.value.is_some() && it.is_any(TRANSACTIONAL_PRAGMAS))
            }
            StatementKind::Savepoint => true,
            StatementKind::Begin => false,
            _ => writes,
        };
        let (mut id_tables, mut configures_search) = (Vec::new(), false);
        for table in &observed.inserts {
            if writes_branch
                && !table.starts_with("sqlite_")
                && observed.dropped.as_ref() != Some(table)
            {
                let (facts, loses_rows) =
                    (tables.insertion(db, table)?, observed.deletes.contains(table));
                id_tables.extend(facts.ids.as_ref().map(|it| it.losing_rows(loses_rows)));
                id_tables.extend(facts.shadow_ids.as_ref().map(|it| it.losing_rows(true)));
                // FTS5 takes an option as `INSERT INTO t (t, rank) VALUES (name, value)`.
                configures_search |= facts.has_options && mentions(sql, &["rank"]);
            }
        }
        // A later row of an insert, or its `RETURNING`, can mean the insert itself.
        let needs_earlier_write = observed.asks_for_last_write
            && !(kind == StatementKind::Insert
                && (statement.column_count() > 0 || lists_several_rows(sql)));
        let may_copy = kind == StatementKind::Insert
            && writes_branch
            && statement.parameter_count() == 0
            && sql.len() <= MAX_COPY_SQL_BYTES
            && observed.accesses.iter().any(|it| it.action == Action::Read && !it.is_nested)
            && mentions(sql, &["select"]);
        let copied = may_copy.then(|| CopiedTable::of(db, sql)).transpose()?.flatten();
        let sql = StatementText::new(sql.to_owned());
        // Altering or dropping any table has SQLite go through the temporary schema too.
        let is_upkeep = |it: &TableAccess| {
            kind == StatementKind::Define
                && it.table.starts_with("sqlite_")
                && it.action != Action::Insert
        };
        Ok(Self {
            footprint: Arc::new(footprint(db, &sql, &observed.accesses, externals)?),
            is_cacheable: externals.is_empty()
                && !matches!(kind, StatementKind::Define | StatementKind::Pragma)
                && sql.as_str().len() <= MAX_CACHED_SQL_BYTES,
            is_repeatable: externals.is_empty()
                && !observed.calls_own_function
                && !observed.accesses.iter().any(|it| it.is_temporary && !is_upkeep(it)),
            recorded: OnceLock::new(),
            only_adds_rows: OnceLock::new(),
            sql,
            kind,
            accesses: observed.accesses,
            permitted_to: AtomicU64::new(0),
            hinted: Mutex::default(),
            rounding: None,
            writes,
            writes_branch,
            begins,
            returns_rows: statement.column_count() > 0,
            parameter_count: statement.parameter_count(),
            leaves_session_state: observed.leaves_session_state,
            needs_earlier_write,
            configures_search,
            calls_branch_function: !externals.functions.is_empty(),
            sets_foreign_keys: observed.pragma.and_then(|pragma| pragma.sets_foreign_keys()),
            savepoint: observed.savepoint,
            altered: observed.altered,
            dropped: observed.dropped.map(|table| table.to_ascii_lowercase()),
            drops_parent: false,
            copied,
            id_tables,
            drawn_keys: Vec::new(),
        })
    }

    pub fn has_effect(&self) -> bool {
        self.writes
            || self.calls_branch_function
            || self.leaves_session_state
            || self.kind.controls_transaction()
    }

    /// Parses the statement. `Other` if the parser cannot.
    pub fn command(&self) -> &Command {
        self.sql.summary().map_or(&Command::Other, |summary| &summary.command)
    }

    /// Whether the rows that it adds depend on no other rows, but for their keys.
    pub fn only_adds_rows(&self) -> bool {
        *self.only_adds_rows.get_or_init(|| {
            self.kind == StatementKind::Insert
                && self.footprint.writes.len() == 1
                && self.accesses.iter().all(|it| !it.is_nested)
                && !mentions(self.sql.as_str(), &["select", "conflict", "replace", "ignore", "in"])
        })
    }
}

fn footprint(
    db: &Connection,
    sql: &StatementText,
    accesses: &[TableAccess],
    externals: &Externals,
) -> Result<Footprint> {
    let joined = possibly_joined_columns(db, sql)?;
    let mut footprint = match joined.is_empty() {
        true => Footprint::of(db, accesses)?,
        false => Footprint::of(db, &[accesses, &joined].concat())?,
    };
    for (name, full_name) in &externals.tables {
        let columns = footprint.reads.remove(name).unwrap_or_default();
        footprint.reads.insert(full_name.clone(), columns);
    }
    Ok(footprint)
}
