//! Limits on the memory and the temporary disk of a statement, and on their sums in the process.
//!
//! SQLite's memory is counted in its allocator, which can refuse. Rust's allocator cannot, so our own
//! code asks first: with [`require`] for what ends with its statement, and with [`Held`] for what has
//! a life of its own. Small amounts are not counted one by one, so a point read touches nothing that
//! threads share.

mod allocator;
mod meter;

use std::sync::LazyLock;

pub(crate) use allocator::install;
use meter::METER;

use crate::{Error, ErrorKind, Result, interrupt, platform, stack};

/// Our own memory is counted in multiples of this.
const GRAIN_BYTES: usize = 64 << 10;
/// A folder that was full when the process started may have room later.
const LEAST_DISK_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub memory_bytes: usize,
    /// Of temporary files, such as those of a large sort.
    pub disk_bytes: usize,
}

impl Budget {
    const UNLIMITED: Self = Self { memory_bytes: usize::MAX, disk_bytes: usize::MAX };

    /// So many quarters of the memory that the process may use, and of the free temporary space.
    pub fn quarters(memory: usize, disk: usize) -> Self {
        static AVAILABLE: LazyLock<(usize, usize)> =
            LazyLock::new(|| (platform::usable_memory_bytes(), platform::free_temporary_bytes()));
        Self {
            memory_bytes: AVAILABLE.0 / 4 * memory,
            disk_bytes: (AVAILABLE.1 / 4 * disk).max(LEAST_DISK_BYTES),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Resource {
    Memory,
    Disk,
}

/// What a statement needs memory for. Each counts with the most that it has needed.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Reading its text, or one call of a function.
    Work,
    /// One row on its way out.
    Row,
    /// The rows that have been gathered.
    Result,
}

/// Limits what all threads use together. There is no such limit until this is called.
pub fn limit_process(total: Budget) {
    platform::save_address_space();
    meter::set_totals(total);
}

/// Runs a client's request. What its last statement needed stays counted until it ends, since the
/// result has yet to be encoded.
pub fn request<T>(budget: Budget, work: impl FnOnce() -> T) -> T {
    let _scope = meter::Scope::request(Some(budget));
    work()
}

/// Keeps the last statement of a [`request`] inside `work` counted until `work` ends.
pub fn with_reply<T>(work: impl FnOnce() -> T) -> T {
    let _scope = meter::Scope::request(None);
    work()
}

/// Compiles and runs one statement of `length` bytes, with the stack that it needs. SQLite may be
/// refused memory anywhere in `work`, so that must not store a commit.
pub fn statement<T>(budget: Budget, length: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let room = if length < 1024 { stack::USUAL_BYTES } else { stack::LONG_STATEMENT_BYTES };
    stack::with_room(room, || {
        let _scope = meter::Scope::statement(budget);
        work().map_err(explain)
    })
}

/// SQLite reports a refusal as a lack of memory, or as the interrupt that followed it.
fn explain(error: Error) -> Error {
    let refusal = METER.with(meter::Meter::take_refusal);
    refusal
        .filter(|_| matches!(error.kind(), ErrorKind::LimitExceeded | ErrorKind::Interrupted))
        .unwrap_or(error)
}

/// The detail of an error from [`fail_later`]. SQLite has not undone the statement.
pub struct Late;

/// For code that SQLite calls but takes no error from. The statement fails at [`take_failure`].
pub fn fail_later(error: Error) {
    METER.with(|meter| meter.failure.set(Some(error.with_detail(Late))));
}

/// Call it after each step of a statement, before anything is made of its outcome.
#[inline]
pub fn take_failure() -> Result<()> {
    METER.with(|meter| meter.failure.take()).map_or(Ok(()), Err)
}

/// Runs `work`, in which SQLite's memory is counted but never refused.
#[inline]
pub fn exempt<T>(work: impl FnOnce() -> T) -> T {
    let _exemption = meter::Exemption::new();
    work()
}

/// Call it before allocating about so many bytes for the running statement.
#[inline]
pub fn require(purpose: Purpose, bytes: usize) -> Result<()> {
    if bytes < GRAIN_BYTES { Ok(()) } else { METER.with(|it| it.raise(purpose, rounded(bytes))) }
}

/// [`require`], for rows that are returned as they are. Their caller will convert them: Python into
/// objects, and a server into text that can be several times as long.
#[inline]
pub fn require_for_returning(bytes: usize) -> Result<()> {
    if bytes < GRAIN_BYTES {
        return Ok(());
    }
    let copies = if METER.with(meter::Meter::is_in_request) { 6 } else { 2 };
    require(Purpose::Result, bytes.saturating_mul(copies))
}

/// For SQLite's progress handler. It looks for an interrupt if that `is_due`, and also whenever the
/// statement handles values so large that a few of its steps can take long.
#[inline]
pub fn should_stop(is_due: bool) -> bool {
    let (has_large_values, was_refused) =
        METER.try_with(meter::Meter::note_progress).unwrap_or_default();
    // Some aggregates would go on to their last row before they report that they lack memory.
    was_refused || ((is_due || has_large_values) && interrupt::check().is_err())
}

fn rounded(bytes: usize) -> usize {
    bytes.min(usize::MAX / 8) / GRAIN_BYTES * GRAIN_BYTES
}

/// Memory or disk that counts until this is dropped.
#[derive(Debug)]
pub struct Held {
    resource: Resource,
    bytes: usize,
}

impl Default for Held {
    fn default() -> Self {
        Self { resource: Resource::Memory, bytes: 0 }
    }
}

impl Held {
    pub fn memory(bytes: usize) -> Result<Self> {
        let mut held = Self::default();
        held.grow_to(bytes).map(|()| held)
    }

    /// For memory that it is too late to refuse, such as the reply to a write.
    pub fn already_allocated(bytes: usize) -> Self {
        let mut held = Self::default();
        held.set(rounded(bytes));
        held
    }

    pub fn empty_file() -> Self {
        Self { resource: Resource::Disk, bytes: 0 }
    }

    #[inline]
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let bytes = rounded(bytes);
        if bytes > self.bytes {
            METER.with(|it| it.take(self.resource, bytes - self.bytes, bytes))?;
            self.bytes = bytes;
        }
        Ok(())
    }

    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        self.set(rounded(bytes).min(self.bytes));
    }

    #[inline]
    fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            meter::add(self.resource, bytes as isize - self.bytes as isize);
            self.bytes = bytes;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}
