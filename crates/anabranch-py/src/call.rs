//! Calling the engine from Python: without the GIL, and stopping at Ctrl-C.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result, interrupt, stack};
use pyo3::prelude::*;

use crate::errors::raise;

const SIGNAL_POLL: Duration = Duration::from_millis(50);

thread_local! {
    /// An exception from Python code that the engine called, on its way through the engine.
    static PENDING: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static CANCELLED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Lets an async task stop the call that a worker thread is making for it. The call's `timeout`
/// counts from when this was made.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Cancellation(Arc<AtomicBool>, Instant);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    fn run<'py>(&self, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let outer = CANCELLED.replace(Some(self.0.clone()));
        let result = interrupt::after_queueing(self.1.elapsed(), || work.call0());
        CANCELLED.set(outer);
        result
    }

    fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Stands in for `exception` inside the engine. [`call`] raises the original.
pub fn carry(exception: PyErr) -> Error {
    PENDING.set(Some(exception));
    Error::new(ErrorKind::Interrupted, "stopped by a Python exception")
}

/// Python's threads can have tiny stacks.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stack::with_room(stack::USUAL_BYTES, work)
}

pub fn call<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let result = py.detach(|| {
        let (last_poll, stopped) = (Cell::new(Instant::now()), Cell::new(false));
        let cancelled = CANCELLED.with_borrow(Clone::clone);
        let should_stop = move || {
            if !stopped.get() && last_poll.get().elapsed() >= SIGNAL_POLL {
                let signalled = Python::try_attach(|py| py.check_signals()).and_then(Result::err);
                stopped.set(signalled.map(carry).is_some());
                last_poll.set(Instant::now());
            }
            stopped.get() || cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
        };
        interrupt::scope(should_stop, || with_stack(work))
    });
    match PENDING.take() {
        Some(exception) => Err(exception),
        None => result.map_err(|error| raise(py, &error)),
    }
}
