//! Quick looks at a Python value.

use anabranch::{Error, MAX_NESTING};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};

use super::ffi;
use super::frozen::is_scalar;
use crate::errors::raise;

/// A list item of about this size is worth storing by itself.
const LARGE_BYTES: usize = 128;
/// How many values a fingerprint looks at.
const FINGERPRINT_BUDGET: usize = 96;

/// A hash that usually tells values apart. It only finds a candidate, which is then compared.
pub(super) fn fingerprint(value: &Bound<'_, PyAny>) -> u64 {
    let (mut hash, mut budget) = (0, FINGERPRINT_BUDGET);
    mix_in(value, &mut hash, &mut budget);
    hash
}

fn mix(hash: &mut u64, word: u64) {
    *hash = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
}

fn mix_in(value: &Bound<'_, PyAny>, hash: &mut u64, budget: &mut usize) {
    let Some(rest) = budget.checked_sub(1) else { return };
    *budget = rest;
    let py = value.py();
    mix(hash, value.get_type().as_ptr() as u64);
    if is_scalar(value) {
        // Python remembers the hash of a string.
        mix(hash, value.hash().unwrap_or(0) as u64);
    } else if let Ok(dict) = value.cast_exact::<PyDict>() {
        mix(hash, dict.len() as u64);
        dict.copy()
            .into_iter()
            .flatten()
            .take(rest)
            .for_each(|(_, item)| mix_in(&item, hash, budget));
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        mix(hash, list.len() as u64);
        list.iter().rev().take(rest).for_each(|item| mix_in(&item, hash, budget));
    } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
        tuple.iter().take(rest).for_each(|item| mix_in(&item, hash, budget));
    } else if let Ok(fields) = ffi::get_slot(value, intern!(py, "__dict__")) {
        // A message is told by its id and the length of its content, which saves reading the rest.
        let field = |name| fields.cast_exact::<PyDict>().ok()?.get_item(name).ok()?;
        match field(intern!(py, "id")).filter(|id| !id.is_none()).zip(field(intern!(py, "content")))
        {
            Some((id, content)) => {
                mix_in(&id, hash, budget);
                match content.cast_exact::<PyString>() {
                    Ok(text) => mix(hash, text.len().unwrap_or(0) as u64),
                    Err(_) => mix_in(&content, hash, budget),
                }
            }
            None => mix_in(&fields, hash, budget),
        }
    }
}

pub(super) fn is_large(value: &Bound<'_, PyAny>) -> bool {
    fn spend(value: &Bound<'_, PyAny>, bytes_left: usize) -> Option<usize> {
        let bytes_left = bytes_left.checked_sub(4)?;
        if value.is_exact_instance_of::<PyString>() || value.is_exact_instance_of::<PyBytes>() {
            bytes_left.checked_sub(value.len().ok()?)
        } else if is_scalar(value) {
            Some(bytes_left)
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            dict.iter().try_fold(bytes_left, |left, (key, item)| spend(&item, spend(&key, left)?))
        } else if value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>()
        {
            value.try_iter().ok()?.try_fold(bytes_left, |left, item| spend(&item.ok()?, left))
        } else {
            // Any other object is stored with the names of its module and class.
            None
        }
    }
    spend(value, LARGE_BYTES).is_none()
}

pub(super) fn too_deep(py: Python<'_>) -> PyErr {
    raise(
        py,
        &Error::limit(format!(
            "a value can nest at most {MAX_NESTING} deep, and cannot contain itself"
        )),
    )
}

/// Whether it holds what msgpack cannot: a lone surrogate, or an integer beyond 64 bits.
pub(super) fn needs_stand_ins(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    fn search(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
        static CHILDREN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        if let Ok(text) = value.cast::<PyString>() {
            return Ok(text.to_str().is_err());
        } else if value.is_instance_of::<PyInt>() {
            return Ok(value.extract::<i64>().is_err() && value.extract::<u64>().is_err());
        } else if is_scalar(value) {
            return Ok(false);
        } else if depth > MAX_NESTING {
            return Err(too_deep(py));
        }
        let children: Vec<_> = if let Ok(dict) = value.cast::<PyDict>() {
            dict.iter().flat_map(<[_; 2]>::from).collect()
        } else if let Ok(list) = value.cast::<PyList>() {
            list.iter().collect()
        } else {
            CHILDREN.import(py, "anabranch._objects", "children")?.call1((value,))?.extract()?
        };
        // No short cut, so that the depth is checked everywhere.
        children.iter().try_fold(false, |found, child| Ok(search(child, depth + 1)? || found))
    }
    search(value, 0)
}
