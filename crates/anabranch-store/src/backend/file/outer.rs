//! A connection to the outer file.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags, ffi};

use super::commit_log::Generation;
use super::recent::Recent;
use super::vfs;
use crate::backend::ObjectId;
use crate::{Error, ErrorKind, Result};

/// A checkpoint that waits for readers holds up writers, so it gives up early.
const CHECKPOINT_WAIT: Duration = Duration::from_millis(200);
/// SQLite counts milliseconds in 31 bits.
const LONGEST_BUSY_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Write,
    Read,
    /// For a file without a log, which SQLite could otherwise only read by making one. It takes no
    /// locks, so what it reads counts only if the file is unchanged afterwards.
    Frozen,
}

pub(super) struct Outer {
    connection: Connection,
    pub access: Access,
    /// The inode at the commit log's path, as this connection's `Watch` has last seen it.
    pub seen_commit_log: Option<u64>,
    timeout: Duration,
    durable: Cell<Option<bool>>,
    recent: RefCell<Recent>,
}

pub(super) fn failed_sync() -> Error {
    let message = "the disk failed to sync a commit; look for it before you retry";
    Error::new(ErrorKind::UnknownOutcome, message)
}

impl Outer {
    pub fn open(path: &Path, access: Access, timeout: Duration) -> Result<Self> {
        let mut uri = String::from("file:");
        path.as_os_str().as_bytes().iter().for_each(|byte| _ = write!(uri, "%{byte:02x}"));
        uri.push_str(if access == Access::Frozen { "?immutable=1" } else { "" });
        let mode = match access {
            Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
            Access::Read | Access::Frozen => OpenFlags::SQLITE_OPEN_READ_ONLY,
        };
        let flags = mode | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags_and_vfs(uri, flags, vfs::name())?;
        // Until `close` has made sure that the files are still the ones that were opened.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let timeout = timeout.min(LONGEST_BUSY_WAIT);
        connection.busy_timeout(timeout)?;
        // The cache is for the trees' upper pages. Objects have their own, decoded. Setting its size
        // reads the schema, which opens the log.
        connection.execute_batch(
            "PRAGMA journal_size_limit = 8388608; PRAGMA trusted_schema = OFF; PRAGMA cache_size = 256;
             PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON",
        )?;
        let recent = RefCell::new(Recent::new(access != Access::Write));
        Ok(Self {
            connection,
            access,
            seen_commit_log: None,
            timeout,
            durable: Cell::default(),
            recent,
        })
    }

    /// Of the commit log. Like the next two, it is not for use inside a transaction.
    pub fn generation(&self) -> Result<Option<Generation>> {
        self.recent.borrow_mut().generation(self)
    }

    pub fn record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.recent.borrow_mut().record(self, name)
    }

    pub fn object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.recent.borrow_mut().object(self, id)
    }

    /// The last connection of all processes moves the log into the file, and deletes it.
    pub fn close(self) {
        // If this fails, the log stays for the next process.
        let _ = self.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, self.access != Access::Write);
    }

    pub fn set_durable(&self, durable: bool) -> Result<()> {
        if self.durable.get() != Some(durable) {
            self.pragma_update(None, "synchronous", if durable { "FULL" } else { "NORMAL" })?;
            self.durable.set(Some(durable));
        }
        Ok(())
    }

    pub fn commit(&self) -> Result<()> {
        match self.prepare_cached("COMMIT")?.execute([]) {
            // The log holds the commit, so recovery after a crash may still find it.
            Err(error) if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_FSYNC) => {
                Err(failed_sync())
            }
            result => Ok(result.map(drop)?),
        }
    }

    /// Moves the log into the file, which is when a file that has shrunk is cut. False if a reader
    /// was in the way.
    pub fn checkpoint(&self, empty_the_log: bool) -> Result<bool> {
        self.busy_timeout(CHECKPOINT_WAIT)?;
        let mode = if empty_the_log { "TRUNCATE" } else { "PASSIVE" };
        let checkpoint = format!("PRAGMA wal_checkpoint({mode})");
        let is_blocked = self.query_row(&checkpoint, [], |row| row.get::<_, bool>(0));
        self.busy_timeout(self.timeout)?;
        Ok(!is_blocked?)
    }
}

impl Deref for Outer {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
