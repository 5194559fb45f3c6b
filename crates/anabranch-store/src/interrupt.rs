//! Lets a caller stop long work on its own thread, as Ctrl-C must.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::{Error, ErrorKind, Result, budget};

/// About a millisecond of work.
const STEPS_BETWEEN_CHECKS: usize = 1 << 20;

type ShouldStop = Rc<dyn Fn() -> bool>;

thread_local! {
    static SHOULD_STOP: RefCell<Option<ShouldStop>> = const { RefCell::new(None) };
    static IS_SHIELDED: Cell<bool> = const { Cell::new(false) };
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static QUEUED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Runs `work`, whose queries, waits and scans fail as `Interrupted` once `should_stop` is true.
pub fn scope<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<ShouldStop>, bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0.take());
            IS_SHIELDED.set(self.1);
        }
    }
    let _restore = Restore(SHOULD_STOP.replace(Some(Rc::new(should_stop))), IS_SHIELDED.take());
    work()
}

/// Like [`scope`], but whatever could stop the caller stops `work` too.
pub fn also<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    let outer = SHOULD_STOP.with_borrow(Clone::clone);
    scope(move || should_stop() || outer.as_ref().is_some_and(|outer| outer()), work)
}

/// Runs work that others depend on, or that must not be left half done. SQLite is refused no
/// memory for it either.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    scope(
        || false,
        || {
            IS_SHIELDED.set(true);
            budget::exempt(work)
        },
    )
}

pub(crate) fn is_shielded() -> bool {
    IS_SHIELDED.get()
}

/// Runs a call that has already waited for a thread, which counts towards its timeout.
pub fn after_queueing<T>(queued: Duration, work: impl FnOnce() -> T) -> T {
    struct Restore(Duration);
    impl Drop for Restore {
        fn drop(&mut self) {
            QUEUED.set(self.0);
        }
    }
    let _restore = Restore(QUEUED.replace(queued));
    work()
}

/// How long the running call waited before it started.
pub fn time_queued() -> Duration {
    QUEUED.get()
}

/// [`check`], for an inner loop. It only looks once many steps of a few nanoseconds have added up.
#[inline]
pub fn spend(steps: usize) -> Result<()> {
    let sum = STEPS.get().saturating_add(steps);
    STEPS.set(if sum < STEPS_BETWEEN_CHECKS { sum } else { 0 });
    if sum < STEPS_BETWEEN_CHECKS { Ok(()) } else { check() }
}

pub fn check() -> Result<()> {
    // During thread exit the slot may be gone already, and so is whoever could ask to stop.
    let should_stop = SHOULD_STOP.try_with(|slot| slot.borrow().clone()).ok().flatten();
    match should_stop {
        Some(should_stop) if should_stop() => {
            Err(Error::new(ErrorKind::Interrupted, "interrupted"))
        }
        _ => Ok(()),
    }
}
