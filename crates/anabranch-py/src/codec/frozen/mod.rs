//! A private copy of a Python value, made to be compared with and cloned quickly.

mod templates;

use anabranch::MAX_NESTING;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
pub(super) use templates::MessageTemplates;

use super::ffi;

/// Two words, because comparing a long conversation is bound by the memory that it reads.
pub(super) enum Frozen {
    /// Immutable, and so shared rather than copied.
    Atom(Py<PyAny>),
    EmptyList,
    EmptyDict,
    List(Box<Items>),
    Tuple(Box<Items>),
    Dict(Box<Dict>),
    Model(Box<Model>),
}

pub(super) struct Items(Vec<Frozen>);

pub(super) struct Dict {
    entries: Vec<(Py<PyAny>, Frozen)>,
    /// Has the keys, since copying a dictionary beats building one.
    template: Py<PyDict>,
    /// A bit for each entry whose value the template has too.
    in_template: u64,
}

/// A Pydantic model, such as a LangChain message.
pub(super) struct Model {
    class: Py<PyType>,
    /// Where a decoder would look the class up.
    module: Py<PyAny>,
    name: Py<PyString>,
    fields: Frozen,
    extra: Frozen,
    fields_set: Py<PyAny>,
}

pub(super) fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_none()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBytes>()
}

/// Stricter than `==`, under which `1`, `1.0` and `True` are the same, and so are `0.0` and `-0.0`.
fn same_atom(ours: &Bound<'_, PyAny>, theirs: &Bound<'_, PyAny>) -> bool {
    if !is_scalar(ours) || !ours.get_type().is(theirs.get_type()) {
        return false;
    }
    match (ours.cast::<PyFloat>(), theirs.cast::<PyFloat>()) {
        (Ok(ours), Ok(theirs)) => ours.value().to_bits() == theirs.value().to_bits(),
        _ => ours.eq(theirs).unwrap_or(false),
    }
}

/// `None` if any item gives `None`.
fn all<T>(items: impl Iterator<Item = PyResult<Option<T>>>) -> PyResult<Option<Vec<T>>> {
    items.collect()
}

impl Frozen {
    /// `None` for a value whose changes we could not see, such as a NumPy array.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        Self::nested(value, 0)
    }

    fn nested(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Option<Self>> {
        static COPY_RULE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, inner) = (value.py(), |item: Bound<'_, PyAny>| Self::nested(&item, depth + 1));
        if is_scalar(value) {
            return Ok(Some(Self::Atom(value.clone().unbind())));
        } else if depth > MAX_NESTING {
            return Ok(None);
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            return Ok(all(list.iter().map(inner))?.map(|items| {
                if items.is_empty() { Self::EmptyList } else { Self::List(Box::new(Items(items))) }
            }));
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            return Ok(
                all(tuple.iter().map(inner))?.map(|items| Self::Tuple(Box::new(Items(items))))
            );
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            let entries =
                dict.copy()?.into_iter().map(|(key, item)| Ok(inner(key)?.zip(inner(item)?)));
            return all(entries)?.map_or(Ok(None), |entries| Self::dict(py, entries));
        }
        let rule = COPY_RULE.import(py, "anabranch._objects", "copy_rule")?.call1((value,))?;
        Ok(match rule.extract::<Option<&str>>()? {
            Some("share") => Some(Self::Atom(value.clone().unbind())),
            Some("model") => {
                let class = value.get_type();
                let fields = inner(value.getattr(intern!(py, "__dict__"))?)?;
                let extra = inner(value.getattr(intern!(py, "__pydantic_extra__"))?)?;
                let fields_set = value.getattr(intern!(py, "__pydantic_fields_set__"))?;
                let fields_set = ffi::new_set(&fields_set)?.unbind();
                let (module, name) = (class.module()?.into_any().unbind(), class.name()?.unbind());
                fields.zip(extra).map(|(fields, extra)| {
                    Self::Model(Box::new(Model {
                        class: class.unbind(),
                        module,
                        name,
                        fields,
                        extra,
                        fields_set,
                    }))
                })
            }
            _ => None,
        })
    }

    /// Whether `value` would serialize as this did. Runs no Python code.
    #[inline]
    pub fn matches(&self, value: &Bound<'_, PyAny>) -> bool {
        match self {
            Self::Atom(atom) => atom.is(value) || same_atom(atom.bind(value.py()), value),
            Self::EmptyList => value.cast_exact::<PyList>().is_ok_and(|list| list.is_empty()),
            Self::EmptyDict => value.cast_exact::<PyDict>().is_ok_and(|dict| dict.is_empty()),
            Self::List(items) => {
                value.cast_exact::<PyList>().is_ok_and(|list| items.match_all(list.iter()))
            }
            Self::Tuple(items) => {
                value.cast_exact::<PyTuple>().is_ok_and(|tuple| items.match_all(tuple.iter()))
            }
            Self::Dict(ours) => value.cast_exact::<PyDict>().is_ok_and(|dict| ours.matches(dict)),
            Self::Model(model) => model.matches(value),
        }
    }

    /// A new, equal value. `None` if one of its classes has since been redefined.
    pub fn thaw<'py>(
        &self,
        py: Python<'py>,
        current: &mut CurrentClasses,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let mut each = |items: &Items| all(items.0.iter().map(|item| item.thaw(py, current)));
        match self {
            Self::Atom(atom) => Ok(Some(atom.bind(py).clone())),
            Self::EmptyList => Ok(Some(PyList::empty(py).into_any())),
            Self::EmptyDict => Ok(Some(PyDict::new(py).into_any())),
            Self::List(items) => {
                each(items)?.map(|items| Ok(PyList::new(py, items)?.into_any())).transpose()
            }
            Self::Tuple(items) => {
                each(items)?.map(|items| Ok(PyTuple::new(py, items)?.into_any())).transpose()
            }
            Self::Dict(ours) => {
                let dict = ours.template.bind(py).copy()?;
                for (index, (key, item)) in ours.entries.iter().enumerate() {
                    if ours.in_template & Dict::bit(index) == 0 {
                        let Some(item) = item.thaw(py, current)? else { return Ok(None) };
                        dict.set_item(key, item)?;
                    }
                }
                Ok(Some(dict.into_any()))
            }
            Self::Model(model) => model.thaw(py, current),
        }
    }

    fn dict(py: Python<'_>, pairs: Vec<(Self, Self)>) -> PyResult<Option<Self>> {
        if pairs.is_empty() {
            return Ok(Some(Self::EmptyDict));
        }
        let (template, mut entries) = (PyDict::new(py), Vec::with_capacity(pairs.len()));
        let mut in_template = 0;
        for (index, (key, item)) in pairs.into_iter().enumerate() {
            let Self::Atom(key) = key else { return Ok(None) };
            let atom = if let Self::Atom(item) = &item { Some(item) } else { None };
            template.set_item(&key, atom)?;
            in_template |= atom.map_or(0, |_| Dict::bit(index));
            entries.push((key, item));
        }
        Ok(Some(Self::Dict(Box::new(Dict { entries, template: template.unbind(), in_template }))))
    }
}

