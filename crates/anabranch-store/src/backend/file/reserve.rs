//! Disk space that the file holds beyond its last page, as the way out of a full disk.
//!
//! - A commit first makes room in the file for its pages. So the log can always be moved into the file,
//!   and then be emptied.
//! - An ordinary commit must also leave the reserve whole. A write that frees space may use it, and may
//!   give it back to the file system, for as long as the log needs it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::format;

/// Enough for the log's index, and for a small commit both in the log and in the file.
const LEAST_BYTES: u64 = 256 << 10;
const MOST_BYTES: u64 = 16 << 20;
/// The file grows by this much at a time, while the disk has it.
const STEP_BYTES: u64 = 256 << 10;

fn with_reserve(used: u64) -> u64 {
    used + (used / 32).clamp(LEAST_BYTES, MOST_BYTES).next_multiple_of(format::PAGE_BYTES)
}

pub(super) fn extend(file: &File, from: u64, to: u64) -> io::Result<()> {
    let set_aside = |()| match fallocate(file, FallocateFlags::empty(), from, to - from) {
        Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(error.into()),
        // A file system that cannot set space aside still gets the length, and is not asked again.
        _ => Ok(()),
    };
    // A failure may have taken all that was free.
    let extended = file.write_all_at(&[0], to - 1).and_then(set_aside);
    extended.or_else(|error| file.set_len(from).and(Err(error)))
}

/// For a commit that leaves `used` bytes of pages. The caller holds the writer lock.
pub(super) fn make_room(file: &File, used: u64, may_use_reserve: bool) -> io::Result<()> {
    let (length, wanted) = (file.metadata()?.len(), with_reserve(used));
    match may_use_reserve {
        true if length < used => extend(file, length, used),
        false if length < wanted => {
            extend(file, length, wanted + STEP_BYTES).or_else(|_| extend(file, length, wanted))
        }
        _ => Ok(()),
    }
}

/// SQLite has cut the database to `used` bytes.
pub(super) fn truncate(file: &File, used: u64) -> io::Result<()> {
    let kept = if used == 0 { 0 } else { with_reserve(used) };
    if file.metadata()?.len() > kept { file.set_len(kept) } else { Ok(()) }
}

/// The caller holds the writer lock, and the log is empty. Otherwise the header may be out of date.
pub(super) fn release(file: &File) -> io::Result<()> {
    file.set_len(format::length_in_use(file)?)
}

/// Takes back as much as the disk has, before another program does. The caller holds the writer lock.
pub(super) fn replenish(file: &File) -> io::Result<()> {
    let (mut length, wanted) = (file.metadata()?.len(), with_reserve(format::length_in_use(file)?));
    let mut step = wanted.saturating_sub(length);
    while length < wanted && step >= format::PAGE_BYTES {
        match extend(file, length, wanted.min(length + step)) {
            Ok(()) => length += step,
            Err(_) => step = step / 2 / format::PAGE_BYTES * format::PAGE_BYTES,
        }
    }
    Ok(())
}

/// It has the pages that the file has shrunk by. The conditions are those of [`release`].
pub(super) fn renew(file: &File) -> io::Result<()> {
    release(file).and_then(|()| file.sync_all()).and_then(|()| replenish(file))
}
