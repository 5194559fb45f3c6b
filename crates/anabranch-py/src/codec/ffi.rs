//! The few calls of Python's C interface that PyO3 lacks, or wraps too dearly for a loop over
//! every field of every message.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyType};
use pyo3::{Borrowed, ffi};

/// Its keys and values, which are valid until Python code runs.
#[inline]
pub(super) fn entries<'a, 'py>(
    dict: &'a Bound<'py, PyDict>,
) -> impl Iterator<Item = (Borrowed<'a, 'py, PyAny>, Borrowed<'a, 'py, PyAny>)> {
    let (py, mut position) = (dict.py(), 0);
    std::iter::from_fn(move || {
        let (mut key, mut item) = (null_mut(), null_mut());
        // SAFETY: the GIL is held and no Python code runs, so the dictionary keeps what it lends.
        unsafe {
            (ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut item) != 0)
                .then(|| (Borrowed::from_ptr(py, key), Borrowed::from_ptr(py, item)))
        }
    })
}

/// How many of the first items `holds` for. It must run no Python code.
pub(super) fn leading_items<'py>(
    list: &Bound<'py, PyList>,
    mut holds: impl FnMut(usize, &Bound<'py, PyAny>) -> bool,
) -> usize {
    let holds = |index: &usize| {
        // SAFETY: the GIL is held and no Python code runs, so the list keeps its length and items.
        let item = unsafe {
            Borrowed::from_ptr(list.py(), ffi::PyList_GetItem(list.as_ptr(), *index as isize))
        };
        holds(*index, &item)
    };
    (0..list.len()).take_while(holds).count()
}

pub(super) fn references(object: &Bound<'_, PyAny>) -> isize {
    // SAFETY: it is a live object.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// A class of Pydantic models, and where its instances have the slots of `BaseModel`. Looking those
/// up by name would take a third of a comparison.
pub(super) struct ModelClass {
    class: Py<PyType>,
    offsets: [u16; 3],
}

/// What a model consists of. It is valid until Python code runs.
pub(super) struct ModelParts<'a, 'py> {
    /// A new reference, unlike the others.
    pub fields: Bound<'py, PyDict>,
    pub extra: Borrowed<'a, 'py, PyAny>,
    pub fields_set: Borrowed<'a, 'py, PyAny>,
}

fn slot_offset(class: &Bound<'_, PyType>, name: &CStr) -> Option<u16> {
    // SAFETY: a type's members are null, or an array that ends at a null name and lives as it does.
    unsafe {
        let mut next: *const ffi::PyMemberDef =
            ffi::PyType_GetSlot(class.as_type_ptr(), ffi::Py_tp_members).cast();
        while let Some(member) = next.as_ref().filter(|member| !member.name.is_null()) {
            if CStr::from_ptr(member.name) == name && member.type_code == ffi::Py_T_OBJECT_EX {
                return member.offset.try_into().ok();
            }
            next = next.add(1);
        }
    }
    None
}

impl ModelClass {
    /// `None` unless it derives from a `BaseModel` with the slots that we know.
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Option<Self>> {
        static BASE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let base = BASE.import(class.py(), "pydantic", "BaseModel")?;
        // SAFETY: both are types. Unlike `issubclass`, this cannot be overridden.
        let is_model = unsafe { ffi::PyType_IsSubtype(class.as_type_ptr(), base.as_type_ptr()) };
        let slots = [c"__pydantic_extra__", c"__pydantic_fields_set__", c"__pydantic_private__"];
        Ok(match slots.map(|name| slot_offset(base, name)) {
            [Some(extra), Some(fields_set), Some(private)] if is_model != 0 => {
                Some(Self { class: class.clone().unbind(), offsets: [extra, fields_set, private] })
            }
            _ => None,
        })
    }

    pub fn class(&self) -> &Py<PyType> {
        &self.class
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { class: self.class.clone_ref(py), offsets: self.offsets }
    }

    /// `None` if it is of another class, lacks a slot or has private attributes.
    #[inline]
    pub fn parts<'a, 'py>(&self, model: &'a Bound<'py, PyAny>) -> Option<ModelParts<'a, 'py>> {
        if model.get_type_ptr() != self.class.as_ptr().cast() {
            return None;
        }
        let (py, model) = (model.py(), model.as_ptr());
        // SAFETY: an instance of this class has a pointer at each offset, which is null or live.
        // `GenericGetDict` gives a new reference.
        unsafe {
            let slot = |index: usize| {
                let slot = model.byte_add(self.offsets[index].into()).cast::<*mut ffi::PyObject>();
                Borrowed::from_ptr_or_opt(py, *slot)
            };
            let (extra, fields_set) = (slot(0)?, slot(1)?);
            slot(2).filter(|private| private.is_none())?;
            let fields = ffi::PyObject_GenericGetDict(model, null_mut());
            let fields = Bound::from_owned_ptr_or_err(py, fields).ok()?.cast_into_exact().ok()?;
            Some(ModelParts { fields, extra, fields_set })
        }
    }

    /// As Pydantic copies a model: past its validation and its own `__setattr__`.
    pub fn assemble<'py>(
        &self,
        fields: &Bound<'py, PyDict>,
        extra: Bound<'py, PyAny>,
        fields_set: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, class) = (fields.py(), self.class.as_ptr().cast());
        // SAFETY: `GenericNew` ignores its arguments, and gives a new instance whose slots are null.
        // Each slot takes over a reference.
        unsafe {
            let model = ffi::PyType_GenericNew(class, null_mut(), null_mut());
            let model = Bound::from_owned_ptr_or_err(py, model)?;
            let values = [extra, fields_set, py.None().into_bound(py)];
            for (offset, value) in self.offsets.into_iter().zip(values) {
                *model.as_ptr().byte_add(offset.into()).cast() = value.into_ptr();
            }
            match ffi::PyObject_GenericSetDict(model.as_ptr(), fields.as_ptr(), null_mut()) {
                0 => Ok(model),
                _ => Err(PyErr::fetch(py)),
            }
        }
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
