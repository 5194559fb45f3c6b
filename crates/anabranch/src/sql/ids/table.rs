//! Steering the ids of one table, through SQLite's `AUTOINCREMENT`.

use anabranch_store::{RangeSet, Result};
use rusqlite::{Connection, OptionalExtension};

use crate::sql::syntax::{TableDefinition, mentions, quote_identifier};

/// `sql` with the keyword added, if it creates a table with a primary key that lacks it.
/// Whether that key is an integer rowid is left to SQLite, which refuses the result otherwise.
pub(crate) fn with_autoincrement(sql: &str) -> Option<String> {
    let table = TableDefinition::read(sql)?;
    let key = table.primary_key().filter(|key| !key.is_autoincrement && !key.columns.is_empty())?;
    let (before, after) = sql.split_at(key.autoincrement_at);
    Some(format!("{before} AUTOINCREMENT{after}"))
}

/// A table with an `AUTOINCREMENT` key.
#[derive(Clone)]
pub(crate) struct IdTable {
    pub name: String,
    pub key: String,
    /// Whether the statement may also delete from it.
    pub(super) loses_rows: bool,
    select_marks: String,
    select_above: String,
}

impl IdTable {
    pub fn of(db: &Connection, name: &str) -> Result<Option<Self>> {
        let mut select =
            db.prepare_cached("SELECT name FROM pragma_table_info(?, 'main') WHERE pk = 1")?;
        let Some(key) = select.query_row([name], |row| row.get::<_, String>(0)).optional()? else {
            return Ok(None);
        };
        // Views and some virtual tables have no metadata, and no generated ids either.
        if !db.column_metadata(Some("main"), name, key.as_str()).is_ok_and(|column| column.4) {
            return Ok(None);
        }
        let (table, column) = (quote_identifier(name), key.to_ascii_lowercase());
        let key = quote_identifier(&key);
        Ok(Some(Self {
            name: name.to_owned(),
            key: column,
            loses_rows: false,
            select_marks: format!(
                "SELECT ifnull((SELECT max({key}) FROM main.{table}), 0),
                    ifnull((SELECT CAST(seq AS INTEGER) FROM main.sqlite_sequence WHERE name = ?), 0)"
            ),
            select_above: format!("SELECT {key} FROM main.{table} WHERE {key} > ? ORDER BY {key}"),
        }))
    }

    pub fn losing_rows(&self, loses_rows: bool) -> Self {
        Self { loses_rows, ..self.clone() }
    }

    /// The largest id and the sequence. SQLite generates the next id one above both.
    pub(super) fn marks(&self, db: &Connection) -> Result<(i64, i64)> {
        let mut select = db.prepare_cached(&self.select_marks)?;
        Ok(select.query_row([&self.name], |row| Ok((row.get(0)?, row.get(1)?)))?)
    }

    pub fn set_sequence(&self, db: &Connection, floor: i64) -> Result<()> {
        let update = "UPDATE main.sqlite_sequence SET seq = ?2 WHERE name = ?1";
        if db.prepare_cached(update)?.execute((&self.name, floor))? == 0 {
            let last_rowid = db.last_insert_rowid();
            db.prepare_cached("INSERT INTO main.sqlite_sequence VALUES (?, ?)")?
                .execute((&self.name, floor))?;
            set_last_rowid(db, last_rowid);
        }
        Ok(())
    }

    pub fn first_id_above(&self, db: &Connection, floor: i64) -> Result<Option<i64>> {
        Ok(db
            .prepare_cached(&self.select_above)?
            .query_row([floor], |row| row.get(0))
            .optional()?)
    }

    pub(super) fn has_row(&self, db: &Connection, id: i64) -> Result<bool> {
        Ok(self.first_id_above(db, id.saturating_sub(1))? == Some(id))
    }

    pub(super) fn ids_above(&self, db: &Connection, floor: i64) -> Result<RangeSet> {
        let mut ids = RangeSet::default();
        for id in db.prepare_cached(&self.select_above)?.query_map([floor], |row| row.get(0))? {
            let id = id?;
            ids.insert(id..=id);
        }
        Ok(ids)
    }
}

/// Moving a sequence is a write, which `changes()` in `sql` must not tell of. SQLite has no call that
/// sets the count, so this writes one row back unchanged that many times.
pub(crate) fn restore_changes(db: &Connection, sql: &str, count: u64) -> Result<()> {
    if db.changes() != count && mentions(sql, &["changes"]) {
        let last_rowid = db.last_insert_rowid();
        let rewrite = "REPLACE INTO main.sqlite_sequence (rowid, name, seq)
            WITH RECURSIVE times(n) AS (SELECT 1 WHERE ?1 > 0 UNION ALL SELECT n + 1 FROM times WHERE n < ?1)
            SELECT one.* FROM (SELECT rowid, name, seq FROM main.sqlite_sequence LIMIT 1) AS one, times";
        db.prepare_cached(rewrite)?.execute([count as i64])?;
        set_last_rowid(db, last_rowid);
    }
    Ok(())
}

#[allow(unsafe_code)]
pub(crate) fn set_last_rowid(db: &Connection, rowid: i64) {
    // SAFETY: the handle is open, and this only sets a field of it.
    unsafe { rusqlite::ffi::sqlite3_set_last_insert_rowid(db.handle(), rowid) }
}
