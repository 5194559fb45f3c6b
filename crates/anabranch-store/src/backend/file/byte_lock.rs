//! Named locks between processes: ranges of the database file, far past its end.
//!
//! The OS frees them when the holder dies. A name's first byte is its turnstile. A waiter holds that
//! while it waits for the lock itself, so a busy holder cannot keep retaking it. The lock is one byte
//! longer than its holder's process id, which is how others learn who has it.
//!
//! The system cannot wait for a lock with a timeout. So a waiter sleeps on a word of the commit log,
//! through which the holder wakes it. Before there is a commit log, it looks again after a pause.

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
/// Together about as long as an append takes.
const QUICK_TRIES: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_micros(50);
/// A holder that has died, or has not joined the commit log, wakes nobody.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);
/// After this a waiter goes around the turnstile, whose holder may have been stopped.
const LONGEST_AT_TURNSTILE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    InTurn,
    /// For a lock that is held for microseconds, and would stand idle while the next in line wakes up.
    AtOnceIfFree,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Turnstile,
    Lock,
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
    ticket: Ticket,
}

pub(super) fn acquire(
    file: &Shared,
    name: &str,
    wait: Duration,
    manner: Manner,
) -> Result<Option<Lock>> {
    let deadline = Deadline::after(wait);
    let Some(ticket) = file.locks.acquire(name, deadline)? else { return Ok(None) };
    let start = turnstile_of(ticket.key);
    let end = start + 2 + i64::from(file.process_id);
    let (file, process) = (file.handle(), Process::current());
    let lock = ByteLock { file, bytes: start..end, process, ticket };
    if manner == Manner::AtOnceIfFree {
        for _ in 0..QUICK_TRIES {
            if lock.take(lock.range_of(Part::Lock))? {
                return Ok(Some(Box::new(lock)));
            }
        }
    }
    if !lock.take(start..end)? {
        let in_line = Deadline::after(deadline.remaining().min(LONGEST_AT_TURNSTILE));
        lock.wait_for(Part::Turnstile, in_line)?;
        if !lock.wait_for(Part::Lock, deadline)? {
            return Ok(None);
        }
    }
    lock.release(Part::Turnstile, lock.range_of(Part::Turnstile))?;
    Ok(Some(Box::new(lock)))
}

/// The length of the lock that another process holds.
fn held_bytes(file: &Shared, name: &str) -> Result<Option<i64>> {
    let first = turnstile_of(key_of(name)) + 1;
    let found = file.with_descriptor(|file| range_lock::find(file, first))?;
    Ok(found.map(|(_, bytes)| bytes.end - first))
}

pub(super) fn is_taken(file: &Shared, name: &str) -> Result<bool> {
    Ok(file.locks.is_taken(name) || held_bytes(file, name)?.is_some())
}

/// The id of the other process that holds the lock.
pub(super) fn holder(file: &Shared, name: &str) -> Option<u32> {
    (held_bytes(file, name).ok()?? - 1).try_into().ok()
}

impl ByteLock {
    fn range_of(&self, part: Part) -> Range<i64> {
        match part {
            Part::Turnstile => self.bytes.start..self.bytes.start + 1,
            Part::Lock => self.bytes.start + 1..self.bytes.end,
        }
    }

    fn wait_for(&self, part: Part, deadline: Deadline) -> Result<bool> {
        let (mut pause, take) = (FIRST_PAUSE, || self.take(self.range_of(part)));
        loop {
            let left = deadline.remaining().min(LONGEST_SLEEP);
            let is_taken = match self
                .file
                .with_descriptor(|_| Ok(self.file.commit_log.lock_bells()))?
            {
                Some(bells) => bells.of(self.ticket.key)[part as usize].wait_unless(take, left)?,
                None if take()? => true,
                None => {
                    std::thread::sleep(pause.min(left));
                    pause = (pause + pause / 4).min(LONGEST_SLEEP);
                    false
                }
            };
            if is_taken || left.is_zero() {
                return Ok(is_taken);
            }
            interrupt::check()?;
        }
    }

    /// A shared lock is all that a read-only descriptor can take. It keeps the writers out too.
    fn take(&self, bytes: Range<i64>) -> Result<bool> {
        let mode = if self.file.is_read_only { Mode::Shared } else { Mode::Exclusive };
        self.file.with_descriptor(|file| range_lock::set(file, mode, bytes))
    }

    /// Only one waiter can get the turnstile, and only the one that has it waits for the lock.
    fn release(&self, part: Part, bytes: Range<i64>) -> Result<()> {
        self.file.with_descriptor(|file| {
            range_lock::set(file, Mode::Unlocked, bytes)?;
            if let Some(bells) = self.file.commit_log.lock_bells() {
                bells.of(self.ticket.key)[part as usize].ring(part == Part::Lock);
            }
            Ok(())
        })
    }
}

impl Drop for ByteLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            // This fails only on a closed descriptor, whose locks are gone already.
            let _ = self.release(Part::Lock, self.bytes.clone());
        }
    }
}
