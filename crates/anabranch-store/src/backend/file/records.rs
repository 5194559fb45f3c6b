//! Records in the outer file.

use rusqlite::{Connection, OptionalExtension};

use crate::Result;

pub(super) fn read(outer: &Connection, name: &str) -> Result<Option<Vec<u8>>> {
    let mut select = outer.prepare_cached("SELECT data FROM records_v2 WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

/// `None` deletes it.
pub(super) fn write(outer: &Connection, name: &str, data: Option<&[u8]>) -> Result<()> {
    let upsert = "INSERT INTO records_v2 VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2";
    match data {
        Some(data) => outer.prepare_cached(upsert)?.execute((name, data))?,
        None => outer.prepare_cached("DELETE FROM records_v2 WHERE name = ?")?.execute([name])?,
    };
    Ok(())
}

/// In order of name.
pub(super) fn list(outer: &Connection, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
    // No UTF-8 text holds the byte 0xff.
    let mut select = outer.prepare_cached(
        "SELECT name, data FROM records_v2 WHERE name >= ?1 AND name < ?1 || x'ff' ORDER BY name",
    )?;
    let rows = select.query_map([prefix], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}
