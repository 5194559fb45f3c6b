//! Asking SQLite about its schema, on a connection that runs users' SQL.
//!
//! Rights depend on the answers, so these queries call no function and no `pragma_*` table: a user
//! can replace both on their own connection.

use std::collections::BTreeMap;

use anabranch_store::Result;
use rusqlite::{Connection, Row};

use crate::sql::syntax::quote_identifier;

/// In lower case, as SQLite compares them, each with its place in the schema, which a rename keeps.
pub(crate) type TableNames = BTreeMap<String, i64>;

pub(crate) fn table_names(db: &Connection) -> Result<TableNames> {
    let mut select =
        db.prepare_cached("SELECT name, rowid FROM main.sqlite_schema WHERE type = 'table'")?;
    let entry = |row: &Row<'_>| Ok((lower(row, 0)?.unwrap_or_default(), row.get(1)?));
    Ok(select.query_map([], entry)?.collect::<Result<_, _>>()?)
}

/// In lower case, with the generated and hidden ones.
pub(crate) fn column_names(db: &Connection, table: &str) -> Result<Vec<String>> {
    pragma(db, "main.table_xinfo", table, |row| Ok(lower(row, 1)?.unwrap_or_default()))
}

/// The rows of `PRAGMA name(argument)`.
pub(crate) fn pragma<T>(
    db: &Connection,
    name: &str,
    argument: &str,
    read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    let mut statement = db.prepare(&format!("PRAGMA {name}({})", quote_identifier(argument)))?;
    Ok(statement.query_map([], read)?.collect::<Result<_, _>>()?)
}

/// A column that holds a name or NULL.
pub(crate) fn lower(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<String>> {
    Ok(row.get::<_, Option<String>>(column)?.map(|name| name.to_ascii_lowercase()))
}

/// The tables that have a foreign key to `parent`. All names are in lower case.
pub(crate) fn children_of(db: &Connection, parent: &str) -> Result<Vec<String>> {
    let mut children = Vec::new();
    for table in table_names(db)?.into_keys() {
        let parents = pragma(db, "main.foreign_key_list", &table, |row| lower(row, 2))?;
        children.extend(parents.iter().flatten().any(|it| it == parent).then_some(table));
    }
    Ok(children)
}
