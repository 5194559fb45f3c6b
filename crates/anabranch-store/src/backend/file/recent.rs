//! The log's generation, the records and the last packs that a connection has read since the last
//! commit to the outer file.
//!
//! Every read of a branch starts with its record, and a transaction on the outer file costs two
//! system calls. SQLite rewrites the header of its shared WAL index at each commit of any process,
//! so while that header is unchanged, so is every row.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use rusqlite::{Connection, ffi};

use super::commit_log::{Generation, stored_generation};
use super::packs::{self, Pack};
use super::records;
use crate::Result;
use crate::backend::ObjectId;

const MAX_RECORDS: usize = 16;
const MAX_RECORD_BYTES: usize = 1024;
/// A scan is broken by reads of deltas and of the page map.
const SCANS: usize = 3;
/// An object this close to one that was just read is taken to be part of a scan.
const SCAN_SLOTS: u64 = 2;
const INDEX_REGION_BYTES: i32 = 32 << 10;
/// The header is there twice, and a writer changes the second copy first.
const HEADER_WORDS: usize = 24;

type Header = [u32; HEADER_WORDS];

/// Each connection has its own: a new index may start with the header of an earlier one, but there
/// is no new index while a connection is open.
#[derive(Default)]
pub(super) struct Recent {
    /// Until a read has succeeded, the connection may not have the index.
    has_read: bool,
    /// A connection that only reads may never have it.
    is_off: bool,
    index: Option<Index>,
    header: Option<Header>,
    generation: Option<Option<Generation>>,
    records: Vec<(String, Option<Vec<u8>>)>,
    /// In both, the newest comes first.
    packs: [Option<Pack>; SCANS],
    last_read: [Option<ObjectId>; SCANS],
}

/// In each method, `connection` is always the same, is in WAL mode, and has no transaction open.
impl Recent {
    pub fn new(is_off: bool) -> Self {
        Self { is_off, ..Self::default() }
    }

    pub fn generation(&mut self, connection: &Connection) -> Result<Option<Generation>> {
        let can_keep = self.catch_up(connection);
        let generation = self.generation.map_or_else(|| stored_generation(connection), Ok)?;
        (self.has_read, self.generation) = (true, can_keep.then_some(generation));
        Ok(generation)
    }

    pub fn record(&mut self, connection: &Connection, name: &str) -> Result<Option<Vec<u8>>> {
        let can_keep = self.catch_up(connection);
        if let Some((_, record)) = self.records.iter().find(|(known, _)| known == name) {
            return Ok(record.clone());
        }
        let record = records::read(connection, name)?;
        self.has_read = true;
        if self.records.len() == MAX_RECORDS {
            self.records.clear();
        }
        if can_keep && is_small(&record) {
            self.records.push((name.to_owned(), record.clone()));
        }
        Ok(record)
    }

    pub fn object(&mut self, connection: &Connection, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let can_keep = self.catch_up(connection);
        let is_near = |last: &ObjectId| last.bits().abs_diff(id.bits()) <= SCAN_SLOTS;
        let is_scanning = can_keep && self.last_read.iter().flatten().any(is_near);
        put_first(&mut self.last_read, id);
        if let Some(bytes) = self.packs.iter().flatten().find_map(|pack| pack.get(id)) {
            return Ok(Some(bytes.to_vec()));
        }
        let (bytes, pack) = packs::read(connection, id, is_scanning)?.unzip();
        self.has_read = true;
        if let Some(pack) = pack.flatten().filter(|_| can_keep) {
            put_first(&mut self.packs, pack);
        }
        Ok(bytes)
    }

    /// Forgets all if there has been a commit. False if the header could not be read.
    ///
    /// What is read next may be from a later commit, but is then forgotten before it is used.
    fn catch_up(&mut self, connection: &Connection) -> bool {
        if self.index.is_none() && self.has_read && !self.is_off {
            self.index = Index::of(connection);
        }
        let now = self.index.as_ref().and_then(Index::header);
        if now != self.header {
            (self.header, self.generation, self.packs) = (now, None, Default::default());
            self.records.clear();
        }
        now.is_some()
    }
}

fn put_first<T>(items: &mut [Option<T>], item: T) {
    items.rotate_right(1);
    items[0] = Some(item);
}

fn is_small(record: &Option<Vec<u8>>) -> bool {
    record.as_ref().is_none_or(|bytes| bytes.len() <= MAX_RECORD_BYTES)
}

/// The start of a connection's mapping of the index.
struct Index(NonNull<[AtomicU32; HEADER_WORDS]>);

// SAFETY: it points to atomics, and goes from thread to thread with its connection.
unsafe impl Send for Index {}

impl Index {
    fn of(connection: &Connection) -> Option<Self> {
        let (mut file, mut region): (*mut ffi::sqlite3_file, *mut c_void) =
            (null_mut(), null_mut());
        // SAFETY: the connection is open and in use by this thread alone.
        unsafe {
            let (control, target) = (ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
            ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), control, target);
            let map = file.as_ref()?.pMethods.as_ref()?.xShmMap?;
            map(file, 0, INDEX_REGION_BYTES, 0, &raw mut region);
        }
        NonNull::new(region.cast()).map(Self)
    }

    /// `None` while a writer is changing it.
    fn header(&self) -> Option<Header> {
        // SAFETY: the connection has read its log, so the first region of the index stays mapped until
        // the connection closes. Other processes write it, hence the atomic loads.
        let words = unsafe { self.0.as_ref() };
        let header: Header = words.each_ref().map(|word| word.load(Ordering::Acquire));
        let (first, second) = header.split_at(HEADER_WORDS / 2);
        (first == second).then_some(header)
    }
}
