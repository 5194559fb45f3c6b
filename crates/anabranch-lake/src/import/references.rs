//! The foreign keys of a table that a file is added to.

use anabranch::{Connection, ErrorKind, Result};

use crate::columns::plain;

/// Inside a transaction, lets a row come before the one of its own table that it refers to.
pub(super) fn allow_any_order(connection: &mut Connection, table: &str) -> Result<()> {
    let to_itself =
        r#"SELECT 1 FROM pragma_foreign_key_list(?1, 'main') WHERE "table" = ?1 COLLATE NOCASE"#;
    if !connection.execute(to_itself, [table])?.rows.is_empty() {
        connection.execute("PRAGMA defer_foreign_keys = ON", ())?;
    }
    Ok(())
}

/// If a deferred key refuses it, the error names a row.
pub(super) fn commit(connection: &mut Connection, table: &str) -> Result<()> {
    let Err(error) = connection.commit() else { return Ok(()) };
    let check = "SELECT rowid, parent FROM pragma_foreign_key_check(?, 'main') ORDER BY 1 DESC";
    let is_open = error.kind() == ErrorKind::Constraint && connection.in_transaction();
    let orphans = is_open.then(|| connection.execute(check, [table]).ok()).flatten();
    Err(match orphans.as_ref().and_then(|it| it.rows.first()).map(Vec::as_slice) {
        Some([id, parent]) => error
            .context(format_args!("the row with rowid {id} refers to none of {:?}", plain(parent))),
        _ => error,
    })
}
