//! The one descriptor, lock table and connection pool that a process has for a database file.
//! Every `open` of one file shares a handle.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};
use std::time::Duration;

use super::commit_log::{CommitLog, Explained};
use super::outer::{Access, Outer};
use super::pairing::{is_refusal, log_path};
use super::watch::{Change, FileKey, Watch, key_of};
use super::{QueuedWrite, format};
use crate::backend::Outcome;
use crate::backend::locks::LockTable;
use crate::group::Group;
use crate::process::{self, Process, delay_fork};
use crate::{Error, ErrorKind, Result, Unpoisoned, interrupt};

const MAX_IDLE_CONNECTIONS: usize = 8;

/// Each open file, with the number of its users.
type Registry = Vec<(Arc<FileHandle>, usize)>;

/// Boxed, since each read takes one from the pool and puts it back.
type Watched = Box<(Outer, Watch)>;

static OPEN_FILES: Mutex<Registry> = Mutex::new(Vec::new());

pub(super) struct FileHandle {
    pub path: PathBuf,
    pub is_read_only: bool,
    pub process_id: u32,
    pub locks: Arc<LockTable>,
    pub writes: Group<QueuedWrite, Outcome>,
    pub commit_log: CommitLog,
    pub timeout: Duration,
    key: FileKey,
    descriptor: RwLock<Option<File>>,
    idle: Mutex<Vec<Watched>>,
    /// Set once the file has been laid out.
    file_id: OnceLock<u32>,
    /// Why the path no longer leads to the database that was opened.
    loss: OnceLock<Error>,
}

/// One user's share in a [`FileHandle`].
pub(super) struct Shared {
    handle: Arc<FileHandle>,
    process: Process,
}

impl Shared {
    pub fn open(path: &Path, create: bool, timeout: Duration) -> Result<Self> {
        process::initialize();
        let failed = |error| describe_open_failure(path, create, &error);
        let _no_fork = delay_fork();
        let mut open_files = OPEN_FILES.lock().unpoisoned();
        let (file, is_read_only) =
            match File::options().read(true).write(true).create(create).open(path) {
                Err(error) if is_refusal(&error) => (File::open(path).map_err(|_| error), true),
                opened => (opened, false),
            };
        let file = file.map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if !metadata.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        let is_it = |(handle, _): &&mut (Arc<FileHandle>, usize)| {
            (handle.key, handle.is_read_only) == (key_of(&metadata), is_read_only)
                && handle.is_in_place()
        };
        if let Some((handle, users)) = open_files.iter_mut().find(is_it) {
            *users += 1;
            return Ok(Self { handle: handle.clone(), process: Process::current() });
        }
        let handle = Arc::new(FileHandle {
            path: fs::canonicalize(path).map_err(failed)?,
            is_read_only,
            process_id: std::process::id(),
            locks: Arc::default(),
            writes: Group::default(),
            commit_log: CommitLog::default(),
            key: key_of(&metadata),
            timeout,
            descriptor: RwLock::new(Some(file)),
            idle: Mutex::default(),
            file_id: OnceLock::new(),
            loss: OnceLock::new(),
        });
        open_files.push((handle.clone(), 1));
        Ok(Self { handle, process: Process::current() })
    }

    pub fn is_in_commit_log(&self) -> bool {
        let _no_fork = delay_fork();
        self.process.is_current() && self.commit_log.has_joined()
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
        _ if is_refusal(error) && !path.exists() && create => read_only(path),
        _ => Error::io(format_args!("cannot open {shown}"), error),
    }
}

pub(super) fn read_only(path: &Path) -> Error {
    let message = format!("{} or its folder is read-only; nothing was changed", path.display());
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
        let Some(at) = open_files.iter().position(|it| Arc::ptr_eq(&it.0, &self.handle)) else {
            return;
        };
        open_files[at].1 -= 1;
        if open_files[at].1 == 0 {
            self.close_idle();
            self.commit_log.leave(self);
            self.descriptor.write().unpoisoned().take();
            open_files.swap_remove(at);
        }
    }
}

