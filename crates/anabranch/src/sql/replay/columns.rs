//! Keeping a replayed statement to the columns that its tables had, where new ones would break it.

use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::Connection;

use super::Replay;
use crate::sql::catalog::introspection::{lower, pragma};
use crate::sql::compiler::{Plan, RecordedStatement};
use crate::sql::syntax::{quote_identifier, rewrite_inserts, with_common_tables};

fn columns(db: &Connection, listing: &str, table: &str) -> Result<Vec<String>> {
    pragma(db, listing, table, |row| Ok(lower(row, 1)?.unwrap_or_default()))
}

/// Those that an insert without a list gives values for.
pub(super) fn insertable_columns(db: &Connection, table: &str) -> Result<Vec<String>> {
    columns(db, "main.table_info", table)
}

/// Hides each table that it reads behind a common table of that name, with only the columns that it
/// read. Those are all that a `*` stood for.
fn narrowed(db: &Connection, statement: &RecordedStatement) -> Result<String> {
    let mut tables = Vec::new();
    for (table, read) in &statement.footprint.reads {
        let all = columns(db, "main.table_xinfo", table)?;
        let kept: Vec<_> =
            all.iter().filter(|it| read.contains(*it)).map(|it| quote_identifier(it)).collect();
        if (1..all.len()).contains(&kept.len()) {
            let (name, kept) = (quote_identifier(table), kept.join(", "));
            tables.push(format!("{name} AS NOT MATERIALIZED (SELECT {kept} FROM main.{name})"));
        }
    }
    Ok(with_common_tables(&statement.sql, &tables))
}

impl Replay<'_> {
    pub(super) fn plan_as_written(&mut self, statement: &RecordedStatement) -> Result<Arc<Plan>> {
        self.plan(&statement.sql).or_else(|_| {
            let narrowed = narrowed(self.connection(), statement)?;
            self.plan_with_lists(&narrowed).or_else(|_| self.plan_with_lists(&statement.sql))
        })
    }

    /// An insert without a list of columns keeps to those that its table had.
    fn plan_with_lists(&mut self, sql: &str) -> Result<Arc<Plan>> {
        let error = match self.plan(sql) {
            Err(error) => error,
            plan => return plan,
        };
        let count =
            error.message().split_once(" columns but ").and_then(|it| it.1.split_once(" values"));
        let Some(count) = count.and_then(|it| it.0.parse::<usize>().ok()) else {
            return Err(error);
        };
        let connection = self.connection();
        let listed = rewrite_inserts(sql, &mut |insert| {
            let columns = insertable_columns(connection, &insert.table).ok()?;
            Some(insert.with_columns(columns.get(..count)?))
        });
        self.plan(&listed)
    }
}
