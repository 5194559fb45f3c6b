//! Calling the engine from Python: without the GIL, stopping at Ctrl-C, raising typed exceptions.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result, conflicts_of, interrupt};
use pyo3::prelude::*;

const SIGNAL_POLL: Duration = Duration::from_millis(50);

thread_local! {
    /// An exception from Python code that the engine called, on its way through the engine.
    static PENDING: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static CANCELLED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Lets an async task stop the call that a worker thread is making for it.
#[derive(Default)]
#[pyclass(frozen, module = "anabranch._native")]
pub struct Cancellation(Arc<AtomicBool>);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn run<'py>(&self, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let outer = CANCELLED.replace(Some(self.0.clone()));
        let result = work.call0();
        CANCELLED.set(outer);
        result
    }

    fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn raise(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Sql => "SqlError",
        ErrorKind::Constraint => "ConstraintError",
        ErrorKind::MergeConflict => "MergeConflict",
        ErrorKind::InvalidInput => "InvalidInput",
        ErrorKind::NotFound => "NotFound",
        ErrorKind::AlreadyExists => "AlreadyExists",
        ErrorKind::Busy => "Busy",
        ErrorKind::PermissionDenied => "PermissionDenied",
        ErrorKind::LimitExceeded => "LimitExceeded",
        ErrorKind::Corrupt => "Corrupt",
        ErrorKind::Format => "FormatError",
        ErrorKind::Storage => "StorageError",
        ErrorKind::UnknownOutcome => "UnknownOutcome",
        ErrorKind::Workspace => "WorkspaceError",
        ErrorKind::AlreadyPublished => "AlreadyPublished",
        _ => "Error",
    };
    let exception = || {
        let exception = py.import("anabranch._errors")?.call_method1(class, (error.message(),))?;
        if error.kind() == ErrorKind::MergeConflict {
            exception.setattr("conflicts", crate::merge::conflicts(py, conflicts_of(error))?)?;
        }
        Ok(exception)
    };
    exception().map_or_else(|failure| failure, PyErr::from_value)
}

/// Stands in for `exception` inside the engine; [`call`] raises the original.
pub fn carry(exception: PyErr) -> Error {
    PENDING.set(Some(exception));
    Error::new(ErrorKind::Interrupted, "stopped by a Python exception")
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
        interrupt::scope(should_stop, work)
    });
    match PENDING.take() {
        Some(exception) => Err(exception),
        None => result.map_err(|error| raise(py, &error)),
    }
}

pub fn seconds(py: Python<'_>, seconds: f64) -> PyResult<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(raise(py, &Error::invalid(format!("a duration cannot be {seconds} seconds"))));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// A value that threads take turns on, until it is closed.
pub struct Exclusive<T> {
    value: Mutex<Option<T>>,
    user: Mutex<Option<ThreadId>>,
    when_closed: &'static str,
}

impl<T: Send> Exclusive<T> {
    pub fn new(value: T, when_closed: &'static str) -> Self {
        Self { value: Mutex::new(Some(value)), user: Mutex::default(), when_closed }
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.with_slot(py, |slot| {
            work(slot.as_mut().ok_or_else(|| Error::invalid(self.when_closed))?)
        })
    }

    pub fn consume<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.with_slot(py, |slot| {
            work(slot.take().ok_or_else(|| Error::invalid(self.when_closed))?)
        })
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.with_slot(py, |slot| {
            *slot = None;
            Ok(())
        })
    }

    pub fn with_slot<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<T>) -> Result<R> + Send,
    ) -> PyResult<R> {
        call(py, || {
            let user = || self.user.lock().unwrap_or_else(PoisonError::into_inner);
            let this_thread = Some(std::thread::current().id());
            if *user() == this_thread {
                return Err(Error::invalid(
                    "a function or an iterator cannot use the connection that is calling it",
                ));
            }
            let mut slot = self.value.lock().unwrap_or_else(PoisonError::into_inner);
            *user() = this_thread;
            let result = work(&mut slot);
            *user() = None;
            result
        })
    }
}
