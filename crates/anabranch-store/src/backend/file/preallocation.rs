//! Room ahead in the outer file's log.
//!
//! A sync that makes a file longer also writes the file system's own records, which takes half as
//! long again. So when commits outgrow the log, it is lengthened with zeros, and the next ones
//! overwrite those. SQLite ignores whatever follows its last valid frame.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::format::PAGE_BYTES;
use super::pairing::log_path;

/// A log that was lengthened here ends on a multiple of this, which SQLite's frames hardly ever do.
const STEP_BYTES: u64 = 64 << 10;
const MAX_ROOM_BYTES: u64 = 512 << 10;
/// About here SQLite starts the log again from its beginning.
const MAX_LOG_BYTES: u64 = 4 << 20;
const FRAME_BYTES: u64 = 24 + PAGE_BYTES;

/// What a connection last saw of the log: the bytes in use, and its length.
#[derive(Default)]
pub(super) struct LogPreallocator(Cell<(u64, u64)>);

impl LogPreallocator {
    /// The caller holds the writer lock and a connection, so nobody else changes the log.
    pub fn keep_ahead(&self, database: &Path, frames: u32) -> io::Result<()> {
        let ((used_before, length), used) = (self.0.get(), u64::from(frames) * FRAME_BYTES);
        // Asking for a file's length makes its next write slower.
        let is_known = (used_before..length).contains(&used);
        self.0.set((used, if is_known { length } else { lengthen(database)? }));
        Ok(())
    }
}

/// Gives the log's length.
fn lengthen(database: &Path) -> io::Result<u64> {
    let log = log_path(database);
    let length = fs::metadata(&log)?.len();
    if length.is_multiple_of(STEP_BYTES) || length >= MAX_LOG_BYTES {
        return Ok(length);
    }
    let wanted = (length + length.min(MAX_ROOM_BYTES)).next_multiple_of(STEP_BYTES);
    File::options().append(true).open(&log)?.write_all(&vec![0; (wanted - length) as usize])?;
    Ok(wanted)
}
