//! The embedded back end: an outer SQLite file in WAL mode, which supplies crash safety and
//! access from many processes, and a commit log in front of it.

mod byte_lock;
mod clock;
mod commit_log;
mod format;
pub(crate) mod handle;
mod log_index;
mod outer;
mod packs;
mod pairing;
mod range_lock;
mod recent;
mod records;
mod reserve;
mod vfs;
mod watch;
mod writing;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use byte_lock::Manner;
use commit_log::{Entries, GENERATION_RECORD};
pub use format::APPLICATION_ID;
use outer::Outer;

use super::locks::Deadline;
use super::{Backend, Lock, ObjectId, Outcome, Write};
use crate::{Clock, Error, Result, interrupt, platform};

/// Writers queue for this rather than in SQLite, whose busy handler is slow and unfair.
const WRITER_LOCK: &str = "file/writer";
const READER_WAIT: Duration = Duration::from_secs(10);
/// Whoever keeps the writer lock for longer will tidy up when it closes.
const CLOSING_WAIT: Duration = Duration::from_secs(1);
/// Housekeeping goes in steps of this size, so that commits get a turn in between.
const OBJECTS_PER_DROP: usize = 1024;
const PAGES_PER_RECLAIM: usize = 512;
/// Up to this size, rewriting the whole file takes a fraction of a second.
const MAX_REWRITE_BYTES: u64 = 32 << 20;

type QueuedWrite = (Write, Deadline);

pub struct FileBackend {
    file: handle::Shared,
    /// How long a write waits for another process's.
    timeout: Duration,
}

/// Such a file system cannot share the log's index between machines, nor be trusted with locks.
pub fn require_local_disk(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    match platform::network_file_system(if path.exists() { path } else { folder }) {
        None => Ok(()),
        Some(name) => Err(Error::invalid(format!(
            "{} is on a network file system ({name}), where commits could be lost. Keep it on a \
             local disk and run `anabranch serve`, or keep the database in PostgreSQL or S3",
            path.display()
        ))),
    }
}

impl FileBackend {
    pub fn open(path: &Path, create: bool, timeout: Duration) -> Result<Self> {
        let backend = Self { file: handle::Shared::open(path, create, timeout)?, timeout };
        let file = &*backend.file;
        let has_own_log = || {
            let owner = file.with_descriptor(|it| pairing::owner_of_log(&file.path, it))?;
            Ok::<_, Error>(matches!(owner, pairing::Owner::ThisFile))
        };
        // What looks wrong may be another process's work on a new file, which the lock waits for.
        let is_laid_out = format::recognise(file, create).unwrap_or(false);
        if !is_laid_out || !has_own_log()? || !format::is_current(file)? {
            let _writer = backend.writer_lock(timeout)?;
            let is_laid_out = format::recognise(file, create)?;
            file.with_descriptor(|it| Ok(pairing::set_aside_foreign_log(&file.path, it)))??;
            if !is_laid_out || !format::is_current(file)? {
                format::prepare(file)?;
            }
        }
        if pairing::is_log_empty(&file.path) && pairing::has_commit_log(&file.path) {
            commit_log::require_sqlite_log(file)?;
        }
        file.note_file_id().map(|()| backend)
    }

    /// `local`, or the file system's clock if `local` is the system's and is far from it.
    pub fn clock(&self, local: Arc<dyn Clock>) -> Arc<dyn Clock> {
        clock::corrected(&self.file.path, local)
    }

    /// Closes a file that nobody else has open, and makes sure that it is whole without its log.
    pub fn finish(self) -> Result<()> {
        self.lock_and_remove_commit_log()?;
        self.exclusively(true, |outer| outer.checkpoint(true)).map(drop)
    }

