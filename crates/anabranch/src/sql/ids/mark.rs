//! Carrying a table's place in its ids over to the table that replaces it.

use anabranch_store::Result;
use rusqlite::{Connection, OptionalExtension};

use super::table::set_last_rowid;
use crate::sql::syntax::TableDefinition;

/// A table's entry in `sqlite_sequence`, which is dropped with the table. The shared counter cannot
/// stand in for it: that knows nothing of ids that were skipped, nor of a temporary table's.
pub(crate) struct IdMark(pub i64);

impl IdMark {
    pub fn of(db: &Connection, table: &str) -> Result<Option<Self>> {
        let Some((schema, name)) = place(db, table)? else { return Ok(None) };
        let select =
            format!("SELECT CAST(seq AS INTEGER) FROM {schema}.sqlite_sequence WHERE name = ?");
        let mark: Option<Option<i64>> =
            db.query_row(&select, [name], |row| row.get(0)).optional()?;
        Ok(mark.flatten().map(Self))
    }

    /// Does nothing if the table no longer generates ids.
    pub fn restore(&self, db: &Connection, table: &str) -> Result<()> {
        let Some((schema, name)) = place(db, table)? else { return Ok(()) };
        let update = format!("UPDATE {schema}.sqlite_sequence SET seq = ?2 WHERE name = ?1");
        if db.execute(&update, (&name, self.0))? == 0 {
            let last_rowid = db.last_insert_rowid();
            let insert = format!("INSERT INTO {schema}.sqlite_sequence VALUES (?, ?)");
            db.execute(&insert, (&name, self.0))?;
            set_last_rowid(db, last_rowid);
        }
        Ok(())
    }
}

/// The table's schema and its exact name, if it generates ids.
fn place(db: &Connection, table: &str) -> Result<Option<(&'static str, String)>> {
    for schema in ["temp", "main"] {
        if db.table_exists(Some(schema), table)? {
            let select = format!(
                "SELECT name, sql FROM {schema}.sqlite_schema
                 WHERE type = 'table' AND name = ? COLLATE NOCASE"
            );
            let (name, sql): (String, String) =
                db.query_row(&select, [table], |row| row.try_into())?;
            let has_ids = TableDefinition::read(&sql)
                .is_some_and(|it| it.primary_key().is_some_and(|key| key.is_autoincrement));
            return Ok(has_ids.then_some((schema, name)));
        }
    }
    Ok(None)
}
