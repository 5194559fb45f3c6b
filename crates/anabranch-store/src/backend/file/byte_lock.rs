//! Named locks between processes: ranges of the database file, far past its end.
//!
//! The OS frees them when the holder dies. A name's first byte is its turnstile. A waiter holds that
//! while it polls the lock itself, so a busy holder cannot keep retaking it. The lock is one byte
//! longer than its holder's process id, which is how others learn who has it.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::handle::{FileHandle, Shared};
use super::range_lock::{self, Mode};
use crate::backend::Lock;
use crate::backend::locks::{Deadline, Ticket, key_of};
use crate::process::Process;
use crate::{Result, interrupt};

const FIRST_BYTE: i64 = 1 << 62;
/// Each name has 2^23 bytes, and a process id has at most 22 bits.
const BITS_PER_NAME: u32 = 23;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// After this a waiter goes around the turnstile, whose holder may have been stopped.
const LONGEST_AT_TURNSTILE: Duration = Duration::from_millis(500);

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

fn turnstile_of(key: u64) -> i64 {
    FIRST_BYTE + (key >> (BITS_PER_NAME + 3) << BITS_PER_NAME) as i64
}

struct ByteLock {
    file: Arc<FileHandle>,
    /// With the turnstile.
    bytes: Range<i64>,
    process: Process,
    /// Threads share the description, so they exclude each other by this. Released last.
    _ticket: Ticket,
}

pub(super) fn acquire(file: &Shared, name: &str, wait: Duration) -> Result<Option<Lock>> {
    let deadline = Deadline::after(wait);
    let Some(ticket) = file.locks.acquire(name, deadline)? else { return Ok(None) };
    let start = turnstile_of(ticket.key);
    let end = start + 2 + i64::from(file.process_id);
    let (file, process) = (file.handle(), Process::current());
    let lock = ByteLock { file, bytes: start..end, process, _ticket: ticket };
    if !lock.take(start..end)? {
        let in_line = Deadline::after(deadline.remaining().min(LONGEST_AT_TURNSTILE));
        lock.wait_for(start..start + 1, pauses_at_turnstile(), in_line)?;
        if !lock.wait_for(start + 1..end, pauses_next_in_line(), deadline)? {
            return Ok(None);
        }
    }
    lock.set(Mode::Unlocked, start..start + 1)?;
    Ok(Some(Box::new(lock)))
}

/// The id of the other process that holds the lock.
pub(super) fn holder(file: &Shared, name: &str) -> Option<u32> {
    let first = turnstile_of(key_of(name)) + 1;
    let (_, bytes) = file.with_descriptor(|file| range_lock::find(file, first)).ok()??;
    (bytes.end - first - 1).try_into().ok()
}

impl ByteLock {
    fn wait_for(
        &self,
        bytes: Range<i64>,
        mut pauses: impl Iterator<Item = Duration>,
        deadline: Deadline,
    ) -> Result<bool> {
        while !self.take(bytes.clone())? {
            if deadline.remaining().is_zero() {
                return Ok(false);
            }
            interrupt::check()?;
            std::thread::sleep(pauses.next().unwrap_or(LONGEST_PAUSE));
        }
        Ok(true)
    }

    /// A shared lock is all that a read-only descriptor can take. It keeps the writers out too.
    fn take(&self, bytes: Range<i64>) -> Result<bool> {
        self.set(if self.file.is_read_only { Mode::Shared } else { Mode::Exclusive }, bytes)
    }

    fn set(&self, mode: Mode, bytes: Range<i64>) -> Result<bool> {
        self.file.with_descriptor(|file| range_lock::set(file, mode, bytes))
    }
}

impl Drop for ByteLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            // This fails only on a closed descriptor, whose locks are gone already.
            let _ = self.set(Mode::Unlocked, self.bytes.clone());
        }
    }
}
