//! The commit log's file: joining its users, recovering it after a crash, and sharing its syncs.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::control::{CONTROL_BYTES, Control, Mapping};
use super::entries::{CAPACITY_BYTES, Entries, Generation};
use crate::backend::file::handle::FileHandle;
use crate::backend::file::range_lock::{self, Mode};
use crate::backend::file::{pairing, reserve};
use crate::backend::locks::Deadline;
use crate::platform::inode_at;
use crate::{Error, ErrorKind, Result, Unpoisoned, random_u64};

/// Each user shares a lock on this byte of the log. So whoever finds none must not trust the first page.
const IN_USE: Range<i64> = 0..1;
/// Each user also locks the byte of the database file that is this far beyond its id.
const USERS: Range<i64> = (1 << 61) + (1 << 32)..(1 << 61) + (2 << 32);
/// Space behind the entries, which is given back if the disk has no other room to fold them.
const BALLAST_BYTES: usize = 3 * CAPACITY_BYTES;
/// After this a writer syncs by itself, since the process that it waits for may be stopped or dead.
const LONGEST_WAIT_FOR_SYNC: Duration = Duration::from_millis(50);

pub(super) struct LogFile {
    file: File,
    pub path: PathBuf,
    pub inode: u64,
    mapping: Mapping,
    /// This process among the log's users. `None` if it may only read.
    pub user: Option<u32>,
    /// The system reports a failed sync once, and then takes the lost pages for written.
    has_failed: Mutex<bool>,
}

pub(super) enum Joining {
    Done(LogFile),
    /// There is no log at the path, or that of another database.
    Absent,
    /// Another process is in the way for a moment, or has just moved on.
    Busy,
}

/// Whether another process has joined a commit log of this database, which may have been deleted since.
pub(super) fn has_other_users(database: &FileHandle) -> Result<bool> {
    database.on_descriptor(|it| Ok(range_lock::find_in(it, USERS)?.is_some()))
}

fn byte_of(user: u32) -> Range<i64> {
    USERS.start + i64::from(user)..USERS.start + i64::from(user) + 1
}

fn read_up_to(file: &File, start: usize, end: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut count) = (vec![0; end - start], 0);
    while count < bytes.len() {
        match file.read_at(&mut bytes[count..], (start + count) as u64)? {
            0 => bytes.truncate(count),
            more => count += more,
        }
    }
    Ok(bytes)
}

/// Whether a crash has left entries that do not continue `generation`. Then the outer file has lost the
/// transaction that began theirs.
pub(super) fn has_stranded_entries(
    file: &File,
    file_id: u32,
    generation: Option<Generation>,
) -> io::Result<bool> {
    let contents = read_up_to(file, 0, CONTROL_BYTES + CAPACITY_BYTES)?;
    let (control, bytes) = (Mapping::private(&contents)?, contents.get(CONTROL_BYTES..));
    // After a power cut, the marks may be those of an earlier generation.
    let has_entries = |generation| {
        let mut entries = Entries::new(generation);
        entries.extend(bytes.unwrap_or_default()).is_ok() && entries.end() > 0
    };
    Ok(control.owner.load(SeqCst) >> 32 == u64::from(file_id)
        && control.visible.is_past_start()
        && generation.is_none_or(|it| control.visible.get(it).is_none() && !has_entries(it))
        && range_lock::find_in(file, IN_USE)?.is_none())
}

