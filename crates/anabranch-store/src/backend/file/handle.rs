//! The one descriptor, lock table and connection pool that a process has for a database file.
//!
//! Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's too.
//! So every `open` of one file shares a handle, whose descriptor closes after the last connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

use super::preallocation::LogPreallocator;
use super::recent::Recent;
use crate::backend::locks::LockTable;
use crate::backend::{Outcome, Write};
use crate::group::Group;
use crate::process::{self, Process, delay_fork};
use crate::{Error, ErrorKind, Result, Unpoisoned};

const MAX_IDLE_CONNECTIONS: usize = 8;
const BUSY_WAIT: Duration = Duration::from_secs(60);
/// A checkpoint that waits for readers holds up writers, so it gives up early.
const CHECKPOINT_WAIT: Duration = Duration::from_millis(200);

/// Device and inode.
type FileKey = (u64, u64);
/// Each open file, with the number of its users.
type Registry = BTreeMap<FileKey, (Arc<FileHandle>, usize)>;

static OPEN_FILES: Mutex<Registry> = Mutex::new(BTreeMap::new());

pub(super) struct FileHandle {
    pub path: PathBuf,
    pub locks: Arc<LockTable>,
    pub writes: Group<Write, Outcome>,
    descriptor: RwLock<Option<File>>,
    idle: Mutex<Vec<Outer>>,
}

/// One user's share in a [`FileHandle`].
pub(super) struct Shared {
    handle: Arc<FileHandle>,
    key: FileKey,
    process: Process,
}

impl Shared {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        process::initialize();
        let failed = |error| describe_open_failure(path, create, &error);
        let key_of = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let _no_fork = delay_fork();
        let mut open_files = OPEN_FILES.lock().unpoisoned();
        let known = fs::metadata(path).map(key_of).ok().filter(|key| open_files.contains_key(key));
        let key = match known {
            Some(key) => key,
            None => {
                let mut options = File::options();
                let file =
                    options.read(true).write(true).create(create).open(path).map_err(failed)?;
                let metadata = file.metadata().map_err(failed)?;
                if !metadata.is_file() {
                    return Err(Error::invalid(format!(
                        "{} is not a regular file",
                        path.display()
                    )));
                }
                let handle = FileHandle {
                    path: fs::canonicalize(path).map_err(failed)?,
                    locks: Arc::default(),
                    writes: Group::default(),
                    descriptor: RwLock::new(Some(file)),
                    idle: Mutex::default(),
                };
                let key = key_of(metadata);
                open_files.insert(key, (Arc::new(handle), 0));
                key
            }
        };
        let (handle, users) = open_files.get_mut(&key).expect("found or inserted above");
        *users += 1;
        Ok(Self { handle: handle.clone(), key, process: Process::current() })
    }

    pub fn handle(&self) -> Arc<FileHandle> {
        self.handle.clone()
    }
}

fn describe_open_failure(path: &Path, create: bool, error: &io::Error) -> Error {
    let shown = path.display();
    match error.kind() {
        io::ErrorKind::NotFound if create => {
            Error::not_found(format!("cannot create {shown}: its folder does not exist"))
        }
        io::ErrorKind::NotFound => {
            Error::not_found(format!("there is no database at {shown}; `anabranch init` makes one"))
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => read_only(path),
        _ => Error::io(format_args!("cannot open {shown}"), error),
    }
}

fn read_only(path: &Path) -> Error {
    let message = format!(
        "{} or its folder is read-only; Anabranch needs to write both, even to read",
        path.display()
    );
    Error::new(ErrorKind::PermissionDenied, message)
}

impl Deref for Shared {
    type Target = FileHandle;

    fn deref(&self) -> &FileHandle {
        &self.handle
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return;
        }
        let _no_fork = delay_fork();
        let mut open_files = OPEN_FILES.lock().unpoisoned();
        let Some((_, users)) = open_files.get_mut(&self.key) else { return };
        *users -= 1;
        if *users == 0 {
            self.idle.lock().unpoisoned().clear();
            self.descriptor.write().unpoisoned().take();
            open_files.remove(&self.key);
        }
    }
}

