//! Upgrading the outer file.
//!
//! A process of the old release never looks at the version again, but names the tables `packs` and
//! `records` in each statement. So the tables get new names, which rewrites none of their rows.

use rusqlite::Connection;

use super::NOTICE;
use crate::Result;
use crate::gc::LEASE_PREFIX;

/// It is one transaction.
pub(crate) fn upgrade(outer: &Connection) -> Result<()> {
    // Only a trigger may raise an error of its own, so a view shows the notice as a bad JSON path.
    let failing = format!("(SELECT json_extract('{{}}', '{NOTICE}') AS it)");
    // Without their leases, no collection waits for the old processes to answer.
    Ok(outer.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         ALTER TABLE packs RENAME TO packs_v2;
         ALTER TABLE records RENAME TO records_v2;
         CREATE VIEW packs (first, directory, data) AS SELECT it, it, it FROM {failing};
         CREATE VIEW records (name, data) AS SELECT it, it FROM {failing};
         DELETE FROM records_v2 WHERE name GLOB '{LEASE_PREFIX}*';
         PRAGMA user_version = 2;
         COMMIT;"
    ))?)
}