impl LogFile {
    /// `generation` is the outer file's, and `is_current` says whether it still is.
    pub fn join(
        database: &FileHandle,
        generation: Option<Generation>,
        create: bool,
        is_current: impl Fn() -> Result<bool>,
    ) -> Result<Joining> {
        let path = pairing::commit_log_path(&database.path);
        let failed = |error| Error::io(path.display(), &error);
        let open = |writes| {
            database.on_descriptor(|it| Ok(pairing::open_beside(&path, it, writes, create)))
        };
        let (opened, writes) = match open(!database.is_read_only)? {
            Err(error) if !create && pairing::is_refusal(&error) => (open(false)?, false),
            opened => (opened, !database.is_read_only),
        };
        let Some(file) =
            pairing::unless_missing(opened).map_err(failed)?.filter(pairing::is_commit_log)
        else {
            return Ok(Joining::Absent);
        };
        let holder = range_lock::find_in(&file, IN_USE).map_err(failed)?;
        let is_first = !matches!(holder, Some((Mode::Shared, _)));
        let mode = if is_first { Mode::Exclusive } else { Mode::Shared };
        if writes && !range_lock::set(&file, mode, IN_USE).map_err(failed)? {
            return Ok(Joining::Busy);
        }
        let read_end = CONTROL_BYTES + generation.map_or(0, |_| CAPACITY_BYTES);
        let contents = read_up_to(&file, 0, if is_first { read_end } else { 0 }).map_err(failed)?;
        if generation.is_some() && (1..CONTROL_BYTES).contains(&contents.len()) {
            return Ok(Joining::Absent);
        }
        if is_first && writes && contents.len() < CONTROL_BYTES {
            let mut page = pairing::COMMIT_LOG_SIGNATURE.to_vec();
            page.resize(CONTROL_BYTES, 0);
            file.write_all_at(&page, 0).map_err(failed)?;
        }
        let mapping = match is_first && !writes {
            true => Mapping::private(&contents),
            false => Mapping::shared(&file, !writes),
        };
        let (mapping, inode) = (mapping.map_err(failed)?, file.metadata().map_err(failed)?.ino());
        let (user, has_failed) = (writes.then(|| random_u64() as u32), Mutex::default());
        let log = Self { file, path, inode, mapping, user, has_failed };
        let owner = database.on_descriptor(pairing::identity)?;
        if !is_current()? || !log.is_in_place()? {
            return Ok(Joining::Busy);
        }
        if !is_first && log.owner.load(SeqCst) != owner {
            return Ok(Joining::Absent);
        }
        if is_first && let Some(generation) = generation {
            if log.end.get(generation).is_none() && has_other_users(database)? {
                return Ok(Joining::Busy);
            }
            log.recover(generation, contents.get(CONTROL_BYTES..).unwrap_or_default())?;
        }
        if let Some(user) = user {
            log.owner.store(owner, SeqCst);
            database.on_descriptor(|it| range_lock::set(it, Mode::Shared, byte_of(user)))?;
            log.attempt(|file| range_lock::set(file, Mode::Shared, IN_USE))?;
        }
        Ok(Joining::Done(log))
    }

    /// Finds the entries that a crash has left whole, and seals them, so the next write folds them.
    fn recover(&self, generation: Generation, bytes: &[u8]) -> Result<()> {
        let final_end = self.end.get(generation).filter(|_| self.end.is_sealed(generation));
        let mut entries = Entries::new(generation);
        entries.extend(final_end.and_then(|end| bytes.get(..end)).unwrap_or(bytes))?;
        // Whatever state of this mark has reached the disk, its entries had done so before.
        if self.synced.get(generation).is_some_and(|synced| entries.end() < synced) {
            let path = self.path.display();
            return Err(Error::new(
                ErrorKind::Corrupt,
                format!(
                    "{path} is damaged. It holds the database's last commits; restore a backup, or \
                     move an empty file into its place to go on without them"
                ),
            ));
        }
        if self.user.is_some() {
            self.attempt(|_| self.sync())?;
        }
        self.is_syncing.store(0, SeqCst);
        self.start_at(generation, entries.end());
        self.end.seal(generation);
        Ok(())
    }

    pub fn leave(&self, database: &FileHandle) {
        range_lock::release_all(&self.file);
        if let Some(user) = self.user {
            // This fails only on a closed descriptor, whose locks are gone already.
            let _ = database.on_descriptor(|it| range_lock::set(it, Mode::Unlocked, byte_of(user)));
        }
    }

