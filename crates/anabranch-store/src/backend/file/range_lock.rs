//! Locks on ranges of a file's bytes, which belong to one open file description.
//!
//! They conflict with the POSIX locks that stock SQLite takes, those of this process too. But a POSIX
//! lock ends when the process closes any descriptor of the file, and these do not.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Shared,
    Exclusive,
    Unlocked,
}

fn request(
    file: &File,
    command: libc::c_int,
    mode: Mode,
    bytes: Range<i64>,
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, and this kind of lock requires a zero pid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = match mode {
        Mode::Shared => libc::F_RDLCK,
        Mode::Exclusive => libc::F_WRLCK,
        Mode::Unlocked => libc::F_UNLCK,
    } as _;
    (lock.l_whence, lock.l_start) = (libc::SEEK_SET as _, bytes.start);
    lock.l_len = bytes.end - bytes.start;
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock),
        _ => Err(io::Error::last_os_error()),
    }
}

/// False if another description's lock is in the way.
pub(super) fn set(file: &File, mode: Mode, bytes: Range<i64>) -> io::Result<bool> {
    match request(file, libc::F_OFD_SETLK, mode, bytes) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES | libc::EINTR)) =>
        {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

pub(super) fn find(file: &File, byte: i64) -> io::Result<Option<(Mode, Range<i64>)>> {
    find_in(file, byte..byte + 1)
}

/// Another description's lock on any of `bytes`, with all the bytes that it covers.
pub(super) fn find_in(file: &File, bytes: Range<i64>) -> io::Result<Option<(Mode, Range<i64>)>> {
    let lock = request(file, libc::F_OFD_GETLK, Mode::Exclusive, bytes)?;
    let mode =
        if lock.l_type == libc::F_RDLCK as libc::c_short { Mode::Shared } else { Mode::Exclusive };
    let is_locked = lock.l_type != libc::F_UNLCK as libc::c_short;
    Ok(is_locked.then(|| (mode, lock.l_start..lock.l_start + lock.l_len)))
}

/// Closing is not enough while a child that is being spawned has a copy of the descriptor.
pub(super) fn release_all(file: &File) {
    let _ = set(file, Mode::Unlocked, 0..0);
}
