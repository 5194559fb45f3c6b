//! The kinds of argument that many operations take. Python passes on what the user gave.

use std::time::Duration;

use anabranch::{Error, Params, Point, Row, Timestamp};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyString};

use crate::errors::raise;
use crate::sql_values;

/// A `Point` of `_branch.py`.
pub struct PyPoint(Point);

impl FromPyObject<'_, '_> for PyPoint {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        static ADAPT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let plain = match given.is_instance_of::<PyString>() {
            true => given.to_owned(),
            false => {
                ADAPT.import(given.py(), "anabranch._branch", "adapt_point")?.call1((given,))?
            }
        };
        Ok(Self(match plain.cast::<PyString>() {
            Ok(text) => text.to_str()?.into(),
            Err(_) => Timestamp::from_micros(plain.extract()?).into(),
        }))
    }
}

impl From<PyPoint> for Point {
    fn from(point: PyPoint) -> Self {
        point.0
    }
}

/// A `Duration` of `_time.py`. Infinity is [`Duration::MAX`].
pub struct PyDuration(pub Duration);

impl FromPyObject<'_, '_> for PyDuration {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        static ADAPT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = given.py();
        let seconds = match given.cast::<PyFloat>() {
            Ok(seconds) => seconds.value(),
            Err(_) => {
                ADAPT.import(py, "anabranch._time", "to_seconds")?.call1((given,))?.extract()?
            }
        };
        if seconds.is_nan() || seconds < 0.0 {
            let message = format!("a duration cannot be {seconds} seconds");
            return Err(raise(py, &Error::invalid(message)));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

impl From<PyDuration> for Duration {
    fn from(duration: PyDuration) -> Self {
        duration.0
    }
}

/// A row's primary key, as a mapping.
pub struct PyKey(pub Row);

impl FromPyObject<'_, '_> for PyKey {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match sql_values::params(&given)? {
            Params::Named(cells) => Ok(Self(cells.into_iter().collect())),
            _ => Err(raise(given.py(), &Error::invalid("a key is a mapping, such as {\"id\": 4}"))),
        }
    }
}
