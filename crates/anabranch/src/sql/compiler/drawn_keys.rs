//! Rewriting inserts so that a function gives their keys.
//!
//! SQLite only generates an id above the table's largest. One that was reserved from a source's
//! sequence is soon below that.

use anabranch_store::Result;
use rusqlite::Connection;

use crate::sql::catalog::introspection::{lower, pragma};
use crate::sql::ids::{DRAWN_KEY, IdTable};
use crate::sql::syntax::{Insert, rewrite_inserts};
use crate::sql::value::Value;

/// Names are in lower case.
#[derive(Clone)]
pub(super) struct DrawnKey {
    pub table: String,
    key: String,
    /// Those that an insert without a list gives values for.
    columns: Vec<String>,
}

impl DrawnKey {
    pub fn of(db: &Connection, table: &IdTable) -> Result<Self> {
        let name = |row: &rusqlite::Row<'_>| Ok(lower(row, 1)?.unwrap_or_default());
        let columns = pragma(db, "main.table_info", &table.name, name)?;
        Ok(Self { table: table.name.to_ascii_lowercase(), key: table.key.clone(), columns })
    }

    fn rewrite(&self, insert: &Insert<'_>) -> String {
        let columns = insert.columns.as_ref().unwrap_or(&self.columns);
        let call = format!("{DRAWN_KEY}({})", Value::from(&*self.table));
        insert.with_key(columns, (&self.key, false), |given| format!("ifnull({given}, {call})"))
    }
}

/// `sql` is a statement or a trigger.
pub(super) fn with_drawn_keys(sql: &str, keys: &[DrawnKey]) -> String {
    rewrite_inserts(sql, &mut |insert| {
        keys.iter().find(|it| it.table == insert.table).map(|it| it.rewrite(insert))
    })
}