/// The public methods delay `fork()`, and the others expect that it is delayed.
impl FileHandle {
    pub fn with_descriptor<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let _no_fork = delay_fork();
        self.on_descriptor(work)
    }

    /// For the work that [`Self::read`] or [`Self::write`] runs.
    pub fn on_descriptor<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let descriptor = self.descriptor.read().unpoisoned();
        let file = descriptor.as_ref().ok_or_else(|| Error::invalid("the database is closed"))?;
        work(file).map_err(|error| Error::io(self.path.display(), &error))
    }

    /// From now on, a file with another id is not this database.
    pub fn note_file_id(&self) -> Result<()> {
        self.with_descriptor(format::file_id).map(|id| _ = self.file_id.set(id))
    }

    pub fn require_in_place(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    pub fn read<T>(&self, work: impl Fn(&Outer) -> Result<T>) -> Result<T> {
        let _no_fork = delay_fork();
        loop {
            let mut connection = self.connection(false)?;
            let (outer, watch) = &mut *connection;
            let result = work(outer).map_err(|error| self.explain(error));
            // Without an index, no lock keeps out a writer that has just come.
            if outer.access == Access::Write
                || watch.has_seen_index() && outer.access == Access::Read
                || self.look(watch, true)?.is_none()
            {
                self.put_back(connection);
                return result;
            }
            interrupt::check()?;
        }
    }

    /// A transaction that `work` leaves open is rolled back.
    pub fn write<T>(&self, work: impl FnOnce(&Outer) -> Result<T>) -> Result<T> {
        let _no_fork = delay_fork();
        let connection = self.connection(true)?;
        let result = work(&connection.0).map_err(|error| self.explain(error));
        self.put_back(connection);
        result
    }

    pub fn close_idle_connections(&self) {
        let _no_fork = delay_fork();
        self.close_idle();
    }

    pub fn leave_commit_log(&self) {
        let _no_fork = delay_fork();
        self.commit_log.leave(self);
    }

    fn close_idle(&self) {
        let idle = std::mem::take(&mut *self.idle.lock().unpoisoned());
        for (outer, mut watch) in idle.into_iter().map(|it| *it) {
            if self.is_usable(&outer, &mut watch, true).is_ok_and(|it| it) {
                outer.close();
            }
        }
    }

    fn is_in_place(&self) -> bool {
        let change = self.look(&mut Watch::default(), true);
        if matches!(change, Ok(Some(Change::Moved | Change::Overwritten))) {
            // They let go of the log, which the next handle must not share.
            self.close_idle();
            return false;
        }
        self.loss.get().is_none()
    }

    fn look(&self, watch: &mut Watch, is_thorough: bool) -> Result<Option<Change>> {
        let id = self.file_id.get().copied();
        self.on_descriptor(|file| watch.look((&self.path, file), id, is_thorough))
    }

    /// A connection whose files are still the ones at the path.
    fn connection(&self, writes: bool) -> Result<Watched> {
        loop {
            self.require_in_place()?;
            let idle = self.idle.lock().unpoisoned().pop();
            let Some(mut connection) = idle else { return self.connect(writes) };
            let (outer, watch) = &mut *connection;
            let is_usable = self.is_usable(outer, watch, writes);
            outer.seen_commit_log = watch.commit_log;
            match is_usable {
                Ok(true) if !writes || outer.access == Access::Write => return Ok(connection),
                Ok(_) => {}
                Err(error) => {
                    self.put_back(connection);
                    return Err(error);
                }
            }
        }
    }

    fn is_usable(&self, outer: &Outer, watch: &mut Watch, is_thorough: bool) -> Result<bool> {
        let save_the_log = || Ok(outer.access != Access::Write || outer.checkpoint(true)?);
        match self.look(watch, is_thorough)? {
            None => Ok(true),
            Some(Change::Written) => Ok(outer.access != Access::Frozen),
            Some(Change::Log) => match save_the_log() {
                Ok(true) => Ok(false),
                failed => {
                    failed.map_err(|error| self.explain(error)).and(Err(Error::busy(format!(
                        "the log beside {} has been deleted, and is being saved into it; retry",
                        self.path.display()
                    ))))
                }
            },
            Some(change) => {
                // A file that was renamed is then whole, and the next one finds an empty log.
                if change == Change::Moved && outer.access == Access::Write {
                    let _ = self.commit_log.save((self, outer));
                    let _ = save_the_log();
                }
                let _ =
                    (change == Change::Overwritten).then(|| watch.empty_unmarked_log(&self.path));
                Err(self.lose(change))
            }
        }
    }

    fn lose(&self, change: Change) -> Error {
        let how =
            if change == Change::Moved { "deleted, moved or replaced" } else { "overwritten" };
        let path = self.path.display();
        let message = format!(
            "{path} has been {how} since it was opened; nothing was changed, open it again"
        );
        self.idle.lock().unpoisoned().clear();
        self.commit_log.leave(self);
        self.loss.get_or_init(|| Error::new(ErrorKind::Storage, message)).clone()
    }

    /// A reader that may not write, or has no room to, goes on without.
    fn connect(&self, writes: bool) -> Result<Watched> {
        let open = |access| {
            let mut watch = Watch::default();
            let require_in_place = |watch: &mut Watch| match self.look(watch, true)? {
                Some(change @ (Change::Moved | Change::Overwritten)) => Err(self.lose(change)),
                _ => Ok(()),
            };
            require_in_place(&mut watch)?;
            let access = match access {
                Access::Read if !log_path(&self.path).exists() => Access::Frozen,
                other => other,
            };
            let outer = Outer::open(&self.path, access, self.timeout);
            let outer = outer.map_err(|error| self.explain(error))?;
            if access != Access::Frozen {
                watch.forget_log();
                require_in_place(&mut watch)?;
            }
            Ok(Box::new((outer, watch)))
        };
        let opened =
            if self.is_read_only { Err(read_only(&self.path)) } else { open(Access::Write) };
        match opened {
            Err(error) if !writes && error.forbids_writing() => open(Access::Read),
            opened => opened,
        }
    }

    fn put_back(&self, connection: Watched) {
        let outer = &connection.0;
        if outer.is_autocommit() || outer.execute_batch("ROLLBACK").is_ok() {
            let mut idle = self.idle.lock().unpoisoned();
            if idle.len() < MAX_IDLE_CONNECTIONS && self.loss.get().is_none() {
                idle.push(connection);
            }
        }
    }

    fn explain(&self, error: Error) -> Error {
        let path = self.path.display();
        match error.kind() {
            _ if error.detail::<Explained>().is_some() => error,
            ErrorKind::PermissionDenied => read_only(&self.path),
            ErrorKind::Storage => Error::new(
                ErrorKind::Storage,
                format!(
                    "{path}: {error}; nothing was changed. Check the disk's free space, then retry"
                ),
            ),
            ErrorKind::Busy => Error::busy(format!("another process has {path} locked; retry")),
            // Our own statements are right, so the tables are not as we left them.
            ErrorKind::Sql | ErrorKind::Constraint => {
                Error::corrupt(format_args!("{path}: {error}"))
            }
            _ => error,
        }
    }
}

/// Every open file, with no connection left on it.
pub(crate) struct Quiesced(MutexGuard<'static, Registry>);

/// Closes all connections. The caller has made sure that none is in use.
pub(crate) fn quiesce() -> Quiesced {
    let open_files = OPEN_FILES.lock().unpoisoned();
    open_files.iter().for_each(|(handle, _)| handle.idle.lock().unpoisoned().clear());
    Quiesced(open_files)
}

impl Quiesced {
    /// Closes a child's copies of the descriptors, which would keep a dead parent's locks alive.
    pub fn abandon(mut self) {
        for (handle, _) in std::mem::take(&mut *self.0) {
            handle.descriptor.write().unpoisoned().take();
            handle.commit_log.abandon();
        }
    }
}
