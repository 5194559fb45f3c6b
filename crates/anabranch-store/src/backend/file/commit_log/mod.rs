//! A log in front of the outer file, which all processes share. A commit is one append to it.
//!
//! A writer appends under the writer lock, and waits for the disk outside it. One sync covers all
//! earlier entries, and readers see an entry only after that. Each process keeps a copy of the
//! entries, and looks there before it reads the outer file.
//!
//! Every transaction of the outer file starts by *folding* the entries into it. That ends their
//! *generation*. The outer file names the generation that continues it, if any does, so entries never
//! apply twice or to another file. Without a generation, writes go straight to the outer file. They
//! do so until a process has made a few, after a large one, and on a full disk.

mod control;
mod entries;
mod fold;
mod log_file;

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Duration;

use self::control::Bell;
pub(super) use self::entries::{Entries, Generation};
pub(super) use self::fold::{GENERATION_RECORD, NextGeneration, stored_generation};
use self::log_file::{Joining, LogFile};
use super::handle::FileHandle;
use super::outer::Outer;
use super::{QueuedWrite, format, pairing};
use crate::backend::locks::Deadline;
use crate::backend::{Outcome, Write, judge};
use crate::{Error, ErrorKind, Result, Unpoisoned, interrupt};

/// Larger writes would be written twice for little gain.
const MAX_APPEND_BYTES: usize = entries::CAPACITY_BYTES / 4;
/// About what an entry takes besides its objects and its record.
const ENTRY_OVERHEAD_BYTES: usize = 256;
const JOINING_PAUSE: Duration = Duration::from_millis(1);

/// A process's part in the log. It is used only while `fork()` is delayed.
#[derive(Default)]
pub(super) struct CommitLog {
    /// Locked before `file`.
    state: Mutex<Option<Current>>,
    file: RwLock<Option<Arc<LogFile>>>,
    /// Small writes that have gone to the outer file since the log was last started.
    direct_writes: AtomicI32,
    has_taken_lock: AtomicBool,
}

/// The generation that the outer file names.
struct Current {
    entries: Entries,
    file: Arc<LogFile>,
}

type State<'a> = MutexGuard<'a, Option<Current>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Visible,
    /// With the entries that wait for the disk.
    All,
}

#[derive(PartialEq, Eq)]
enum Reading {
    Whole,
    /// The generation is over, or its marks have not been set yet.
    NoMarks,
    /// The generation is over and has been overwritten, or the file is damaged.
    Short,
}

/// Entries that are in the log, but perhaps not yet on the disk.
pub(super) struct Appended {
    pub outcomes: Vec<Outcome>,
    file: Arc<LogFile>,
    generation: Generation,
    end: usize,
}

impl Appended {
    /// False if the disk has failed.
    pub fn wait(&self) -> bool {
        self.file.show(self.generation, self.end).is_ok()
    }
}

/// Where a named lock's waiters sleep. It may be held while `fork()` is not delayed.
pub(super) struct LockBells(Arc<LogFile>);

impl LockBells {
    pub fn of(&self, key: u64) -> &[Bell; 2] {
        &self.0.lock_freed[key as usize % self.0.lock_freed.len()]
    }
}

fn size_of_entries(writes: &[QueuedWrite]) -> usize {
    let size = |Write { objects, swap, .. }: &Write| {
        let record = swap.as_ref().and_then(|it| it.new.as_ref()).map_or(0, Vec::len);
        ENTRY_OVERHEAD_BYTES + record + objects.iter().map(|it| it.bytes.len()).sum::<usize>()
    };
    writes.iter().map(|(write, _)| size(write)).sum()
}

pub(super) fn is_small(writes: &[QueuedWrite]) -> bool {
    size_of_entries(writes) <= MAX_APPEND_BYTES
}

/// The transaction that began a generation may be only in SQLite's log. Without that, a write would
/// destroy the commits that the log would have brought back.
pub(super) fn require_sqlite_log(database: &FileHandle) -> Result<()> {
    let (path, generation) =
        (pairing::commit_log_path(&database.path), database.read(Outer::generation)?);
    let file_id = database.with_descriptor(format::file_id)?;
    let is_stranded =
        File::open(&path).and_then(|it| log_file::has_stranded_entries(&it, file_id, generation));
    if !is_stranded.is_ok_and(|it| it) || !pairing::is_log_empty(&database.path) {
        return Ok(());
    }
    let message = format!(
        "{} is missing or empty, and the last commits need it. Put it back. If you have restored a \
         copy, or want to go on without those commits, delete {}",
        pairing::log_path(&database.path).display(),
        path.display()
    );
    Err(Error::new(ErrorKind::Storage, message))
}

