//! The columns that `USING` and `NATURAL` compare. SQLite does not tell its authorizer of those.

use std::collections::BTreeSet;

use anabranch_store::Result;
use rusqlite::Connection;

use super::authorizer::TableAccess;
use crate::sql::catalog::introspection::column_names;
use crate::sql::syntax::{StatementText, Summary, mentions, tokens};

pub(crate) fn joined_columns(db: &Connection, summary: &Summary) -> Result<Vec<TableAccess>> {
    let mut reads = Vec::new();
    for join in &summary.implicit_joins {
        for table in join.tables.iter().filter(|table| table.may_be_in("main")) {
            reads.extend(columns_of(db, &table.name, |column| join.compares(column))?);
        }
    }
    Ok(reads)
}

/// The same for any statement that SQLite accepts. If it has no tree, each table that it names
/// counts with all its columns.
pub(super) fn possibly_joined_columns(
    db: &Connection,
    sql: &StatementText,
) -> Result<Vec<TableAccess>> {
    if !mentions(sql.as_str(), &["using", "natural"]) {
        return Ok(Vec::new());
    }
    if let Ok(summary) = sql.summary() {
        return joined_columns(db, summary);
    }
    let names: BTreeSet<_> =
        tokens(sql.as_str()).map(|it| it.name().to_ascii_lowercase()).collect();
    let each = names.iter().map(|name| columns_of(db, name, |_| true));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

fn columns_of(
    db: &Connection,
    table: &str,
    is_compared: impl Fn(&str) -> bool,
) -> Result<Vec<TableAccess>> {
    // What a view's columns read is reported as it is expanded.
    if !db.table_exists(Some("main"), table)? {
        return Ok(Vec::new());
    }
    let compared = column_names(db, table)?.into_iter().filter(|column| is_compared(column));
    Ok(compared.map(|column| TableAccess::read(table, &column)).collect())
}
