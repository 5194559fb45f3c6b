//! Which database file a log belongs to.
//!
//! SQLite applies whatever log it finds beside a file. If a backup has been put in the place of a file
//! that was open, or had crashed, that would undo the restore or damage it. So the log's index
//! names its file, in bytes that SQLite leaves unused.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use xxhash_rust::xxh3::xxh3_64;

use super::{format, log_index};
use crate::{Error, ErrorKind, Result, fixed};

pub(super) const COMMIT_LOG_SIGNATURE: [u8; 8] = *b"AnaB log";
/// Of the three words of a mark.
const MARK_OFFSETS: [u64; 3] = [120, 124, 132];
/// Where the log, and its index, have the number that is new each time the log starts again.
const SALT_OFFSETS: [usize; 2] = [20, 36];

fn beside(database: &Path, ending: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

pub(super) fn log_path(database: &Path) -> PathBuf {
    beside(database, "-wal")
}

pub(super) fn index_path(database: &Path) -> PathBuf {
    beside(database, "-shm")
}

pub(super) fn commit_log_path(database: &Path) -> PathBuf {
    beside(database, "-commits")
}

/// False for a file of the user's that only has the name of one. A new one is empty at first.
pub(super) fn is_commit_log(file: &File) -> bool {
    let is_empty = || file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
    is_empty() || format::first_bytes(file).is_ok_and(|start| start == COMMIT_LOG_SIGNATURE)
}

pub(super) fn has_commit_log(database: &Path) -> bool {
    File::open(commit_log_path(database)).is_ok_and(|file| is_commit_log(&file))
}

/// A new file gets the permissions and the owner of the database's.
pub(super) fn open_beside(
    path: &Path,
    database: &File,
    writes: bool,
    create: bool,
) -> io::Result<File> {
    let (mut options, model) = (File::options(), database.metadata()?);
    options.read(true).write(writes).create(create).mode(model.mode() & 0o777);
    let file = options.custom_flags(libc::O_NOFOLLOW).open(path)?;
    if writes && file.metadata()?.len() == 0 {
        // Only the file's owner, or root, may do these.
        let _ = file.set_permissions(model.permissions());
        let _ = fchown(&file, Some(model.uid()), Some(model.gid()));
    }
    Ok(file)
}

pub(super) fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}

pub(super) fn is_log_empty(database: &Path) -> bool {
    match fs::metadata(log_path(database)) {
        Ok(log) => log.len() == 0,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// A copy has another. Never 0.
fn inode_hash(file: &File) -> io::Result<u32> {
    let metadata = file.metadata()?;
    // The number of a deleted file is soon used again.
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(xxh3_64(&fixed::encode(&(metadata.ino(), born.map(|it| it.as_micros() as u64)))) as u32 | 1)
}

/// It differs for any other file, and for a backup that has been copied into this one.
pub(super) fn identity(database: &File) -> io::Result<u64> {
    Ok(u64::from(format::file_id(database)?) << 32 | u64::from(inode_hash(database)?))
}

fn mark_for(index: &File, database: &File) -> io::Result<[u32; 3]> {
    Ok([format::file_id(database)?, inode_hash(database)?, inode_hash(index)?])
}

pub(super) fn mark(index: &File, database: &File) -> io::Result<()> {
    let mut words = mark_for(index, database)?.into_iter().zip(MARK_OFFSETS);
    words.try_for_each(|(word, offset)| index.write_all_at(&word.to_be_bytes(), offset))
}

pub(super) enum Owner {
    /// As far as can be told.
    ThisFile,
    AnotherFile,
    /// A file with this one's id. This one may be an earlier copy of that, or the same data.
    Unclear,
}

fn open_if_there(path: &Path) -> io::Result<Option<File>> {
    unless_missing(File::open(path))
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn owner_of_log(path: &Path, database: &File) -> io::Result<Owner> {
    let Some(index) = open_if_there(&index_path(path))? else {
        let is_foreign = |log| log_index::is_used_with_another(&log, database);
        let is_foreign = open_if_there(&log_path(path))?.map_or(Ok(false), is_foreign)?;
        return Ok(if is_foreign { Owner::AnotherFile } else { Owner::ThisFile });
    };
    // In one read, since the index's first user may be clearing and marking it.
    let start = format::first_bytes::<136>(&index)?;
    let marked = MARK_OFFSETS.map(|offset| format::word_at(&start, offset as usize));
    let now = mark_for(&index, database)?;
    let [is_same_id, is_same_file, is_same_index] = [0, 1, 2].map(|at| marked[at] == now[at]);
    // Files that were copied together have all got new inodes.
    if marked[1..].contains(&0) || (is_same_id && (is_same_file || !is_same_index)) {
        return Ok(Owner::ThisFile);
    }
    if log_index::is_in_use(&index)? || is_log_empty(path) || database.metadata()?.len() == 0 {
        return Ok(Owner::AnotherFile);
    }
    let log = format::first_bytes::<32>(&File::open(log_path(path))?)?;
    let is_indexed =
        format::word_at(&log, SALT_OFFSETS[0]) == format::word_at(&start, SALT_OFFSETS[1]);
    Ok(match (is_indexed, is_same_id) {
        (false, _) => Owner::ThisFile,
        (true, false) => Owner::AnotherFile,
        (true, true) => Owner::Unclear,
    })
}

/// Takes the log of another file out of this one's way. The caller holds the writer lock.
pub(super) fn set_aside_foreign_log(path: &Path, database: &File) -> Result<()> {
    let (log, index) = (log_path(path), index_path(path));
    let failed = |error| Error::io(log.display(), &error);
    match owner_of_log(path, database).map_err(failed)? {
        Owner::ThisFile => return Ok(()),
        Owner::AnotherFile => {}
        Owner::Unclear => {
            let message = format!(
                "{} was replaced after a crash, and the earlier file's log is still beside it. If you \
                 have restored a copy, delete {} and any {}. If it is the same data, delete {} \
                 instead, which keeps the last commits",
                path.display(),
                log.display(),
                commit_log_path(path).display(),
                index.display()
            );
            return Err(Error::new(ErrorKind::Storage, message));
        }
    }
    // The earlier file may only have been renamed, and is not whole without its log.
    let is_needed = database.metadata().map_err(failed)?.len() > 0;
    let set_aside = |file: &Path, is_needed: bool| match is_needed {
        true => unless_missing(fs::rename(file, beside(file, ".replaced"))),
        false => unless_missing(fs::remove_file(file)),
    };
    has_commit_log(path)
        .then(|| set_aside(&commit_log_path(path), is_needed))
        .transpose()
        .and_then(|_| set_aside(&log, is_needed && !is_log_empty(path)))
        .and_then(|_| set_aside(&index, false))
        .map(drop)
        .map_err(failed)
}