impl Current {
    fn read_on(&mut self, extent: Extent) -> Result<Reading> {
        let Self { entries, file } = self;
        let Some(visible) = file.visible.get(entries.generation) else {
            return Ok(Reading::NoMarks);
        };
        let end = match extent {
            Extent::Visible => visible,
            Extent::All => file.end.get(entries.generation).unwrap_or(visible),
        };
        if end > entries.end() {
            entries.extend(&file.read(entries.end()..end.min(entries::CAPACITY_BYTES))?)?;
        }
        entries.show_up_to(visible);
        Ok(if entries.end() >= end { Reading::Whole } else { Reading::Short })
    }

    fn is_in_place(&self, outer: &Outer) -> Result<bool> {
        Ok(outer.seen_commit_log == Some(self.file.inode) || self.file.is_in_place()?)
    }

    /// A process that was killed while its entry waited for the disk has lost its locks. Their next
    /// holder must not begin from the state before that entry.
    fn finish_for_the_dead(&mut self, database: &FileHandle) -> Result<()> {
        for writer in self.entries.pending_writers() {
            if self.file.user.is_some() && !self.file.has_user(database, writer)? {
                // If the disk fails, the next write reports it.
                let _ = self.file.show(self.entries.generation, self.entries.end());
                break;
            }
        }
        let visible = self.file.visible.get(self.entries.generation);
        self.entries.show_up_to(visible.unwrap_or(self.entries.end()));
        Ok(())
    }
}

impl CommitLog {
    /// What `look` finds among the visible entries. `None` if there is no generation.
    pub fn read<T>(
        &self,
        (database, outer): (&FileHandle, &Outer),
        look: impl FnOnce(&Entries) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut state = self.catch_up((database, outer), Extent::Visible, database.timeout)?;
        if let Some(current) = &*state
            && current.file.user.is_some()
            && !current.is_in_place(outer)?
        {
            drop(state);
            // It can still be read, and the next write reports what keeps it from being saved.
            let _ = self.save((database, outer));
            state = self.catch_up((database, outer), Extent::Visible, database.timeout)?;
        }
        state.as_ref().map(|it| look(&it.entries)).transpose()
    }

    /// Reads the visible entries again, from the file.
    pub fn verify(&self, place: (&FileHandle, &Outer)) -> Result<()> {
        let mut state = self.catch_up(place, Extent::Visible, place.0.timeout)?;
        let Some(Current { entries, file }) = &mut *state else { return Ok(()) };
        let mut stored = Entries::new(entries.generation);
        stored.extend(&file.read(0..entries.end())?)?;
        if stored.end() < entries.end() && place.1.generation()? == Some(entries.generation) {
            return Err(damaged(file));
        }
        Ok(())
    }

    pub fn note_lock_taken(&self) {
        self.has_taken_lock.store(true, Ordering::SeqCst);
    }

    pub fn lock_bells(&self) -> Option<LockBells> {
        self.joined().filter(|it| it.user.is_some()).map(LockBells)
    }

    pub fn has_joined(&self) -> bool {
        self.joined().is_some()
    }

    fn joined(&self) -> Option<Arc<LogFile>> {
        self.file.read().unpoisoned().clone()
    }

    /// `None` if the writes must go to the outer file. The caller holds the writer lock.
    pub fn append(
        &self,
        (database, outer): (&FileHandle, &Outer),
        writes: &[QueuedWrite],
    ) -> Result<Option<Appended>> {
        let mut state = self.catch_up((database, outer), Extent::All, database.timeout)?;
        let Some(current) = &mut *state else { return Ok(None) };
        let Some(user) = current.file.user else { return Ok(None) };
        if !current.is_in_place(outer)? {
            return Ok(None);
        }
        let Current { entries, file } = current;
        let (generation, start) = (entries.generation, entries.end());
        if file.end.get(generation).is_none() {
            file.start_at(generation, 0);
        }
        let (mut new, mut outcomes) = (entries.next(size_of_entries(writes)), Vec::new());
        for (write, _) in writes {
            let outcome = judge(write, |name| {
                let done = writes.iter().zip(&outcomes).filter(|(_, it)| **it == Outcome::Done);
                let swaps = done.filter_map(|((write, _), _)| write.swap.as_ref());
                let own = swaps.rev().find(|it| it.name == name).map(|it| it.new.clone());
                own.or_else(|| entries.newest_record(name)).map_or_else(|| outer.record(name), Ok)
            })?;
            new.add(user, write, outcome == Outcome::Done);
            outcomes.push(outcome);
        }
        let end = start + new.bytes.len();
        if !entries.has_room_for(new.bytes.len(), writes.len())
            || file.end.is_sealed(generation)
            || file.write(start, &new.bytes).is_err()
            || !file.end.step(generation, start, end)
        {
            return Ok(None);
        }
        // Behind an entry that waits for the disk, these wait too.
        if writes.iter().all(|(write, _)| !write.durable) {
            file.visible.step(generation, start, end);
        }
        entries.extend(&new.bytes)?;
        Ok(Some(Appended { outcomes, file: file.clone(), generation, end }))
    }

