//! Lets a caller stop long work on its own thread, as Ctrl-C must.

use std::cell::RefCell;
use std::rc::Rc;

use crate::{Error, ErrorKind, Result};

type ShouldStop = Rc<dyn Fn() -> bool>;

thread_local! {
    static SHOULD_STOP: RefCell<Option<ShouldStop>> = const { RefCell::new(None) };
}

/// Runs `work`, whose queries, waits and scans fail as `Interrupted` once `should_stop` is true.
pub fn scope<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<ShouldStop>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0.take());
        }
    }
    let _restore = Restore(SHOULD_STOP.replace(Some(Rc::new(should_stop))));
    work()
}

/// Like [`scope`], but whatever could stop the caller stops `work` too.
pub fn also<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    let outer = SHOULD_STOP.with_borrow(Clone::clone);
    scope(move || should_stop() || outer.as_ref().is_some_and(|outer| outer()), work)
}

/// Runs work that others depend on, or that must not be left half done.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    scope(|| false, work)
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
