//! Room to recurse, on a thread whose stack is the host program's choice and can be tiny.

use crate::platform;

/// Enough for a value that is nested as deeply as we allow. An unoptimized build has larger frames.
pub const USUAL_BYTES: usize = if cfg!(debug_assertions) { 3 << 19 } else { 1 << 20 };
/// Enough for a statement that is nested as deeply as SQLite allows.
pub const LONG_STATEMENT_BYTES: usize = 6 << 20;
/// Only the part that is used takes memory.
const NEW_STACK_BYTES: usize = 16 << 20;

/// Runs `work` on a new stack, if this one has less than `bytes` left.
#[inline]
pub fn with_room<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    run(bytes, &mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

/// Not generic, so that each caller's work is compiled once.
#[inline(never)]
fn run(bytes: usize, work: &mut dyn FnMut()) {
    // To find the end of the main thread's stack, glibc reads the whole map of the process's memory.
    // That takes a millisecond in Python.
    let (main, here) = (platform::sure_main_stack(), position());
    if main.contains(&here) && here - main.start >= bytes {
        return work();
    }
    stacker::maybe_grow(bytes, NEW_STACK_BYTES, work);
}

pub(crate) fn remaining_bytes() -> usize {
    stacker::remaining_stack().unwrap_or(0)
}

/// An address in the caller's frame. The stack grows downwards.
#[inline]
pub(crate) fn position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}
