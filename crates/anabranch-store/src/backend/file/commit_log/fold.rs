//! Ending and starting generations, in transactions of the outer file.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::log_file::{Joining, LogFile, has_other_users};
use super::{CommitLog, Entries, Extent, Generation, Reading};
use crate::backend::file::handle::{FileHandle, read_only};
use crate::backend::file::outer::Outer;
use crate::backend::file::{packs, pairing, records};
use crate::{Error, Result, Unpoisoned};

/// It is a row among the records, but no caller of the back end sees it.
pub const GENERATION_RECORD: &str = "~generation";
/// Making the log takes milliseconds, which a program that commits once or twice would not get back.
const WRITES_BEFORE_START: i32 = 8;
/// A durable write counts as this many.
const DURABLE_WEIGHT: i32 = 3;
const WRITES_AFTER_FAILURE: i32 = 1000;

/// Whether a new generation is to follow a transaction. That makes the transaction durable, since the
/// new entries overwrite the old.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextGeneration {
    None,
    IfOneEnds,
    /// If one ends, or once this process has made enough such writes.
    WhenDue,
}

/// A generation that takes no more entries.
struct Sealed {
    entries: Entries,
    file: Arc<LogFile>,
    has_waiting_entries: bool,
}

pub fn stored_generation(outer: &rusqlite::Connection) -> Result<Option<Generation>> {
    let parse = |bytes: Vec<u8>| {
        let number = bytes.try_into().ok().map(u64::from_le_bytes).and_then(NonZeroU64::new);
        number.map(Generation).ok_or_else(|| Error::corrupt("the log's generation is not a number"))
    };
    records::read(outer, GENERATION_RECORD)?.map(parse).transpose()
}

fn store_generation(outer: &Outer, generation: Option<Generation>) -> Result<()> {
    let bytes = generation.map(|it| it.0.get().to_le_bytes());
    records::write(outer, GENERATION_RECORD, bytes.as_ref().map(|it| &it[..]))
}

impl Sealed {
    /// False if another process has just done it.
    fn fold_into(&self, outer: &Outer) -> Result<bool> {
        if stored_generation(outer)? != Some(self.entries.generation) {
            return Ok(false);
        }
        packs::insert(outer, &self.entries.objects()?)?;
        let mut swapped = Vec::from_iter(self.entries.records());
        swapped.sort_unstable();
        for (name, bytes) in swapped {
            records::write(outer, name, bytes)?;
        }
        store_generation(outer, None).map(|()| true)
    }
}

impl CommitLog {
    /// Runs `work` in a transaction of the outer file that has taken in the log's entries. The caller
    /// holds the writer lock.
    pub fn transaction<T>(
        &self,
        (database, outer): (&FileHandle, &Outer),
        durable: bool,
        next_generation: NextGeneration,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let sealed = self.seal((database, outer), true)?;
        let next = match (&sealed, next_generation) {
            (_, NextGeneration::None) | (None, NextGeneration::IfOneEnds) => None,
            (Some(Sealed { file, .. }), _) => {
                (file.is_in_place()? && file.lay_out().is_ok()).then(|| file.clone())
            }
            (None, NextGeneration::WhenDue) => self.start_when_due(database, durable),
        };
        self.fold(outer, durable, (sealed, next), work)
    }

    /// Folds a log that has been deleted, or whose database has been moved. It needs no writer lock.
    pub fn save(&self, (database, outer): (&FileHandle, &Outer)) -> Result<()> {
        if !self.has_joined() && !pairing::has_commit_log(&database.path) {
            return Ok(());
        }
        let Some(sealed) = self.seal((database, outer), false)? else { return Ok(()) };
        let saved = self.fold(outer, true, (Some(sealed), None), || Ok(()));
        saved.inspect_err(|_| drop(outer.execute_batch("ROLLBACK")))
    }

    fn fold<T>(
        &self,
        outer: &Outer,
        durable: bool,
        (sealed, mut next): (Option<Sealed>, Option<Arc<LogFile>>),
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let has_waiting_entries = sealed.as_ref().is_some_and(|it| it.has_waiting_entries);
        outer.set_durable(durable || has_waiting_entries || next.is_some())?;
        outer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let ended = sealed.as_ref().map(|it| it.entries.generation);
        if sealed.as_ref().map(|it| it.fold_into(outer)).transpose()? == Some(false) {
            next = None;
        }
        let next = next.map(|file| (file, Generation::after(ended)));
        next.as_ref().map(|it| store_generation(outer, Some(it.1))).transpose()?;
        let value = work()?;
        outer.commit()?;
        if let Some(Sealed { entries, file, .. }) = sealed {
            file.note_fold(entries.generation);
        }
        if let Some((file, generation)) = next {
            file.start_at(generation, 0);
        }
        Ok(value)
    }

