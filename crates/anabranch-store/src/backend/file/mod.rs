//! The embedded back end: an outer SQLite file in WAL mode, which supplies crash safety and
//! access from many processes.

mod byte_lock;
mod clock;
mod format;
pub(crate) mod handle;
mod log_index;
mod outer;
mod packs;
mod pairing;
mod preallocation;
mod range_lock;
mod recent;
mod reserve;
mod vfs;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use format::APPLICATION_ID;
use outer::Outer;
use rusqlite::{Connection, OptionalExtension};

use super::locks::Deadline;
use super::{Backend, Lock, ObjectId, Outcome, Swap, Write, judge};
use crate::{Clock, Error, ErrorKind, Result, interrupt, platform};

/// Writers queue for this rather than in SQLite, whose busy handler is slow and unfair.
const WRITER_LOCK: &str = "file/writer";
const READER_WAIT: Duration = Duration::from_secs(10);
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
        file.note_file_id().map(|()| backend)
    }

    /// `local`, or the file system's clock if `local` is the system's and is far from it.
    pub fn clock(&self, local: Arc<dyn Clock>) -> Arc<dyn Clock> {
        clock::corrected(&self.file.path, local)
    }

    /// Closes a file that nobody else has open, and makes sure that it is whole without its log.
    pub fn finish(self) -> Result<()> {
        self.exclusively(true, |outer| outer.checkpoint(true)).map(drop)
    }

    fn writer_lock(&self, wait: Duration) -> Result<Lock> {
        self.lock(WRITER_LOCK, wait)?.ok_or_else(|| {
            let holder = self.holder(WRITER_LOCK).unwrap_or_else(|| "another writer".to_owned());
            let (path, timeout) = (self.file.path.display(), self.timeout);
            Error::busy(format!(
                "{holder} has been writing to {path} for over {timeout:?}, and may be stopped; \
                 nothing was changed, retry"
            ))
        })
    }

    fn exclusively<T>(&self, durable: bool, work: impl FnOnce(&Outer) -> Result<T>) -> Result<T> {
        let _writer = self.writer_lock(self.timeout)?;
        self.file.write(|outer| outer.set_durable(durable).and_then(|()| work(outer)))
    }

    /// The caller holds the writer lock. `work` leaves its last swap, since a writer reads that record
    /// again next.
    fn transaction<T>(
        &self,
        (durable, may_use_reserve): (bool, bool),
        work: impl FnOnce(&Outer, &mut Option<Swap>) -> Result<T>,
    ) -> Result<T> {
        self.file.write(|outer| {
            outer.set_durable(durable)?;
            outer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            let mut swapped = None;
            let value = work(outer, &mut swapped)?;
            let pages: u32 =
                outer.prepare_cached("PRAGMA page_count")?.query_one([], |it| it.get(0))?;
            let used = u64::from(pages) * format::PAGE_BYTES;
            let room =
                self.file.on_descriptor(|it| Ok(reserve::make_room(it, used, may_use_reserve)));
            room?.map_err(|error| Error::new(ErrorKind::Storage, error.to_string()))?;
            outer.commit()?;
            let frames = outer.recent.borrow_mut().note_commit(outer, swapped);
            if durable && let Some(frames) = frames {
                // Without the room, commits are only slower.
                let _ = outer.preallocation.keep_ahead(&self.file.path, frames);
            }
            Ok(value)
        })
    }

    /// Tries a write again that has failed, perhaps on a full disk. The caller holds the writer lock.
    fn with_all_room<T>(
        &self,
        may_use_reserve: bool,
        write: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // Whether these have helped shows in the write.
        let _ = self.file.write(|outer| outer.checkpoint(true));
        self.file.require_in_place()?;
        if !may_use_reserve || !pairing::is_log_empty(&self.file.path) {
            return write();
        }
        let _ = self.file.with_descriptor(reserve::release);
        let written = write();
        let _ = self.file.write(|outer| outer.checkpoint(true));
        self.replenish_reserve();
        written
    }

    /// The caller holds the writer lock.
    fn replenish_reserve(&self) {
        if self.file.require_in_place().is_ok() && !self.file.is_read_only {
            let _ = self.file.with_descriptor(reserve::replenish);
        }
    }

    fn write_all(&self, writes: &[QueuedWrite]) -> Result<Vec<Result<Outcome>>> {
        let wait = writes.iter().map(|(_, deadline)| deadline.remaining()).min();
        let _writer = self.writer_lock(wait.unwrap_or_default())?;
        let together = |writes: &[QueuedWrite]| {
            let durable = writes.iter().any(|(write, _)| write.durable);
            let may_use_reserve = writes.iter().all(|(write, _)| write.may_use_reserve);
            self.transaction((durable, may_use_reserve), |outer, swapped| {
                writes.iter().map(|(write, _)| apply(outer, write, swapped).map(Ok)).collect()
            })
        };
        let alone = |write: &QueuedWrite| {
            self.with_all_room(write.0.may_use_reserve, || together(std::slice::from_ref(write)))
                .and_then(|mut it: Vec<_>| it.remove(0))
        };
        match together(writes) {
            Err(error) if error.kind() == ErrorKind::Storage => {
                Ok(writes.iter().map(alone).collect())
            }
            written => written,
        }
    }

    /// Frees space in transactions on up to `step` of `count` things. On a full disk they get smaller,
    /// until one fits into the log.
    fn in_steps(
        &self,
        (count, mut step): (usize, usize),
        work: impl Fn(&Outer, std::ops::Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (mut done, is_full) = (0, |error: &Error| error.kind() == ErrorKind::Storage);
        while done < count {
            interrupt::check()?;
            let (_writer, end) = (self.writer_lock(self.timeout)?, count.min(done + step));
            let write = || self.transaction((false, true), |outer, _| work(outer, done..end));
            match write()
                .or_else(|it| if is_full(&it) { self.with_all_room(true, write) } else { Err(it) })
            {
                Ok(()) => done = end,
                Err(error) if is_full(&error) && step > 1 => step /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        self.file.read(|outer| {
            Ok(outer.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
        })
    }
}

fn read_record(outer: &Connection, name: &str) -> Result<Option<Vec<u8>>> {
    let mut select = outer.prepare_cached("SELECT data FROM records_v2 WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

fn apply(outer: &Connection, write: &Write, swapped: &mut Option<Swap>) -> Result<Outcome> {
    let outcome = judge(write, |name| read_record(outer, name))?;
    packs::insert(outer, &write.objects)?;
    if let (Outcome::Done, Some(Swap { name, new, .. })) = (outcome, &write.swap) {
        *swapped = Some(Swap { name: name.clone(), expected: None, new: new.clone() });
        match new {
            Some(data) => outer
                .prepare_cached(
                    "INSERT INTO records_v2 VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2",
                )?
                .execute((name, data))?,
            None => {
                outer.prepare_cached("DELETE FROM records_v2 WHERE name = ?")?.execute([name])?
            }
        };
    }
    Ok(outcome)
}

impl Backend for FileBackend {
    fn write(&self, mut write: Write) -> Result<Outcome> {
        write.objects.sort_unstable_by_key(|object| object.id);
        self.file.writes.submit((write, Deadline::after(self.timeout)), |all| self.write_all(&all))
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.file.read(|outer| outer.recent.borrow_mut().object(outer, id))
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.file.read(|outer| packs::list(outer))
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        self.in_steps((ids.len(), OBJECTS_PER_DROP), |outer, some| packs::remove(outer, &ids[some]))
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.file.read(|outer| {
            outer.recent.borrow_mut().record(outer, name, || read_record(outer, name))
        })
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.file.read(|outer| {
            // No UTF-8 text holds the byte 0xff.
            let mut select = outer.prepare_cached(
                "SELECT name, data FROM records_v2 WHERE name >= ?1 AND name < ?1 || x'ff' ORDER BY name",
            )?;
            let rows = select.query_map([prefix], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        byte_lock::acquire(&self.file, name, wait)
    }

    fn holder(&self, name: &str) -> Option<String> {
        byte_lock::holder(&self.file, name).map(|id| format!("process {id}"))
    }

    fn is_held_up(&self, wait: Duration) -> bool {
        matches!(self.lock(WRITER_LOCK, wait), Ok(None))
    }

    fn stored_bytes(&self) -> Result<u64> {
        let pages = self.pragma("page_count")?.saturating_sub(self.pragma("freelist_count")?);
        Ok(pages * format::PAGE_BYTES)
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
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

    /// Freed pages, the gaps inside pages, the reserve and the log may all hold old bytes, so all are rewritten.
    fn scrub(&self) -> Result<()> {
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
            Ok(outer.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?)
        })?;
        if verdict == "ok" { Ok(()) } else { Err(Error::corrupt(verdict)) }
    }

    /// The last connection of all processes moves the log into the file and deletes it.
    fn rest(&self) {
        self.file.close_idle_connections();
        // The log may have had part of it.
        if let Ok(_writer) = self.writer_lock(Duration::ZERO) {
            self.replenish_reserve();
        }
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        self.file.require_in_place()?;
        Ok(Arc::new(Self::open(&self.file.path, false, self.timeout)?))
    }
}