    /// Gives `work` what `look` finds in the commit log, and a state of the outer file that is no older.
    fn read_both<T, U>(
        &self,
        look: impl Fn(&Entries) -> Result<T>,
        work: impl Fn(Option<T>, &Outer) -> Result<U>,
    ) -> Result<U> {
        self.file.read(|outer| work(self.file.commit_log.read((&self.file, outer), &look)?, outer))
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        self.file.read(|outer| {
            Ok(outer.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
        })
    }
}

impl Drop for FileBackend {
    fn drop(&mut self) {
        if self.file.is_in_commit_log() {
            self.rest();
        }
    }
}

impl Backend for FileBackend {
    fn write(&self, mut write: Write) -> Result<Outcome> {
        write.objects.sort_unstable_by_key(|object| object.id);
        self.file.writes.submit((write, Deadline::after(self.timeout)), |all| self.write_all(&all))
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.read_both(
            |entries| entries.object(id),
            |logged, outer| logged.flatten().map_or_else(|| outer.object(id), |it| Ok(Some(it))),
        )
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.read_both(
            |entries| Ok(Vec::from_iter(entries.objects()?.into_iter().map(|(id, _)| id))),
            |logged, outer| {
                let mut ids = packs::list(outer)?;
                ids.extend(logged.into_iter().flatten());
                ids.sort();
                ids.dedup();
                Ok(ids)
            },
        )
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        self.in_steps((ids.len(), OBJECTS_PER_DROP), |outer, some| packs::remove(outer, &ids[some]))
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read_both(
            |entries| Ok(entries.record(name)),
            |logged, outer| logged.flatten().map_or_else(|| outer.record(name), Ok),
        )
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let swapped = |entries: &Entries| {
            let found = entries.records().filter(|(name, _)| name.starts_with(prefix));
            Ok(Vec::from_iter(found.map(|(name, bytes)| (name.to_owned(), bytes.map(Vec::from)))))
        };
        self.read_both(swapped, |logged, outer| {
            let mut all = BTreeMap::from_iter(records::list(outer, prefix)?);
            all.remove(GENERATION_RECORD);
            for (name, bytes) in logged.into_iter().flatten() {
                match bytes {
                    Some(bytes) => all.insert(name, bytes),
                    None => all.remove(&name),
                };
            }
            Ok(all.into_iter().collect())
        })
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        let lock = byte_lock::acquire(&self.file, name, wait, Manner::InTurn)?;
        Ok(lock.inspect(|_| self.file.commit_log.note_lock_taken()))
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        byte_lock::is_taken(&self.file, name)
    }

    fn holder(&self, name: &str) -> Option<String> {
        byte_lock::holder(&self.file, name).map(|id| format!("process {id}"))
    }

    fn is_held_up(&self, wait: Duration) -> bool {
        matches!(self.lock(WRITER_LOCK, wait), Ok(None))
    }

    fn stored_bytes(&self) -> Result<u64> {
        let pages = self.pragma("page_count")?.saturating_sub(self.pragma("freelist_count")?);
        let logged = self.read_both(|entries| Ok(entries.end()), |bytes, _| Ok(bytes))?;
        Ok(pages * format::PAGE_BYTES + logged.unwrap_or(0) as u64)
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
        if thorough {
            self.lock_and_remove_commit_log()?;
        }
        // Rewriting also closes the holes inside pages, but needs room that a full disk lacks.
        let rewritten = thorough
            && self.stored_bytes()? <= MAX_REWRITE_BYTES
            && self.exclusively(false, |outer| Ok(outer.execute_batch("VACUUM")?)).is_ok();
        if !rewritten {
            let free_pages = self.pragma("freelist_count")? as usize;
            self.in_steps((free_pages, PAGES_PER_RECLAIM), |outer, some| {
                Ok(outer.pragma(None, "incremental_vacuum", some.len() as i64, |_| Ok(()))?)
            })?;
        }
        self.exclusively(false, |outer| outer.checkpoint(thorough)).map(drop)
    }

    /// Freed pages, the gaps inside pages, the reserve and both logs may hold old bytes, so all are rewritten.
    fn scrub(&self) -> Result<()> {
        self.lock_and_remove_commit_log()?;
        self.exclusively(true, |outer| Ok(outer.execute_batch("VACUUM")?))?;
        let started = Instant::now();
        let finish = |outer: &Outer| {
            let is_log_empty = outer.checkpoint(true)?;
            is_log_empty.then(|| self.file.on_descriptor(reserve::renew)).transpose()
        };
        while self.exclusively(true, finish)?.is_none() {
            interrupt::check()?;
            if started.elapsed() > READER_WAIT {
                let path = self.file.path.display();
                return Err(Error::busy(format!(
                    "another program keeps reading the log of {path}"
                )));
            }
        }
        Ok(())
    }

    fn verify(&self) -> Result<()> {
        let verdict: String = self.file.read(|outer| {
            self.file.commit_log.verify((&self.file, outer))?;
            Ok(outer.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?)
        })?;
        if verdict == "ok" { Ok(()) } else { Err(Error::corrupt(verdict)) }
    }

    /// The last user of all processes moves the logs into the file and deletes them.
    fn rest(&self) {
        let (file, log) = (&*self.file, &self.file.commit_log);
        // Of two that close at once, the second must find that the first has left.
        let wait = if pairing::has_commit_log(&file.path) { CLOSING_WAIT } else { Duration::ZERO };
        let writer = interrupt::shielded(|| self.writer_lock(wait));
        if writer.is_ok()
            && !file.is_read_only
            && file.read(|_| log.is_shared(file)).is_ok_and(|it| !it)
        {
            // If this fails, the log stays for the next process.
            let _ = self.remove_commit_log();
        }
        file.close_idle_connections();
        file.leave_commit_log();
        // SQLite's log may have had part of it.
        if writer.is_ok() {
            self.replenish_reserve();
        }
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        self.file.require_in_place()?;
        Ok(Arc::new(Self::open(&self.file.path, false, self.timeout)?))
    }
}
