//! msgpack for the state of a thread without a framework. Other types go through `_plain.py`.

use anabranch::{Error, MAX_NESTING};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};
use rmpv::Value as Pack;

use super::inspect::too_deep;
use crate::call::with_stack;
use crate::errors::raise;

/// An extension adds a list around what it holds, and the reader counts each level twice.
const MAX_DEPTH: usize = 3 * MAX_NESTING + 8;

#[pyfunction]
pub fn pack<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(value.py(), &with_stack(|| to_bytes(value, 0))?))
}

#[pyfunction]
pub fn unpack<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    with_stack(|| from_bytes(py, bytes, 0))
}

fn to_bytes(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Vec<u8>> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &to_pack(value, depth)?)
        .expect("a vector takes any bytes");
    Ok(bytes)
}

fn to_pack(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Pack> {
    let (py, inner) = (value.py(), |item: Bound<'_, PyAny>| to_pack(&item, depth + 1));
    Ok(if depth > MAX_DEPTH {
        return Err(too_deep(py));
    } else if value.is_none() {
        Pack::Nil
    } else if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        value
            .extract::<i64>()
            .map(Pack::from)
            .or_else(|_| value.extract::<u64>().map(Pack::from))?
    } else if let Ok(number) = value.cast::<PyFloat>() {
        number.value().into()
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        bytes.as_bytes().into()
    } else if let Ok(list) = value.cast::<PyList>() {
        Pack::Array(list.iter().map(inner).collect::<PyResult<_>>()?)
    } else if let Ok(dict) = value.cast::<PyDict>() {
        Pack::Map(
            dict.copy()?
                .iter()
                .map(|(key, item)| Ok((inner(key)?, inner(item)?)))
                .collect::<PyResult<_>>()?,
        )
    } else {
        let fields = py.import("anabranch._plain")?.call_method1("to_extension", (value,))?;
        Pack::Ext(0, to_bytes(&fields, depth + 1)?)
    })
}

fn from_bytes<'py>(py: Python<'py>, mut bytes: &[u8], depth: usize) -> PyResult<Bound<'py, PyAny>> {
    let limit = 2 * MAX_DEPTH.checked_sub(depth).ok_or_else(|| too_deep(py))?;
    let value = rmpv::decode::read_value_with_max_depth(&mut bytes, limit);
    let unreadable =
        |error| raise(py, &Error::invalid(format!("a stored value is not msgpack: {error}")));
    from_pack(py, value.map_err(unreadable)?, depth)
}

fn from_pack(py: Python<'_>, value: Pack, depth: usize) -> PyResult<Bound<'_, PyAny>> {
    let inner = |item| from_pack(py, item, depth + 1);
    match value {
        Pack::Nil => Ok(py.None().into_bound(py)),
        Pack::Boolean(flag) => flag.into_bound_py_any(py),
        Pack::Integer(number) if number.is_i64() => number.as_i64().into_bound_py_any(py),
        Pack::Integer(number) => number.as_u64().into_bound_py_any(py),
        Pack::F32(number) => number.into_bound_py_any(py),
        Pack::F64(number) => number.into_bound_py_any(py),
        Pack::String(text) => String::from_utf8_lossy(text.as_bytes()).into_bound_py_any(py),
        Pack::Binary(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        Pack::Array(items) => {
            items.into_iter().map(inner).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Pack::Map(entries) => {
            let dict = PyDict::new(py);
            entries
                .into_iter()
                .try_for_each(|(key, item)| dict.set_item(inner(key)?, inner(item)?))?;
            Ok(dict.into_any())
        }
        Pack::Ext(code, bytes) => {
            let fields = from_bytes(py, &bytes, depth + 1)?;
            py.import("anabranch._plain")?.call_method1("from_extension", (code, fields))
        }
    }
}