impl Items {
    #[inline(never)]
    fn match_all<'py>(&self, theirs: impl ExactSizeIterator<Item = Bound<'py, PyAny>>) -> bool {
        theirs.len() == self.0.len()
            && self.0.iter().zip(theirs).all(|(ours, theirs)| ours.matches(&theirs))
    }
}

impl Dict {
    /// Entries after the 64th have none.
    fn bit(index: usize) -> u64 {
        if index < 64 { 1 << index } else { 0 }
    }

    #[inline(never)]
    fn matches(&self, dict: &Bound<'_, PyDict>) -> bool {
        let mut entries = self.entries.iter();
        let same = |key: &Bound<'_, PyAny>, item: &Bound<'_, PyAny>| {
            entries.next().is_some_and(|(own, ours)| {
                (own.is(key) || same_atom(own.bind(key.py()), key)) && ours.matches(item)
            })
        };
        ffi::all_entries(dict, same) && entries.next().is_none()
    }
}

/// The addresses of the classes that one load has found to be still current.
#[derive(Default)]
pub(super) struct CurrentClasses(Vec<usize>);

impl Model {
    #[inline(never)]
    fn matches(&self, value: &Bound<'_, PyAny>) -> bool {
        let py = value.py();
        let same = |name, ours: &Frozen| {
            ffi::get_slot(value, name).is_ok_and(|theirs| ours.matches(&theirs))
        };
        value.get_type_ptr() == self.class.as_ptr().cast()
            && same(intern!(py, "__dict__"), &self.fields)
            && same(intern!(py, "__pydantic_extra__"), &self.extra)
    }

    /// False if its class has been redefined.
    fn is_current(&self, py: Python<'_>, current: &mut CurrentClasses) -> PyResult<bool> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if !current.0.contains(&self.class.as_ptr().addr()) {
            let module = MODULES.import(py, "sys", "modules")?.get_item(&self.module)?;
            let defined = module.and_then(|module| module.getattr(self.name.bind(py)).ok());
            if defined.is_some_and(|defined| !defined.is(&self.class)) {
                return Ok(false);
            }
            current.0.push(self.class.as_ptr().addr());
        }
        Ok(true)
    }

    fn thaw<'py>(
        &self,
        py: Python<'py>,
        current: &mut CurrentClasses,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if !self.is_current(py, current)? {
            return Ok(None);
        }
        let Some((fields, extra)) =
            self.fields.thaw(py, current)?.zip(self.extra.thaw(py, current)?)
        else {
            return Ok(None);
        };
        // As Pydantic copies a model: past its validation and its own `__setattr__`.
        let model = ffi::allocate(self.class.bind(py))?;
        ffi::set_slot(&model, intern!(py, "__dict__"), &fields)?;
        ffi::set_slot(&model, intern!(py, "__pydantic_extra__"), &extra)?;
        ffi::set_slot(
            &model,
            intern!(py, "__pydantic_fields_set__"),
            &ffi::new_set(self.fields_set.bind(py))?,
        )?;
        ffi::set_slot(&model, intern!(py, "__pydantic_private__"), py.None().bind(py))?;
        Ok(Some(model))
    }
}
