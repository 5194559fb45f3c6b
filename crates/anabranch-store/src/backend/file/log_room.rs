//! Room ahead in the outer file's log.
//!
//! A sync that makes a file longer also writes the file system's own records, which takes half as
//! long again. So when commits outgrow the log, it is lengthened with zeros, and the next ones
//! overwrite those. SQLite ignores whatever follows its last valid frame.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// A log that was lengthened here ends on a multiple of this, which SQLite's frames hardly ever do.
const STEP_BYTES: u64 = 64 << 10;
const MAX_ROOM_BYTES: u64 = 512 << 10;
/// About here SQLite starts the log again from its beginning.
const MAX_LOG_BYTES: u64 = 4 << 20;

/// The caller holds the writer lock and a connection, so nobody else changes the log.
pub(super) fn keep_ahead(database: &Path) -> io::Result<()> {
    let mut log = database.as_os_str().to_owned();
    log.push("-wal");
    let length = fs::metadata(&log)?.len();
    if length.is_multiple_of(STEP_BYTES) || !(STEP_BYTES..MAX_LOG_BYTES).contains(&length) {
        return Ok(());
    }
    let wanted = (length + length.min(MAX_ROOM_BYTES)).next_multiple_of(STEP_BYTES);
    File::options().append(true).open(&log)?.write_all(&vec![0; (wanted - length) as usize])
}