    fn seal(&self, place: (&FileHandle, &Outer), has_writer_lock: bool) -> Result<Option<Sealed>> {
        let wait = if has_writer_lock { place.0.timeout } else { Duration::ZERO };
        loop {
            let mut state = self.catch_up(place, Extent::All, wait)?;
            let Some(current) = &mut *state else { return Ok(None) };
            let (file, generation) = (current.file.clone(), current.entries.generation);
            if file.user.is_none() {
                return Err(read_only(&file.path));
            }
            if file.end.get(generation).is_none() && place.1.generation()? == Some(generation) {
                // It has no entries, and a writer may be about to set its marks.
                if !has_writer_lock {
                    return Ok(None);
                }
                file.start_at(generation, 0);
            }
            file.end.seal(generation);
            if current.read_on(Extent::All)? == Reading::Whole {
                let mut entries = current.entries.clone();
                let has_waiting_entries = entries.pending_writers().next().is_some();
                entries.show_up_to(entries.end());
                return Ok(Some(Sealed { entries, file, has_waiting_entries }));
            }
        }
    }

    /// Without a log, commits are only slower. So no failure here is an error.
    fn start_when_due(&self, database: &FileHandle, durable: bool) -> Option<Arc<LogFile>> {
        let count = self
            .direct_writes
            .fetch_add(if durable { DURABLE_WEIGHT } else { 1 }, Ordering::Relaxed);
        let costs_nothing = || count >= 0 && durable && pairing::has_commit_log(&database.path);
        if count < WRITES_BEFORE_START && !costs_nothing() {
            return None;
        }
        let file = self.take_over(database, true).ok().flatten();
        let is_ready = file.as_ref().is_some_and(|it| it.lay_out().is_ok());
        self.direct_writes
            .store(if is_ready { 0 } else { -WRITES_AFTER_FAILURE }, Ordering::Relaxed);
        file.filter(|_| is_ready)
    }

    /// Joins the log at the path, which has no generation. The caller holds the writer lock.
    fn take_over(&self, database: &FileHandle, create: bool) -> Result<Option<Arc<LogFile>>> {
        let _state = self.state.lock().unpoisoned();
        if let Some(file) = self.joined().filter(|it| it.user.is_some())
            && file.is_in_place()?
        {
            return Ok(Some(file));
        }
        self.switch_to(database, None);
        let mut joining = LogFile::join(database, None, create, || Ok(true))?;
        if create && matches!(joining, Joining::Absent) {
            // It is that of an earlier file at this path, whose users keep it open.
            remove_file(database)?;
            joining = LogFile::join(database, None, create, || Ok(true))?;
        }
        let Joining::Done(file) = joining else { return Ok(None) };
        Ok(self.switch_to(database, Some(file)).filter(|it| it.user.is_some()))
    }

    /// Whether another process uses the log.
    pub fn is_shared(&self, database: &FileHandle) -> Result<bool> {
        match self.joined() {
            Some(file) if file.is_in_place()? => file.is_shared(),
            _ => has_other_users(database),
        }
    }

    /// For a disk that seems full.
    pub fn postpone_start(&self) {
        self.direct_writes.store(-WRITES_AFTER_FAILURE, Ordering::Relaxed);
    }

    /// Gives back all space that the entries do not need, for a fold on a full disk. The caller holds
    /// the writer lock.
    pub fn shed_ballast(&self, place: (&FileHandle, &Outer)) -> Result<()> {
        self.seal(place, true)?.map_or(Ok(()), |it| it.file.cut(it.entries.end()))
    }

    /// Folds the log for good, and deletes it. The caller holds the writer lock.
    pub fn remove(
        &self,
        (database, outer): (&FileHandle, &Outer),
        make_room: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.transaction((database, outer), true, NextGeneration::None, || {
            // An earlier fold may not be durable, and only a transaction that writes is synced.
            store_generation(outer, Some(Generation::after(None)))?;
            store_generation(outer, None).and_then(|()| make_room())
        })?;
        match self.take_over(database, false) {
            // Others may keep the deleted file open.
            Ok(Some(file)) => file.cut(0).and_then(|()| remove_file(database))?,
            Ok(None) => {}
            // A full disk has had no room for its first page.
            Err(_) => remove_file(database)?,
        }
        self.leave(database);
        Ok(())
    }
}

fn remove_file(database: &FileHandle) -> Result<()> {
    if !pairing::has_commit_log(&database.path) {
        return Ok(());
    }
    let path = pairing::commit_log_path(&database.path);
    let removed = pairing::unless_missing(std::fs::remove_file(&path));
    removed.map(drop).map_err(|error| Error::io(path.display(), &error))
}
