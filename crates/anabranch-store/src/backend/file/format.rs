//! Recognising an Anabranch file, and laying out a new one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::handle::FileHandle;
use crate::{Error, ErrorKind, FORMAT_VERSION, Result, migration, newer_format, random_u64};

pub(super) const PAGE_BYTES: u64 = 4096;

pub const APPLICATION_ID: [u8; 4] = *b"AnaB";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_BYTES: usize = 100;
/// It is 2 in WAL mode, which a new file enters last.
const WRITE_VERSION_OFFSET: usize = 18;
const PAGE_COUNT_OFFSET: usize = 28;
/// SQLite's suggested cache size, which no connection of ours goes by.
const FILE_ID_OFFSET: usize = 48;
const APPLICATION_ID_OFFSET: usize = 68;

/// With zeros past the file's end.
pub(super) fn first_bytes<const COUNT: usize>(file: &File) -> io::Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    file.read_at(&mut bytes, 0).map(|_| bytes)
}

pub(super) fn word_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(*bytes[offset..].first_chunk().expect("the offset is inside the header"))
}

/// A random number that a file gets when it is made. So a backup has another than its source.
pub(super) fn file_id(file: &File) -> io::Result<u32> {
    Ok(word_at(&first_bytes::<HEADER_BYTES>(file)?, FILE_ID_OFFSET))
}

/// Without the reserve.
pub(super) fn length_in_use(file: &File) -> io::Result<u64> {
    let (header, length) = (first_bytes::<HEADER_BYTES>(file)?, file.metadata()?.len());
    Ok(match u64::from(word_at(&header, PAGE_COUNT_OFFSET)) {
        pages if pages > 0 && header[WRITE_VERSION_OFFSET] == 2 => length.min(pages * PAGE_BYTES),
        _ => length,
    })
}

/// Refuses what is not ours without changing it. False if the file is empty, or still being laid out.
pub(super) fn recognise(file: &FileHandle, create: bool) -> Result<bool> {
    let path = file.path.display();
    let refuse = |why: String| Err(Error::new(ErrorKind::Format, format!("{path} {why}")));
    // Read directly: opening someone else's database could recover or checkpoint it.
    let (length, header) =
        file.with_descriptor(|it| Ok((it.metadata()?.len(), first_bytes::<HEADER_BYTES>(it)?)))?;
    match length {
        0 if create => Ok(false),
        0 => refuse("is empty, not an Anabranch database".into()),
        _ if !header.starts_with(SQLITE_MAGIC) => refuse("is not an Anabranch database".into()),
        _ if !header[APPLICATION_ID_OFFSET..].starts_with(&APPLICATION_ID) => refuse(format!(
            "is a plain SQLite database, not an Anabranch one; copy it into a new database with \
             `anabranch import NEW.db {path}`. If it holds the checkpoints of SqliteSaver, use \
             AnabranchSaver.import_from instead"
        )),
        _ => Ok(header[WRITE_VERSION_OFFSET] == 2),
    }
}

fn version(file: &FileHandle) -> Result<u32> {
    let version =
        file.read(|outer| Ok(outer.pragma_query_value(None, "user_version", |row| row.get(0))?))?;
    if version > FORMAT_VERSION {
        Err(newer_format(file.path.display(), version))
    } else {
        Ok(version)
    }
}

/// Whether it can be used as it is. Finding that out takes no lock, and writes nothing.
pub(super) fn is_current(file: &FileHandle) -> Result<bool> {
    Ok(version(file)? == FORMAT_VERSION)
}

/// Lays out an empty file, and upgrades an old one. The caller holds the writer lock.
pub(super) fn prepare(file: &FileHandle) -> Result<()> {
    let version = version(file)?;
    let prepared = file.write(|outer| {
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
                 PRAGMA default_cache_size = {};
                 CREATE TABLE packs_v2 (first INTEGER PRIMARY KEY, directory BLOB NOT NULL, data BLOB NOT NULL);
                 CREATE TABLE records_v2 (name TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
                 COMMIT;",
                i32::from_be_bytes(APPLICATION_ID),
                random_u64() >> 33 | 1 << 10,
            ))?;
        } else if version < FORMAT_VERSION {
            migration::file::upgrade(outer)?;
        }
        Ok(outer.pragma_update(None, "journal_mode", "WAL")?)
    });
    // This one has a new file's id as the size of its cache, and has not seen the log.
    file.close_idle_connections();
    prepared.map_err(|error| match version {
        0 => error,
        _ => error.context("cannot upgrade the database from format 1 to format 2"),
    })
}
