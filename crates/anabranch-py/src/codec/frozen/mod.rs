//! A private copy of a Python value, made to be compared with and cloned quickly.

mod compare;
mod templates;

use anabranch::MAX_NESTING;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
pub(super) use templates::{MessageTemplates, PYDANTIC_EXTENSION, shape_of};

use super::ffi::{self, ModelClass};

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
    class: ModelClass,
    /// Where a decoder would look the class up.
    module: Py<PyAny>,
    name: Py<PyString>,
    fields: Dict,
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
            if dict.is_empty() {
                return Ok(Some(Self::EmptyDict));
            }
            return Ok(Dict::of(dict, depth)?.map(|dict| Self::Dict(Box::new(dict))));
        }
        let rule = COPY_RULE.import(py, "anabranch._objects", "copy_rule")?.call1((value,))?;
        Ok(match rule.extract::<Option<&str>>()? {
            Some("share") => Some(Self::Atom(value.clone().unbind())),
            Some("model") => Model::of(value, depth)?.map(|model| Self::Model(Box::new(model))),
            _ => None,
        })
    }

    /// About what a clone takes, which shares the atoms.
    pub fn clone_bytes(&self) -> u64 {
        match self {
            Self::Atom(_) => 0,
            Self::EmptyList | Self::EmptyDict => 64,
            Self::List(items) | Self::Tuple(items) => {
                64 + items.0.iter().map(|item| 8 + item.clone_bytes()).sum::<u64>()
            }
            Self::Dict(dict) => dict.clone_bytes(),
            // Most of this is the set of its fields' names.
            Self::Model(model) => 800 + model.fields.clone_bytes() + model.extra.clone_bytes(),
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
            Self::Dict(dict) => Ok(dict.thaw(py, current)?.map(Bound::into_any)),
            Self::Model(model) => model.thaw(py, current),
        }
    }
}

impl Dict {
    fn of(dict: &Bound<'_, PyDict>, depth: usize) -> PyResult<Option<Self>> {
        let (template, mut in_template) = (dict.copy()?, 0);
        let (mut entries, inner) = (Vec::with_capacity(dict.len()), depth + 1);
        for (index, (key, item)) in template.iter().enumerate() {
            let Some(Frozen::Atom(key)) = Frozen::nested(&key, inner)? else { return Ok(None) };
            let Some(item) = Frozen::nested(&item, inner)? else { return Ok(None) };
            match item {
                Frozen::Atom(_) => in_template |= Self::bit(index),
                _ => template.set_item(&key, dict.py().None())?,
            }
            entries.push((key, item));
        }
        Ok(Some(Self { entries, template: template.unbind(), in_template }))
    }

    /// Entries after the 64th have none.
    fn bit(index: usize) -> u64 {
        if index < 64 { 1 << index } else { 0 }
    }

    fn clone_bytes(&self) -> u64 {
        160 + self.entries.iter().map(|(_, item)| 32 + item.clone_bytes()).sum::<u64>()
    }

    fn thaw<'py>(
        &self,
        py: Python<'py>,
        current: &mut CurrentClasses,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        let dict = self.template.bind(py).copy()?;
        for (index, (key, item)) in self.entries.iter().enumerate() {
            if self.in_template & Self::bit(index) == 0 {
                let Some(item) = item.thaw(py, current)? else { return Ok(None) };
                dict.set_item(key, item)?;
            }
        }
        Ok(Some(dict))
    }
}

/// The addresses of the classes that one load has found to be still current.
#[derive(Default)]
pub(super) struct CurrentClasses(Vec<usize>);

impl Model {
    fn of(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Option<Self>> {
        let of_value = value.get_type();
        let Some(class) = ModelClass::of(&of_value)? else { return Ok(None) };
        let Some(parts) = class.parts(value) else { return Ok(None) };
        let (extra, fields_set) = (parts.extra.to_owned(), parts.fields_set.to_owned());
        let fields = Dict::of(&parts.fields, depth + 1)?;
        let Some((fields, extra)) = fields.zip(Frozen::nested(&extra, depth + 1)?) else {
            return Ok(None);
        };
        Ok(Some(Self {
            class,
            module: of_value.module()?.into_any().unbind(),
            name: of_value.name()?.unbind(),
            fields,
            extra,
            fields_set: ffi::new_set(&fields_set)?.unbind(),
        }))
    }

    /// False if its class has been redefined.
    fn is_current(&self, py: Python<'_>, current: &mut CurrentClasses) -> PyResult<bool> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let class = self.class.class();
        if !current.0.contains(&class.as_ptr().addr()) {
            let module = MODULES.import(py, "sys", "modules")?.get_item(&self.module)?;
            let defined = module.and_then(|module| module.getattr(self.name.bind(py)).ok());
            if defined.is_some_and(|defined| !defined.is(class)) {
                return Ok(false);
            }
            current.0.push(class.as_ptr().addr());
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
        self.class.assemble(&fields, extra, ffi::new_set(self.fields_set.bind(py))?).map(Some)
    }
}