    /// Brings the copy of the entries up to date with the outer file's generation and with the log.
    fn catch_up(
        &self,
        (database, outer): (&FileHandle, &Outer),
        extent: Extent,
        wait: Duration,
    ) -> Result<State<'_>> {
        let mut deadline = None;
        loop {
            let mut state = self.state.lock().unpoisoned();
            let Some(generation) = outer.generation()? else {
                *state = None;
                return Ok(state);
            };
            if state.as_ref().is_none_or(|it| it.entries.generation != generation) {
                let file = self.file_of((database, outer), generation)?;
                let restarted = |last: Current| last.entries.restarted(generation);
                let entries = state.take().map_or_else(|| Entries::new(generation), restarted);
                *state = file.map(|file| Current { entries, file });
            }
            let Some(current) = &mut *state else {
                drop(state);
                if outer.generation()? == Some(generation) {
                    pause(database, *deadline.get_or_insert(Deadline::after(wait)))?;
                }
                continue;
            };
            let has_taken_lock = extent == Extent::Visible
                && self.has_taken_lock.load(Ordering::SeqCst)
                && self.has_taken_lock.swap(false, Ordering::SeqCst);
            let reading = current.read_on(if has_taken_lock { Extent::All } else { extent })?;
            if reading == Reading::Whole {
                has_taken_lock.then(|| current.finish_for_the_dead(database)).transpose()?;
                return Ok(state);
            }
            // A fold changes the outer file first, and the log after it.
            if outer.generation()? == Some(generation) {
                return if reading == Reading::Short {
                    Err(damaged(&current.file))
                } else {
                    Ok(state)
                };
            }
            self.has_taken_lock.fetch_or(has_taken_lock, Ordering::SeqCst);
        }
    }

    /// `None` if it is worth trying again.
    fn file_of(
        &self,
        (database, outer): (&FileHandle, &Outer),
        generation: Generation,
    ) -> Result<Option<Arc<LogFile>>> {
        if let Some(file) = self.joined().filter(|it| it.user.is_some())
            && (file.end.get(generation).is_some() || file.is_in_place()?)
        {
            return Ok(Some(file));
        }
        self.switch_to(database, None);
        let is_current = || Ok(outer.generation()? == Some(generation));
        match LogFile::join(database, Some(generation), false, is_current)? {
            Joining::Done(file) => Ok(self.switch_to(database, Some(file))),
            // Those who still have a deleted log save it once they notice.
            Joining::Absent if !log_file::has_other_users(database)? && is_current()? => {
                let path = pairing::commit_log_path(&database.path);
                let message = format!(
                    "{} is missing or damaged. It holds the last commits of a database that was not \
                     closed. Put it back, or move an empty file into its place to go on without them",
                    path.display()
                );
                Err(Error::new(ErrorKind::Storage, message).with_detail(Explained))
            }
            Joining::Absent | Joining::Busy => Ok(None),
        }
    }

    fn switch_to(&self, database: &FileHandle, new: Option<LogFile>) -> Option<Arc<LogFile>> {
        let mut file = self.file.write().unpoisoned();
        std::mem::replace(&mut *file, new.map(Arc::new)).inspect(|old| old.leave(database));
        file.clone()
    }

    /// Stops being one of the log's users, until the next read or write.
    pub fn leave(&self, database: &FileHandle) {
        let mut state = self.state.lock().unpoisoned();
        *state = None;
        self.switch_to(database, None);
        self.direct_writes.fetch_min(0, Ordering::Relaxed);
    }

    /// For the child of a `fork()`, whose locks are also its parent's.
    pub fn abandon(&self) {
        self.state.lock().unpoisoned().take();
        self.file.write().unpoisoned().take();
    }
}

/// Marks an error whose message is complete.
pub(super) struct Explained;

fn damaged(file: &LogFile) -> Error {
    Error::corrupt(format_args!("an entry of {} fails its checksum", file.path.display()))
}

fn pause(database: &FileHandle, deadline: Deadline) -> Result<()> {
    if deadline.remaining().is_zero() {
        let path = pairing::commit_log_path(&database.path);
        let message = format!("another process is recovering or saving {}; retry", path.display());
        return Err(Error::busy(message).with_detail(Explained));
    }
    std::thread::sleep(JOINING_PAUSE);
    interrupt::check()
}
