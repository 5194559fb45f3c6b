//! The two ways of a write, into the commit log or into the outer file, and what it does on a full disk.

use std::time::Duration;

use rusqlite::Connection;

use super::byte_lock::{self, Manner};
use super::commit_log::{self, NextGeneration};
use super::outer::{self, Outer};
use super::{FileBackend, QueuedWrite, WRITER_LOCK, format, packs, pairing, records, reserve};
use crate::backend::{Backend, Lock, Outcome, Swap, Write, judge};
use crate::{Error, ErrorKind, Result, interrupt};

impl FileBackend {
    pub(super) fn writer_lock(&self, wait: Duration) -> Result<Lock> {
        self.take_writer_lock(wait, Manner::InTurn)
    }

    fn take_writer_lock(&self, wait: Duration, manner: Manner) -> Result<Lock> {
        byte_lock::acquire(&self.file, WRITER_LOCK, wait, manner)?.ok_or_else(|| {
            let holder = self.holder(WRITER_LOCK).unwrap_or_else(|| "another writer".to_owned());
            let (path, timeout) = (self.file.path.display(), self.timeout);
            Error::busy(format!(
                "{holder} has been writing to {path} for over {timeout:?}, and may be stopped; \
                 nothing was changed, retry"
            ))
        })
    }

    pub(super) fn exclusively<T>(
        &self,
        durable: bool,
        work: impl FnOnce(&Outer) -> Result<T>,
    ) -> Result<T> {
        let _writer = self.writer_lock(self.timeout)?;
        self.file.write(|outer| outer.set_durable(durable).and_then(|()| work(outer)))
    }

    /// The caller holds the writer lock.
    fn transaction<T>(
        &self,
        (durable, may_use_reserve, next_generation): (bool, bool, NextGeneration),
        work: impl FnOnce(&Outer) -> Result<T>,
    ) -> Result<T> {
        self.file.write(|outer| {
            self.file.commit_log.transaction((&self.file, outer), durable, next_generation, || {
                let value = work(outer)?;
                self.make_room(outer, may_use_reserve).map(|()| value)
            })
        })
    }

    fn make_room(&self, outer: &Outer, may_use_reserve: bool) -> Result<()> {
        let pages: u32 =
            outer.prepare_cached("PRAGMA page_count")?.query_one([], |it| it.get(0))?;
        let used = u64::from(pages) * format::PAGE_BYTES;
        let room = self.file.on_descriptor(|it| Ok(reserve::make_room(it, used, may_use_reserve)));
        room?.map_err(|error| Error::new(ErrorKind::Storage, error.to_string()))
    }

    pub(super) fn lock_and_remove_commit_log(&self) -> Result<()> {
        self.writer_lock(self.timeout).and_then(|_writer| self.remove_commit_log())
    }

    /// The caller holds the writer lock.
    pub(super) fn remove_commit_log(&self) -> Result<()> {
        let (file, log) = (&*self.file, &self.file.commit_log);
        if !pairing::has_commit_log(&file.path) && file.read(Outer::generation)?.is_none() {
            return Ok(());
        }
        let remove =
            || file.write(|outer| log.remove((file, outer), || self.make_room(outer, true)));
        match remove() {
            Err(error) if error.kind() == ErrorKind::Storage => {
                file.write(|outer| log.shed_ballast((file, outer)))?;
                self.with_reserve(true, remove)
            }
            removed => removed,
        }
    }

    /// Tries a write again that has failed, perhaps on a full disk. The caller holds the writer lock.
    fn with_all_room<T>(
        &self,
        may_use_reserve: bool,
        write: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // If it is in the way, the write fails for the same reason.
        let _ = self.remove_commit_log();
        self.file.commit_log.postpone_start();
        self.with_reserve(may_use_reserve, write)
    }

    fn with_reserve<T>(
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
    pub(super) fn replenish_reserve(&self) {
        if self.file.require_in_place().is_ok() && !self.file.is_read_only {
            let _ = self.file.with_descriptor(reserve::replenish);
        }
    }

    pub(super) fn write_all(&self, writes: &[QueuedWrite]) -> Result<Vec<Result<Outcome>>> {
        let wait = writes.iter().map(|(_, deadline)| deadline.remaining()).min();
        let is_small = commit_log::is_small(writes);
        let manner = if is_small { Manner::AtOnceIfFree } else { Manner::InTurn };
        let writer = self.take_writer_lock(wait.unwrap_or_default(), manner)?;
        let file = &*self.file;
        let append = |outer: &Outer| file.commit_log.append((file, outer), writes);
        match is_small.then(|| file.write(append)) {
            Some(Ok(Some(appended))) => {
                drop(writer);
                if !appended.wait() {
                    // The outer file can still make them durable.
                    self.lock_and_remove_commit_log().map_err(|_| outer::failed_sync())?;
                }
                Ok(appended.outcomes.into_iter().map(Ok).collect())
            }
            Some(Err(error)) if error.kind() != ErrorKind::Storage => Err(error),
            _ => self.write_directly(writes, is_small),
        }
    }

    /// The caller holds the writer lock.
    fn write_directly(
        &self,
        writes: &[QueuedWrite],
        is_small: bool,
    ) -> Result<Vec<Result<Outcome>>> {
        let together = |writes: &[QueuedWrite]| {
            let durable = writes.iter().any(|(write, _)| write.durable);
            let may_use_reserve = writes.iter().all(|(write, _)| write.may_use_reserve);
            let next_generation = match (is_small, durable) {
                (true, _) => NextGeneration::WhenDue,
                (false, true) => NextGeneration::IfOneEnds,
                (false, false) => NextGeneration::None,
            };
            self.transaction((durable, may_use_reserve, next_generation), |outer| {
                writes.iter().map(|(write, _)| apply(outer, write).map(Ok)).collect()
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
    pub(super) fn in_steps(
        &self,
        (count, mut step): (usize, usize),
        work: impl Fn(&Outer, std::ops::Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (mut done, is_full) = (0, |error: &Error| error.kind() == ErrorKind::Storage);
        while done < count {
            interrupt::check()?;
            let (_writer, end) = (self.writer_lock(self.timeout)?, count.min(done + step));
            let write = || {
                self.transaction((false, true, NextGeneration::None), |outer| {
                    work(outer, done..end)
                })
            };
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
}

fn apply(outer: &Connection, write: &Write) -> Result<Outcome> {
    let outcome = judge(write, |name| records::read(outer, name))?;
    packs::insert(outer, &Vec::from_iter(write.objects.iter().map(|it| (it.id, &it.bytes[..]))))?;
    if let (Outcome::Done, Some(Swap { name, new, .. })) = (outcome, &write.swap) {
        records::write(outer, name, new.as_deref())?;
    }
    Ok(outcome)
}