    fn attempt<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        work(&self.file).map_err(|error| Error::io(self.path.display(), &error))
    }

    pub fn is_in_place(&self) -> Result<bool> {
        self.attempt(|_| Ok(inode_at(&self.path)? == Some(self.inode)))
    }

    pub fn is_shared(&self) -> Result<bool> {
        self.attempt(|file| Ok(range_lock::find_in(file, IN_USE)?.is_some()))
    }

    pub fn has_user(&self, database: &FileHandle, user: u32) -> Result<bool> {
        let is_locked = |file: &File| Ok(range_lock::find_in(file, byte_of(user))?.is_some());
        Ok(self.user == Some(user) || database.on_descriptor(is_locked)?)
    }

    /// `end` is last, since the next writer does this again while that is of another generation.
    pub fn start_at(&self, generation: Generation, offset: usize) {
        [&self.synced, &self.visible, &self.end].iter().for_each(|it| it.set(generation, offset));
    }

    /// Gives a new file its whole length. A sync that had to allocate would take half as long again.
    pub fn lay_out(&self) -> Result<()> {
        let [written, whole] =
            [0, BALLAST_BYTES].map(|it| (CONTROL_BYTES + CAPACITY_BYTES + it) as u64);
        self.attempt(|file| {
            let length = file.metadata()?.len();
            if length >= whole {
                return Ok(());
            }
            reserve::extend(file, length.min(whole - 2), whole - 1)?;
            // Page by page, or the system would cache them as larger units, which sync more slowly.
            let mut pages = (length..written).step_by(CONTROL_BYTES);
            pages.try_for_each(|at| file.write_all_at(&[0; CONTROL_BYTES], at))?;
            file.sync_all()?;
            self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
            // The last byte tells the next process that all this has been done.
            file.set_len(whole)
        })
    }

    /// Gives the space behind `end` back to the file system.
    pub fn cut(&self, end: usize) -> Result<()> {
        self.attempt(|file| {
            file.set_len((CONTROL_BYTES + end) as u64).and_then(|()| file.sync_data())
        })
    }

    /// It is shorter if the file is.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.attempt(|file| {
            read_up_to(file, CONTROL_BYTES + range.start, CONTROL_BYTES + range.end)
        })
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, (CONTROL_BYTES + offset) as u64)
    }

    fn sync(&self) -> io::Result<()> {
        let mut has_failed = self.has_failed.lock().unpoisoned();
        if *has_failed {
            return Err(io::Error::other("an earlier sync has failed"));
        }
        self.mapping.sync_entries(&self.file).inspect_err(|_| *has_failed = true)
    }

    /// Returns once the entries up to `end` are visible, or have been folded. One of those who wait
    /// syncs for all of them.
    pub fn show(&self, generation: Generation, end: usize) -> io::Result<()> {
        let is_done = || self.visible.get(generation).is_none_or(|visible| visible >= end);
        let mut patience = None;
        while !is_done() {
            if self.is_syncing.swap(1, SeqCst) == 0 {
                return self.lead_sync(generation);
            }
            let left = patience.get_or_insert(Deadline::after(LONGEST_WAIT_FOR_SYNC)).remaining();
            if left.is_zero() {
                return self.lead_sync(generation);
            }
            let is_ready = || Ok::<_, io::Error>(is_done() || self.is_syncing.load(SeqCst) == 0);
            self.sync_ended.wait_unless(is_ready, left)?;
        }
        Ok(())
    }

    fn lead_sync(&self, generation: Generation) -> io::Result<()> {
        let end = self.end.get(generation);
        let result = end.map_or(Ok(()), |_| self.sync());
        match (&result, end) {
            (Ok(()), Some(end)) => {
                [&self.synced, &self.visible].iter().for_each(|it| it.raise(generation, end));
            }
            _ => self.end.seal(generation),
        }
        self.is_syncing.store(0, SeqCst);
        self.sync_ended.ring(true);
        result
    }

    /// The outer file has the generation's entries, and has synced those that wait for that.
    pub fn note_fold(&self, generation: Generation) {
        [&self.visible, &self.synced, &self.end].iter().for_each(|it| it.clear(generation));
        self.sync_ended.ring(true);
    }
}

impl std::ops::Deref for LogFile {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.mapping
    }
}
