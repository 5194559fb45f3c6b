//! Named locks between processes: byte-range locks on the database file, far past its end.
//!
//! They belong to the open file description, so they do not interfere with SQLite's POSIX locks,
//! and the OS frees them when the holder dies. Each name has two bytes. A waiter holds the first,
//! the turnstile, while it polls the second, so a busy holder cannot keep retaking the lock.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use super::handle::{FileHandle, Shared};
use crate::backend::Lock;
use crate::backend::locks::{Deadline, Ticket};
use crate::process::Process;
use crate::{Result, interrupt};

const FIRST_BYTE: i64 = 1 << 62;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// The lock stands idle until the next in line looks, so it looks often for the length of a commit.
fn pauses_next_in_line() -> impl Iterator<Item = Duration> {
    let first = Duration::from_micros(20);
    iter::repeat_n(first, 30).chain(growing_from(first))
}

/// Whoever is at the turnstile has a whole turn to take it, and eager polling by many waiters
/// would take the processor from the holder.
fn pauses_at_turnstile() -> impl Iterator<Item = Duration> {
    growing_from(Duration::from_micros(500))
}

fn growing_from(first: Duration) -> impl Iterator<Item = Duration> {
    iter::successors(Some(first), |&pause| Some((pause + pause / 4).min(LONGEST_PAUSE)))
}

struct ByteLock {
    file: Arc<FileHandle>,
    turnstile: i64,
    process: Process,
    /// Threads share the description, so they exclude each other by this. Released last.
    _ticket: Ticket,
}

pub(super) fn acquire(file: &Shared, name: &str, wait: Duration) -> Result<Option<Lock>> {
    let deadline = Deadline::after(wait);
    let Some(ticket) = file.locks.acquire(name, deadline)? else { return Ok(None) };
    let turnstile = FIRST_BYTE + (ticket.key >> 4) as i64 * 2;
    let lock =
        ByteLock { file: file.handle(), turnstile, process: Process::current(), _ticket: ticket };
    let taken = lock.set(libc::F_WRLCK, turnstile, 2)?
        || (lock.wait_for(turnstile, pauses_at_turnstile(), deadline)?
            && lock.wait_for(turnstile + 1, pauses_next_in_line(), deadline)?);
    if !taken {
        return Ok(None);
    }
    lock.set(libc::F_UNLCK, turnstile, 1)?;
    Ok(Some(Box::new(lock)))
}

impl ByteLock {
    fn wait_for(
        &self,
        byte: i64,
        mut pauses: impl Iterator<Item = Duration>,
        deadline: Deadline,
    ) -> Result<bool> {
        while !self.set(libc::F_WRLCK, byte, 1)? {
            if deadline.remaining().is_zero() {
                return Ok(false);
            }
            interrupt::check()?;
            std::thread::sleep(pauses.next().unwrap_or(LONGEST_PAUSE));
        }
        Ok(true)
    }

    /// False if another process holds one of the bytes.
    fn set(&self, kind: impl Into<i32>, start: i64, length: i64) -> Result<bool> {
        // SAFETY: all zeros is a valid `flock`, and this kind of lock requires a zero pid.
        let mut request: libc::flock = unsafe { std::mem::zeroed() };
        request.l_type = kind.into() as _;
        request.l_whence = libc::SEEK_SET as _;
        request.l_start = start;
        request.l_len = length;
        self.file.with_descriptor(|file| {
            // SAFETY: the descriptor is open, and `request` outlives the call.
            if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &request) } == 0 {
                return Ok(true);
            }
            let error = io::Error::last_os_error();
            match error.raw_os_error() {
                Some(libc::EAGAIN | libc::EACCES | libc::EINTR) => Ok(false),
                _ => Err(error),
            }
        })
    }
}

impl Drop for ByteLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            // This fails only on a closed descriptor, whose locks are gone already.
            let _ = self.set(libc::F_UNLCK, self.turnstile, 2);
        }
    }
}
