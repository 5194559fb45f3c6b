//! Surviving `fork()`.
//!
//! A child shares the locks of each descriptor that it inherits, and would keep them alive after its
//! parent's death. Every outer connection is therefore closed just before a fork, and reopened on
//! demand. Everything else that a child inherits is abandoned, never dropped.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Once, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rusqlite::ffi;

use crate::Unpoisoned;
use crate::backend::file::handle::{self, Quiesced};

static FORKS: AtomicU32 = AtomicU32::new(0);
static FIRST_GATE: RwLock<()> = RwLock::new(());
static GATE: AtomicPtr<RwLock<()>> = AtomicPtr::new((&raw const FIRST_GATE).cast_mut());

thread_local! {
    static FORKING: RefCell<Option<(Quiesced, RwLockWriteGuard<'static, ()>)>> =
        const { RefCell::new(None) };
}

/// Mutexes that any SQLite call may take, and that a child must not inherit locked.
const SQLITE_MUTEXES: [i32; 3] =
    [ffi::SQLITE_MUTEX_STATIC_MAIN, ffi::SQLITE_MUTEX_STATIC_PRNG, ffi::SQLITE_MUTEX_STATIC_MEM];

/// Remembers which process made a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// False in a child that inherited the value.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// Sets up SQLite and the fork handlers. Call it before the first use of either.
pub fn initialize() {
    static ONCE: Once = Once::new();
    // SAFETY: the option takes one int, and is refused harmlessly if the host program has already
    // started SQLite. The handlers are plain functions that live as long as the process.
    ONCE.call_once(|| unsafe {
        // The statistics put one global mutex around every allocation.
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
        crate::budget::install();
        ffi::sqlite3_initialize();
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
}

fn gate() -> &'static RwLock<()> {
    // SAFETY: it points to a static or to a leaked box, and changes only while there is one thread.
    unsafe { &*GATE.load(Ordering::Relaxed) }
}

/// Makes `fork()` wait. Never take it twice on one thread.
pub(crate) fn delay_fork() -> RwLockReadGuard<'static, ()> {
    gate().read().unpoisoned()
}

extern "C" fn before_fork() {
    let gate = gate().write().unpoisoned();
    FORKING.set(Some((handle::quiesce(), gate)));
    for id in SQLITE_MUTEXES {
        // SAFETY: static mutexes always exist once SQLite is initialized.
        unsafe { ffi::sqlite3_mutex_enter(ffi::sqlite3_mutex_alloc(id)) }
    }
}

extern "C" fn in_parent() {
    resume();
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    if let Some((files, closed_gate)) = resume() {
        // Opening it would wake the parent's threads that wait at it, which on macOS is a crash.
        std::mem::forget(closed_gate);
        GATE.store(Box::leak(Box::default()), Ordering::Relaxed);
        files.abandon();
    }
}

fn resume() -> Option<(Quiesced, RwLockWriteGuard<'static, ()>)> {
    for id in SQLITE_MUTEXES {
        // SAFETY: `before_fork` entered it on this thread.
        unsafe { ffi::sqlite3_mutex_leave(ffi::sqlite3_mutex_alloc(id)) }
    }
    FORKING.take()
}
