//! One connection's hold on the `-shm` file, in which all processes share the index of the log.
//!
//! The contents and the locking protocol are SQLite's: <https://sqlite.org/walformat.html>.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::pairing;
use super::range_lock::{self, Mode};

const REGION_BYTES: usize = 32 << 10;
const FIRST_LOCK_BYTE: i64 = 120;
/// Whoever uses the index shares a lock on this byte. So whoever finds none must not trust it.
const IN_USE_BYTE: i64 = 128;
/// They also share this byte of the database file and of the log, which tell of them if the index is
/// deleted.
const USER_BYTE: i64 = 1 << 61;

pub(super) struct LogIndex {
    file: File,
    /// Only for its lock.
    log: Option<File>,
    is_read_only: bool,
    /// Each maps the file from its start, since a region need not begin on a page of memory.
    mappings: Vec<*mut c_void>,
}

pub(super) enum Attachment {
    Done,
    /// Another connection is in the way for a moment.
    Busy,
    /// Nobody keeps the index current, and this connection cannot write it.
    Unreliable,
}

pub(super) fn is_in_use(index: &File) -> io::Result<bool> {
    Ok(range_lock::find(index, IN_USE_BYTE)?.is_some())
}

/// Whether those who use `log` have another database file open than `database`.
pub(super) fn is_used_with_another(log: &File, database: &File) -> io::Result<bool> {
    let has_users = |file| range_lock::find(file, USER_BYTE).map(|it| it.is_some());
    // Its users may come and go meanwhile.
    Ok(!has_users(database)? && has_users(log)? && !has_users(database)?)
}

impl LogIndex {
    pub fn open(path: &Path, database: &File, is_read_only: bool) -> io::Result<Self> {
        let file = pairing::open_beside(path, database, !is_read_only, !is_read_only)?;
        Ok(Self { file, log: None, is_read_only, mappings: Vec::new() })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn attach(&mut self, database: &File, log: &Path) -> io::Result<Attachment> {
        let log = File::open(log)?;
        // Those who still use a deleted log or index leave it once they notice.
        let has_users = range_lock::find(database, USER_BYTE)?.is_some();
        if has_users && range_lock::find(&log, USER_BYTE)?.is_none() {
            return Ok(Attachment::Busy);
        }
        let in_use = |mode| range_lock::set(&self.file, mode, IN_USE_BYTE..IN_USE_BYTE + 1);
        match range_lock::find(&self.file, IN_USE_BYTE)? {
            Some((Mode::Shared, _)) => {}
            Some(_) => return Ok(Attachment::Busy),
            None if self.is_read_only => return Ok(Attachment::Unreliable),
            None => {
                if has_users || !in_use(Mode::Exclusive)? {
                    return Ok(Attachment::Busy);
                }
                self.file.write_all_at(&[0; REGION_BYTES], 0)?;
            }
        }
        if !in_use(Mode::Shared)? {
            return Ok(Attachment::Busy);
        }
        range_lock::set(database, Mode::Shared, USER_BYTE..USER_BYTE + 1)?;
        let log = self.log.insert(log);
        range_lock::set(log, Mode::Shared, USER_BYTE..USER_BYTE + 1).map(|_| Attachment::Done)
    }

    pub fn detach(self, database: &File) {
        self.log.iter().for_each(range_lock::release_all);
        let bytes = USER_BYTE..USER_BYTE + 1;
        let _ = range_lock::set(database, Mode::Unlocked, bytes);
    }

    /// Null if the file has no such region, and is not to be extended.
    pub fn region(&mut self, number: usize, extend: bool) -> io::Result<*mut c_void> {
        while self.mappings.len() <= number {
            let (end, length) =
                ((self.mappings.len() + 1) * REGION_BYTES, self.file.metadata()?.len());
            if length < end as u64 {
                if !extend {
                    return Ok(null_mut());
                }
                // On a full disk, writing to a hole through the mapping would kill the process.
                self.file.write_all_at(&vec![0; end - length as usize], length)?;
            }
            let access = match self.is_read_only {
                true => ProtFlags::READ,
                false => ProtFlags::READ | ProtFlags::WRITE,
            };
            // SAFETY: it is a new mapping, of bytes that the file has.
            let start = unsafe { mmap(null_mut(), end, access, MapFlags::SHARED, &self.file, 0)? };
            self.mappings.push(start);
        }
        Ok(self.mappings[number].wrapping_byte_add(number * REGION_BYTES))
    }

    pub fn lock(&self, mode: Mode, first: i64, count: i64) -> io::Result<bool> {
        range_lock::set(&self.file, mode, FIRST_LOCK_BYTE + first..FIRST_LOCK_BYTE + first + count)
    }
}

impl Drop for LogIndex {
    fn drop(&mut self) {
        for (regions, start) in (1..).zip(&self.mappings) {
            // SAFETY: it was mapped with this length, and SQLite has let go of it.
            let _ = unsafe { munmap(*start, regions * REGION_BYTES) };
        }
        range_lock::release_all(&self.file);
    }
}
