//! The few calls of Python's C interface that PyO3 lacks, or wraps too dearly for a loop over
//! every field of every message.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};
use pyo3::{Borrowed, ffi};

/// Whether `holds` for every key and value. It must run no Python code.
pub(super) fn all_entries<'py>(
    dict: &Bound<'py, PyDict>,
    mut holds: impl FnMut(&Bound<'py, PyAny>, &Bound<'py, PyAny>) -> bool,
) -> bool {
    let (mut position, mut key, mut item) = (0, null_mut(), null_mut());
    // SAFETY: the GIL is held and no Python code runs, so the dictionary keeps what it lends.
    unsafe {
        while ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut item) != 0 {
            if !holds(&Borrowed::from_ptr(dict.py(), key), &Borrowed::from_ptr(dict.py(), item)) {
                return false;
            }
        }
    }
    true
}

/// An instance with no attribute set.
pub(super) fn allocate<'py>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: `class` is a type, the arguments are unused, and the result is a new reference.
    unsafe {
        Bound::from_owned_ptr_or_err(
            class.py(),
            ffi::PyType_GenericNew(class.as_type_ptr(), null_mut(), null_mut()),
        )
    }
}

/// `object.__getattribute__`, whatever the class has made of attributes.
pub(super) fn get_slot<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: both are live objects, and the result is a new reference.
    unsafe {
        Bound::from_owned_ptr_or_err(
            object.py(),
            ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr()),
        )
    }
}

/// `object.__setattr__`.
pub(super) fn set_slot(
    object: &Bound<'_, PyAny>,
    name: &Bound<'_, PyString>,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    // SAFETY: all three are live objects.
    let status =
        unsafe { ffi::PyObject_GenericSetAttr(object.as_ptr(), name.as_ptr(), value.as_ptr()) };
    if status == 0 { Ok(()) } else { Err(PyErr::fetch(object.py())) }
}

/// A set of strings can be in no cycle, so the collector is spared from looking through it.
pub(super) fn new_set<'py>(names: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: `names` is a live object, and the result is a new reference. A set may be untracked.
    unsafe {
        let set = Bound::from_owned_ptr_or_err(names.py(), ffi::PySet_New(names.as_ptr()))?;
        ffi::PyObject_GC_UnTrack(set.as_ptr().cast());
        Ok(set)
    }
}

/// Thousands of new objects would set off collections that can free none of them.
pub(super) fn without_gc<T>(_: Python<'_>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the GIL is held.
    let was_enabled = unsafe { ffi::PyGC_Disable() } != 0;
    let result = work();
    if was_enabled {
        // SAFETY: the GIL is held.
        unsafe { ffi::PyGC_Enable() };
    }
    result
}
