//! Noticing that the database file, or its log, is no longer the one that a connection has opened.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::format;
use super::pairing::{commit_log_path, index_path, log_path};
use crate::platform::inode_at;

/// A deleted log does no harm to a read. It is looked for so that it is saved before a crash.
const LOG_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Device and inode.
pub(super) type FileKey = (u64, u64);

pub(super) fn key_of(metadata: &fs::Metadata) -> FileKey {
    (metadata.dev(), metadata.ino())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// The path leads to another file, or to none.
    Moved,
    /// Another file has been copied into it.
    Overwritten,
    /// The log or its index has been deleted, or there is one where there was none.
    Log,
    /// It has been written, as it is by each checkpoint.
    Written,
}

/// What one connection has last seen of the files.
#[derive(Default)]
pub(super) struct Watch {
    /// The file's last change, its links and its length. A rename changes these too.
    stamp: Option<[i128; 4]>,
    log: Option<([Option<u64>; 2], Instant)>,
    /// The inode at the commit log's path.
    pub commit_log: Option<u64>,
    folder: Option<Folder>,
}

/// While a folder is unchanged, so are the names in it. That takes one system call instead of three.
struct Folder {
    /// Its inode and its last change.
    stamp: [i128; 3],
    first_seen: Instant,
    /// Times are coarse, so a change just after the last one may not show.
    is_settled: bool,
}

impl Folder {
    fn of(path: &Path, earlier: Option<&Self>) -> Option<Self> {
        let now = rustix::fs::stat(path.parent()?).ok()?;
        let stamp = [now.st_ino as _, now.st_ctime as _, now.st_ctime_nsec as _];
        let first_seen =
            earlier.filter(|it| it.stamp == stamp).map_or_else(Instant::now, |it| it.first_seen);
        Some(Self { stamp, first_seen, is_settled: first_seen.elapsed() > LOG_CHECK_INTERVAL })
    }
}

impl Watch {
    /// `id` is what the file's header should have. Unless `is_thorough`, it takes one system call.
    pub fn look(
        &mut self,
        (path, file): (&Path, &File),
        id: Option<u32>,
        is_thorough: bool,
    ) -> io::Result<Option<Change>> {
        // Every read comes here, and this takes half the time of `File::metadata`.
        let now = rustix::fs::fstat(file)?;
        let stamp =
            Some([now.st_ctime as _, now.st_ctime_nsec as _, now.st_nlink as _, now.st_size as _]);
        let is_written = stamp != self.stamp;
        let is_due = is_written || self.log.is_none_or(|it| it.1.elapsed() > LOG_CHECK_INTERVAL);
        if !is_due && !is_thorough {
            return Ok(None);
        }
        let (earlier, folder) = (self.folder.as_ref(), Folder::of(path, self.folder.as_ref()));
        if !is_due
            && earlier.zip(folder.as_ref()).is_some_and(|it| it.0.is_settled && it.1.is_settled)
        {
            return Ok(None);
        }
        let log = [inode_at(&log_path(path))?, inode_at(&index_path(path))?];
        let has_other_log = self.log.is_some_and(|it| it.0 != log);
        // Moving the folder shows in the log alone.
        if is_written || has_other_log {
            match fs::metadata(path) {
                Ok(found) if key_of(&found) == key_of(&file.metadata()?) => {}
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => return Ok(Some(Change::Moved)),
            }
            if id.is_some() && id != Some(format::file_id(file)?) {
                return Ok(Some(Change::Overwritten));
            }
        }
        if has_other_log {
            return Ok(Some(Change::Log));
        }
        (self.folder, self.commit_log) = (folder, inode_at(&commit_log_path(path))?);
        let was_seen = std::mem::replace(&mut self.stamp, stamp).is_some();
        self.log = Some((log, Instant::now()));
        Ok((is_written && was_seen).then_some(Change::Written))
    }

    pub fn has_seen_index(&self) -> bool {
        matches!(self.log, Some(([_, Some(_)], _)))
    }

    /// For a file that has been overwritten. Only its index shows the next process that the log is not
    /// the new file's, so a log that has lost its index is emptied.
    pub fn empty_unmarked_log(&self, path: &Path) -> io::Result<()> {
        let Some(([log, index], _)) = self.log else { return Ok(()) };
        let found = File::options().write(true).open(log_path(path))?;
        let is_unmarked =
            Some(found.metadata()?.ino()) == log && inode_at(&index_path(path))? != index;
        if is_unmarked { found.set_len(0) } else { Ok(()) }
    }

    /// For a connection that has just opened the log.
    pub fn forget_log(&mut self) {
        self.log = None;
    }
}