impl FileHandle {
    pub fn with_descriptor<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let _no_fork = delay_fork();
        let descriptor = self.descriptor.read().unpoisoned();
        let file = descriptor.as_ref().ok_or_else(|| Error::invalid("the database is closed"))?;
        work(file).map_err(|error| Error::io(self.path.display(), &error))
    }

    pub fn read_start(&self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.with_descriptor(|file| file.read_at(&mut bytes, 0))?;
        bytes.truncate(read);
        Ok(bytes)
    }

    /// A transaction that `work` leaves open is rolled back.
    pub fn with_connection<T>(&self, work: impl FnOnce(&Outer) -> Result<T>) -> Result<T> {
        let _no_fork = delay_fork();
        let idle = self.idle.lock().unpoisoned().pop();
        let outer = match idle {
            Some(outer) => outer,
            None => Outer::open(&self.path).map_err(|error| self.explain(error))?,
        };
        let result = work(&outer).map_err(|error| self.explain(error));
        if outer.is_autocommit() || outer.execute_batch("ROLLBACK").is_ok() {
            let mut idle = self.idle.lock().unpoisoned();
            if idle.len() < MAX_IDLE_CONNECTIONS {
                idle.push(outer);
            }
        }
        result
    }

    pub fn close_idle_connections(&self) {
        let _no_fork = delay_fork();
        self.idle.lock().unpoisoned().clear();
    }

    fn explain(&self, error: Error) -> Error {
        let path = self.path.display();
        match error.kind() {
            ErrorKind::PermissionDenied => read_only(&self.path),
            ErrorKind::Storage => Error::new(
                ErrorKind::Storage,
                format!(
                    "{path}: {error}; nothing was changed. Check the disk's free space, then retry"
                ),
            ),
            // Our own statements are right, so the tables are not as we left them.
            ErrorKind::Sql | ErrorKind::Constraint => {
                Error::corrupt(format_args!("{path}: {error}"))
            }
            _ => error,
        }
    }
}

/// A connection to the outer file.
pub(super) struct Outer {
    connection: Connection,
    durable: Cell<Option<bool>>,
    pub recent: RefCell<Recent>,
    pub preallocation: LogPreallocator,
}

impl Outer {
    fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_WAIT)?;
        // The cache is for the trees' upper pages. Objects have their own, decoded.
        connection.execute_batch(
            "PRAGMA journal_size_limit = 8388608; PRAGMA trusted_schema = OFF; PRAGMA cache_size = 256;
             PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON",
        )?;
        let (durable, recent, preallocation) = Default::default();
        Ok(Self { connection, durable, recent, preallocation })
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
                let message = "the disk failed to sync a commit; look for it before you retry";
                Err(Error::new(ErrorKind::UnknownOutcome, message))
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
        self.busy_timeout(BUSY_WAIT)?;
        Ok(!is_blocked?)
    }
}

impl Deref for Outer {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

/// Every open file, with no connection left on it.
pub(crate) struct Quiesced(MutexGuard<'static, Registry>);

/// Closes all connections. The caller has made sure that none is in use.
pub(crate) fn quiesce() -> Quiesced {
    let open_files = OPEN_FILES.lock().unpoisoned();
    for (handle, _) in open_files.values() {
        for outer in handle.idle.lock().unpoisoned().drain(..) {
            // Failing to set this only makes the fork wait for a checkpoint.
            let _ = outer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
    Quiesced(open_files)
}

impl Quiesced {
    /// Closes a child's copies of the descriptors, which would keep a dead parent's locks alive.
    pub fn abandon(mut self) {
        for (handle, _) in std::mem::take(&mut *self.0).into_values() {
            handle.descriptor.write().unpoisoned().take();
        }
    }
}
