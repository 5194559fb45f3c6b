//! A handle that Python's threads share, and that only one of them can use at a time.

use std::sync::{Mutex, PoisonError};
use std::thread::ThreadId;

use anabranch::{Error, Result};
use pyo3::prelude::*;

use crate::call::call;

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
