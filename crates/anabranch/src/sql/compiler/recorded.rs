//! A compiled statement, as a script keeps it.

use std::sync::Arc;

use anabranch_store::Result;
use serde::{Deserialize, Serialize};

use super::authorizer::Action;
use super::footprint::Footprint;
use super::plan::Plan;
use super::user_connection::UserConnection;
use crate::sql::external::Extension;
use crate::sql::syntax::{StatementKind, Summary, is_create_view, is_ordered, mentions};

/// All names of tables and columns are in lower case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RecordedStatement {
    pub sql: String,
    /// On the user's tables.
    pub footprint: Footprint,
    /// The tables and columns that it sets, through triggers too.
    pub updated: Vec<(String, String)>,
    /// Those of its result.
    pub columns: Vec<String>,
    pub is_ordered: bool,
    /// Whether it changes the schema, and takes no rows from a query.
    pub is_definition: bool,
    /// Whether a trigger, a view or a common table expression touches a table.
    pub has_nested_accesses: bool,
    /// Whether it writes, and a foreign key may be checked only when that is committed.
    pub may_defer_keys: bool,
    /// Whether it, or a table that it writes, says what to do about a row that breaks a constraint.
    pub has_conflict_clause: bool,
    /// See [`UserConnection::switches`].
    pub switches: Vec<String>,
    /// The version of the dialect that it was translated from.
    pub dialect: Option<u64>,
}

impl RecordedStatement {
    pub const COMMIT: &str = "COMMIT";
    /// The switch that SQLite turns off at the end of each transaction.
    pub const DEFERRING: &str = "defer_foreign_keys";

    pub fn is_commit(&self) -> bool {
        self.sql == Self::COMMIT
    }

    pub fn is_deferring(&self) -> bool {
        self.switches.iter().any(|it| it == Self::DEFERRING)
    }

    pub fn writes(&self) -> bool {
        !self.footprint.writes.is_empty()
    }

    /// Whether it only adds the rows that it spells out. A merge checks their keys by itself.
    pub fn is_plain_insert(&self) -> bool {
        let is_alone = |summary: Summary| summary.tables.len() == 1;
        self.footprint.writes.len() == 1
            && self.columns.is_empty()
            && !self.has_nested_accesses
            && StatementKind::of(&self.sql) == StatementKind::Insert
            && !self.has_conflict_clause
            && !mentions(&self.sql, &["select"])
            && (!mentions(&self.sql, &["in"]) || Summary::of(&self.sql).is_ok_and(is_alone))
    }

    /// What it is judged by if it is not replayed: the `reads` are all that its outcome may depend on.
    pub fn summary(&self, has_failed: bool) -> Footprint {
        let mut summary = self.footprint.clone();
        if !has_failed && (self.is_definition || self.is_commit() || self.is_plain_insert()) {
            summary.reads.clear();
            return summary;
        }
        // A constraint can look at any column.
        let meets_constraints = has_failed || self.has_conflict_clause;
        for table in &self.footprint.writes {
            summary.read(table).extend(meets_constraints.then(|| Footprint::ALL.to_owned()));
        }
        for (table, column) in &self.updated {
            summary.read(table).insert(column.clone());
        }
        summary
    }

    /// Whether it sets the column to an expression of its own value.
    pub fn computes(&self, column: &str) -> bool {
        Summary::of(&self.sql).is_ok_and(|summary| summary.self_computed.contains(column))
    }
}

impl Plan {
    pub fn recorded(
        &self,
        connection: &UserConnection,
        dialect: Option<&Extension>,
    ) -> Result<&Arc<RecordedStatement>> {
        if let Some(known) = self.recorded.get() {
            return Ok(known);
        }
        let (sql, mut footprint) = (self.sql.as_str(), Footprint::clone(&self.footprint));
        let externals = connection.external_table_names();
        footprint
            .reads
            .retain(|name, _| !externals.contains(&name.rsplit('.').next().unwrap_or(name)));
        let updates = self.accesses.iter().filter(|it| it.action == Action::Update);
        let updated = updates.filter(|it| footprint.writes.contains(&it.table));
        let (mut may_defer_keys, mut has_conflict_clause) =
            (false, mentions(sql, &["conflict", "replace", "ignore"]));
        for table in footprint.tables().filter(|_| !footprint.writes.is_empty()) {
            let clauses = connection.tables.clauses(connection, table)?;
            may_defer_keys |= clauses.deferred;
            has_conflict_clause |= clauses.conflict && footprint.writes.contains(table);
        }
        let recorded = RecordedStatement {
            may_defer_keys,
            has_conflict_clause,
            sql: sql.to_owned(),
            updated: updated.map(|it| (it.table.clone(), it.column.clone())).collect(),
            footprint,
            columns: connection.prepare_cached(sql)?.column_names().map(str::to_owned).collect(),
            is_ordered: self.kind == StatementKind::Query && is_ordered(sql),
            is_definition: self.kind == StatementKind::Define
                && !(self.accesses.iter().any(|it| it.action == Action::Create)
                    && mentions(sql, &["select"])
                    && !is_create_view(sql)),
            has_nested_accesses: self.accesses.iter().any(|it| it.is_nested),
            switches: connection.switches(),
            dialect: dialect.map(|it| it.version),
        };
        Ok(self.recorded.get_or_init(|| Arc::new(recorded)))
    }
}
