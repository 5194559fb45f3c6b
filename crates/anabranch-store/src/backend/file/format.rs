//! Recognising an Anabranch file, and laying out a new one.

use super::handle::FileHandle;
use crate::{Error, ErrorKind, FORMAT_VERSION, Result, migration, newer_format};

pub(super) const PAGE_BYTES: u64 = 4096;

pub const APPLICATION_ID: [u8; 4] = *b"AnaB";
const APPLICATION_ID_OFFSET: usize = 68;
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// Refuses what is not ours without changing it, initialises an empty file, and upgrades an old one.
pub(super) fn prepare(file: &FileHandle, create: bool) -> Result<()> {
    let path = file.path.display();
    let refuse = |why: String| Err(Error::new(ErrorKind::Format, format!("{path} {why}")));
    // Read directly: opening someone else's database could recover or checkpoint it.
    let header = file.read_start(APPLICATION_ID_OFFSET + APPLICATION_ID.len())?;
    if header.is_empty() && !create {
        return refuse("is empty, not an Anabranch database".into());
    }
    if !header.is_empty() && !header.starts_with(SQLITE_MAGIC) {
        return refuse("is not an Anabranch database".into());
    }
    if !header.is_empty() && header.get(APPLICATION_ID_OFFSET..) != Some(&APPLICATION_ID) {
        return refuse(format!(
            "is a plain SQLite database, not an Anabranch one; copy it into a new database with \
             `anabranch import NEW.db {path}`. If it holds the checkpoints of SqliteSaver, use \
             AnabranchSaver.import_from instead"
        ));
    }
    file.with_connection(|outer| {
        let version: u32 = outer.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > FORMAT_VERSION {
            return Err(newer_format(&path, version));
        }
        outer.set_durable(true)?;
        if version == 0 {
            // The first write must carry the application id, or a crash would leave a file that
            // looks foreign. Setting `auto_vacuum` writes too, so it comes second, by `VACUUM`.
            outer.execute_batch(&format!(
                "PRAGMA page_size = {PAGE_BYTES};
                 PRAGMA application_id = {};
                 PRAGMA auto_vacuum = INCREMENTAL;
                 VACUUM;
                 BEGIN IMMEDIATE;
                 PRAGMA user_version = {FORMAT_VERSION};
                 CREATE TABLE packs_v2 (first INTEGER PRIMARY KEY, directory BLOB NOT NULL, data BLOB NOT NULL);
                 CREATE TABLE records_v2 (name TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
                 COMMIT;",
                i32::from_be_bytes(APPLICATION_ID)
            ))?;
        } else if version < FORMAT_VERSION {
            migration::file::upgrade(outer)?;
        }
        outer.pragma_update(None, "journal_mode", "WAL")?;
        // Fails now, with the cause, if the log cannot be created beside the file.
        Ok(outer.execute_batch("BEGIN IMMEDIATE; COMMIT")?)
    })
}
