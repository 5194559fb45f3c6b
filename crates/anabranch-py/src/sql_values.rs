//! Parameters from Python, and results to it.

use anabranch::{Error, Params, Rows, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::errors::raise;
use crate::postgres;

/// Columns, rows, row count and last rowid.
pub type PyRows<'py> = (Vec<String>, Bound<'py, PyList>, i64, Option<i64>);

pub fn value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let is_plain = object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_none()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyBytes>();
    if is_plain {
        return adapted_value(object);
    }
    // Even a subclass of those may have an adapter.
    static ADAPT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let adapt = ADAPT.import(object.py(), "anabranch._parameters", "adapt_value")?;
    adapted_value(&adapt.call1((object,))?)
}

pub fn adapted_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let py = object.py();
    Ok(if object.is_none() {
        Value::Null
    } else if let Ok(text) = object.cast::<PyString>() {
        let refused = |_| {
            Error::invalid(
                "the text holds a lone surrogate, which SQL text cannot; store it as bytes",
            )
        };
        text.to_str().map_err(|error| raise(py, &refused(error)))?.into()
    } else if object.is_instance_of::<PyInt>() {
        let refused = |_| Error::limit("an SQL integer has 64 bits; store a larger one as text");
        Value::Integer(object.extract().map_err(|error: PyErr| raise(py, &refused(error)))?)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Value::Real(number.value())
    } else {
        object.cast::<PyBytes>()?.as_bytes().into()
    })
}

fn positional<'py>(items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>) -> PyResult<Params> {
    let mut values = Vec::with_capacity(items.len());
    for item in items {
        values.push(value(&item)?);
    }
    Ok(Params::Positional(values))
}

pub fn params(object: &Bound<'_, PyAny>) -> PyResult<Params> {
    if let Ok(named) = object.cast::<PyDict>() {
        let pairs = named.iter().map(|(name, item)| Ok((name.extract()?, value(&item)?)));
        return pairs.collect::<PyResult<_>>().map(Params::Named);
    }
    if let Ok(tuple) = object.cast::<PyTuple>() {
        return positional(tuple.iter());
    }
    if let Ok(list) = object.cast::<PyList>() {
        return positional(list.iter());
    }
    params(
        &object
            .py()
            .import("anabranch._parameters")?
            .call_method1("adapt_parameters", (object,))?,
    )
}

pub fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Integer(number) => number.into_bound_py_any(py),
        Value::Real(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Blob(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
    }
}

pub fn tuple(py: Python<'_>, values: Vec<Value>) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, values.into_iter().map(Cell))
}

struct Cell(Value);

impl<'py> IntoPyObject<'py> for Cell {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_python(py, self.0)
    }
}

pub fn rows(py: Python<'_>, rows: Rows) -> PyResult<PyRows<'_>> {
    let tuples = rows.rows.into_iter().map(|row| tuple(py, row)).collect::<PyResult<Vec<_>>>()?;
    let list = PyList::new(py, tuples)?;
    Ok((
        rows.columns,
        if rows.types.is_empty() { list } else { postgres::load_rows(&rows.types, list)? },
        rows.changed.map_or(-1, |count| count as i64),
        rows.last_rowid,
    ))
}

/// The reverse of [`rows`].
pub fn rows_of(record: &Bound<'_, PyAny>) -> PyResult<Rows> {
    let (columns, tuples, count, last_rowid): PyRows<'_> = record.extract()?;
    let row = |row: Bound<'_, PyAny>| row.try_iter()?.map(|cell| value(&cell?)).collect();
    let mut rows = Rows::default();
    rows.rows = tuples.iter().map(row).collect::<PyResult<_>>()?;
    (rows.columns, rows.changed, rows.last_rowid) = (columns, count.try_into().ok(), last_rowid);
    Ok(rows)
}
