//! The embedded back end: an outer SQLite file in WAL mode, which supplies crash safety and
//! access from many processes.

mod byte_lock;
mod format;
pub(crate) mod handle;
mod packs;
mod preallocation;
mod recent;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use format::APPLICATION_ID;
use handle::Outer;
use rusqlite::{Connection, OptionalExtension};

use super::{Backend, Lock, ObjectId, Outcome, Swap, Write, judge};
use crate::{Error, Result, interrupt};

/// Only a stopped process holds the write lock for anywhere near this long.
const WRITER_WAIT: Duration = Duration::from_secs(120);
const READER_WAIT: Duration = Duration::from_secs(10);
/// Housekeeping goes in steps of this size, so that commits get a turn in between.
const OBJECTS_PER_DROP: usize = 1024;
const PAGES_PER_RECLAIM: u64 = 512;
/// Up to this size, rewriting the whole file takes a fraction of a second.
const MAX_REWRITE_BYTES: u64 = 32 << 20;

pub struct FileBackend {
    file: handle::Shared,
}

impl FileBackend {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        let backend = Self { file: handle::Shared::open(path, create)? };
        let _writer = backend.writer_lock()?;
        format::prepare(&backend.file, create)?;
        Ok(backend)
    }

    /// Closes a file that nobody else has open, and makes sure that it is whole without its log.
    pub fn finish(self) -> Result<()> {
        self.exclusively(true, |outer| outer.checkpoint(true)).map(drop)
    }

    /// Writers queue here rather than in SQLite, whose busy handler is slow and unfair.
    fn writer_lock(&self) -> Result<Lock> {
        self.lock("file/writer", WRITER_WAIT)?.ok_or_else(|| {
            let path = self.file.path.display();
            Error::busy(format!("another process has been writing {path} for two minutes"))
        })
    }

    fn exclusively<T>(&self, durable: bool, work: impl FnOnce(&Outer) -> Result<T>) -> Result<T> {
        let _writer = self.writer_lock()?;
        self.file.with_connection(|outer| {
            outer.set_durable(durable)?;
            work(outer)
        })
    }

    fn transaction<T>(&self, durable: bool, work: impl FnOnce(&Outer) -> Result<T>) -> Result<T> {
        self.swapping(durable, |outer, _| work(outer))
    }

    /// `work` leaves its last swap, since a writer reads that record again next.
    fn swapping<T>(
        &self,
        durable: bool,
        work: impl FnOnce(&Outer, &mut Option<Swap>) -> Result<T>,
    ) -> Result<T> {
        self.exclusively(durable, |outer| {
            outer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            let mut swapped = None;
            let value = work(outer, &mut swapped)?;
            outer.commit()?;
            let frames = outer.recent.borrow_mut().note_commit(outer, swapped);
            if durable && let Some(frames) = frames {
                // Without the room, commits are only slower.
                let _ = outer.preallocation.keep_ahead(&self.file.path, frames);
            }
            Ok(value)
        })
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        self.file.with_connection(|outer| {
            Ok(outer.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
        })
    }
}

fn read_record(outer: &Connection, name: &str) -> Result<Option<Vec<u8>>> {
    let mut select = outer.prepare_cached("SELECT data FROM records_v2 WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

fn apply(outer: &Connection, mut write: Write, swapped: &mut Option<Swap>) -> Result<Outcome> {
    let outcome = judge(&write, |name| read_record(outer, name))?;
    write.objects.sort_unstable_by_key(|object| object.id);
    packs::insert(outer, &write.objects)?;
    if let (Outcome::Done, Some(swap)) = (outcome, write.swap) {
        let Swap { name, new, .. } = swapped.insert(swap);
        match new {
            Some(data) => outer
                .prepare_cached(
                    "INSERT INTO records_v2 VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2",
                )?
                .execute((&*name, &*data))?,
            None => {
                outer.prepare_cached("DELETE FROM records_v2 WHERE name = ?")?.execute([&*name])?
            }
        };
    }
    Ok(outcome)
}

impl Backend for FileBackend {
    fn write(&self, write: Write) -> Result<Outcome> {
        self.file.writes.submit(write, |writes| {
            self.swapping(writes.iter().any(|write| write.durable), |outer, swapped| {
                writes.into_iter().map(|write| apply(outer, write, swapped).map(Ok)).collect()
            })
        })
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        self.file.with_connection(|outer| outer.recent.borrow_mut().object(outer, id))
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.file.with_connection(|outer| packs::list(outer))
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        ids.chunks(OBJECTS_PER_DROP).try_for_each(|ids| {
            interrupt::check()?;
            self.transaction(false, |outer| packs::remove(outer, ids))
        })
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.file.with_connection(|outer| {
            outer.recent.borrow_mut().record(outer, name, || read_record(outer, name))
        })
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.file.with_connection(|outer| {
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
            for _ in 0..self.pragma("freelist_count")?.div_ceil(PAGES_PER_RECLAIM) {
                interrupt::check()?;
                self.transaction(false, |outer| {
                    Ok(outer.pragma(
                        None,
                        "incremental_vacuum",
                        PAGES_PER_RECLAIM as i64,
                        |_| Ok(()),
                    )?)
                })?;
            }
        }
        self.exclusively(false, |outer| outer.checkpoint(thorough)).map(drop)
    }

    /// Freed pages, the gaps inside pages and the log may all hold old bytes, so all are rewritten.
    fn scrub(&self) -> Result<()> {
        self.exclusively(true, |outer| Ok(outer.execute_batch("VACUUM")?))?;
        let started = Instant::now();
        while !self.exclusively(true, |outer| outer.checkpoint(true))? {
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
        let verdict: String = self.file.with_connection(|outer| {
            Ok(outer.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?)
        })?;
        if verdict == "ok" { Ok(()) } else { Err(Error::corrupt(verdict)) }
    }

    /// The last connection of all processes moves the log into the file and deletes it.
    fn rest(&self) {
        self.file.close_idle_connections();
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Self::open(&self.file.path, false)?))
    }
}
