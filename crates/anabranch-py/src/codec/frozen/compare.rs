//! Comparing a Python value with a private copy.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyList, PySet, PyTuple};

use super::{CurrentClasses, Dict, Frozen, Model, is_scalar};
use crate::codec::ffi::{self, ModelParts};

/// What a comparison asks of a value beyond equality.
trait Condition {
    /// For each mutable object, and each that holds one, before its contents are looked at.
    fn of_container(&self, container: &Bound<'_, PyAny>) -> bool;
    fn of_model(&mut self, ours: &Model, model: &Bound<'_, PyAny>, parts: &ModelParts) -> bool;
}

struct Equal;

impl Condition for Equal {
    fn of_container(&self, _: &Bound<'_, PyAny>) -> bool {
        true
    }

    fn of_model(&mut self, _: &Model, _: &Bound<'_, PyAny>, _: &ModelParts) -> bool {
        true
    }
}

/// Nothing tells it from a new clone, and each object in it can be reached only through its parent.
/// So Python code that runs during this comparison cannot change it.
struct AsNew<'a>(&'a mut CurrentClasses);

fn has_no_weak_reference(object: &Bound<'_, PyAny>) -> bool {
    static COUNT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let count = COUNT.import(object.py(), "weakref", "getweakrefcount");
    count.and_then(|count| count.call1((object,))?.is_truthy()).is_ok_and(|has_any| !has_any)
}

impl Condition for AsNew<'_> {
    fn of_container(&self, container: &Bound<'_, PyAny>) -> bool {
        ffi::references(container) == 1
    }

    fn of_model(&mut self, ours: &Model, model: &Bound<'_, PyAny>, parts: &ModelParts) -> bool {
        let (py, fields_set) = (model.py(), &*parts.fields_set);
        self.of_container(model)
            && ffi::references(&parts.fields) == 2
            && has_no_weak_reference(model)
            && self.of_container(fields_set)
            && fields_set.is_exact_instance_of::<PySet>()
            && has_no_weak_reference(fields_set)
            && fields_set.eq(&ours.fields_set).unwrap_or(false)
            && ours.is_current(py, self.0).unwrap_or(false)
    }
}

/// Stricter than `==`, under which `1`, `1.0` and `True` are the same, and so are `0.0` and `-0.0`.
fn same_atom(ours: &Bound<'_, PyAny>, theirs: &Bound<'_, PyAny>) -> bool {
    if !is_scalar(ours) || ours.get_type_ptr() != theirs.get_type_ptr() {
        return false;
    }
    match (ours.cast_exact::<PyFloat>(), theirs.cast_exact::<PyFloat>()) {
        (Ok(ours), Ok(theirs)) => ours.value().to_bits() == theirs.value().to_bits(),
        _ => ours.eq(theirs).unwrap_or(false),
    }
}

impl Frozen {
    /// Whether `value` would serialize as this did. Runs no Python code.
    pub fn matches(&self, value: &Bound<'_, PyAny>) -> bool {
        self.compare(value, &mut Equal)
    }

    /// Whether a clone is unchanged, and nothing but the caller's one reference leads into it.
    pub fn is_as_new(&self, clone: &Bound<'_, PyAny>, current: &mut CurrentClasses) -> bool {
        self.compare(clone, &mut AsNew(current))
    }

    #[inline(always)]
    fn compare(&self, value: &Bound<'_, PyAny>, also: &mut impl Condition) -> bool {
        match self {
            Self::Atom(atom) => atom.is(value) || same_atom(atom.bind(value.py()), value),
            Self::EmptyList => {
                also.of_container(value)
                    && value.cast_exact::<PyList>().is_ok_and(|it| it.is_empty())
            }
            Self::EmptyDict => {
                also.of_container(value)
                    && value.cast_exact::<PyDict>().is_ok_and(|it| it.is_empty())
            }
            _ => self.compare_contents(value, also),
        }
    }

    fn compare_contents(&self, value: &Bound<'_, PyAny>, also: &mut impl Condition) -> bool {
        match self {
            Self::Model(ours) => ours.class.parts(value).is_some_and(|parts| {
                also.of_model(ours, value, &parts)
                    && ours.extra.compare(&parts.extra, also)
                    && ours.fields.compare(&parts.fields, also)
            }),
            Self::Dict(ours) => {
                also.of_container(value)
                    && value.cast_exact().is_ok_and(|it| ours.compare(it, also))
            }
            Self::List(ours) => value.cast_exact::<PyList>().is_ok_and(|list| {
                also.of_container(list)
                    && list.len() == ours.0.len()
                    && ffi::leading_items(list, |at, it| ours.0[at].compare(it, also))
                        == ours.0.len()
            }),
            Self::Tuple(ours) => value.cast_exact::<PyTuple>().is_ok_and(|tuple| {
                // There is only one empty tuple.
                (tuple.is_empty() || also.of_container(tuple))
                    && tuple.len() == ours.0.len()
                    && ours.0.iter().zip(tuple.iter_borrowed()).all(|(a, b)| a.compare(&b, also))
            }),
            Self::Atom(_) | Self::EmptyList | Self::EmptyDict => false,
        }
    }
}

impl Dict {
    fn compare(&self, dict: &Bound<'_, PyDict>, also: &mut impl Condition) -> bool {
        dict.len() == self.entries.len()
            && self.entries.iter().zip(ffi::entries(dict)).all(|((own, ours), (key, item))| {
                (own.is(&*key) || same_atom(own.bind(key.py()), &key)) && ours.compare(&item, also)
            })
    }
}
