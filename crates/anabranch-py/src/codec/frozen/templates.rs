//! Decoding a LangChain message without its class's validation, which is most of the cost.
//!
//! The serializer decodes one message of each shape. If that is valid and has exactly the stored
//! fields, it is the shape's template. Other messages are copies of it, filled with their own scalars.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use anabranch::checkpoints::Part;
use foldhash::fast::FixedState;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyType};
use quick_cache::sync::Cache;
use rmpv::ValueRef as Pack;
use rmpv::decode::read_value_ref_with_max_depth;

use super::{CurrentClasses, Dict, Frozen, Items, Model};

const MAX_TEMPLATES: usize = 128;
/// Templates are counted and not weighed, and in a long message validation is the smaller cost.
const MAX_BYTES: usize = 32 << 10;
pub const PYDANTIC_EXTENSION: i8 = 5;
const PACKAGE: &[u8] = b"langchain_core.messages.";
/// The reader counts each level twice. Anything deeper is left to the serializer.
const MAX_DEPTH: usize = 64;
/// Validation depends on the values of these, and not only on their types.
const LITERAL_KEYS: [&[u8]; 2] = [b"type", b"status"];

type Entries<'a> = [(Pack<'a>, Pack<'a>)];

pub struct MessageTemplates {
    classes: Vec<Py<PyType>>,
    /// `None` for a shape that has failed validation.
    by_shape: Cache<u64, Option<Arc<Frozen>>>,
}

impl MessageTemplates {
    pub fn new(classes: Vec<Py<PyType>>) -> Self {
        Self { classes, by_shape: Cache::new(MAX_TEMPLATES) }
    }

    pub fn decode(&self, py: Python<'_>, part: &Part) -> Option<Frozen> {
        if self.classes.is_empty() {
            return None;
        }
        let message = StoredMessage::parse(part)?;
        message.fill(py, &*self.by_shape.get(&message.shape())??)
    }

    /// `frozen` is a copy of `decoded`, which the serializer has made of `part`.
    pub fn offer(&self, part: &Part, frozen: &Frozen, decoded: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, class) = (decoded.py(), decoded.get_type());
        if self.classes.iter().any(|it| it.is(&class))
            && let Some(message) = StoredMessage::parse(part)
            && !matches!(self.by_shape.get(&message.shape()), Some(None))
            && let Some(template) = message.fill(py, frozen).filter(|it| it.matches(decoded))
            && let Some(clone) = template.thaw(py, &mut CurrentClasses::default())?
        {
            // The serializer also gives the stored fields when they fail validation.
            match class.call((), Some(&PyDict::from_sequence(&clone)?)) {
                Ok(_) => self.by_shape.insert(message.shape(), Some(Arc::new(template))),
                Err(invalid) if invalid.is_instance_of::<PyException>(py) => {
                    self.by_shape.insert(message.shape(), None)
                }
                Err(interruption) => return Err(interruption),
            }
        }
        Ok(())
    }
}

/// `None` unless it is a message that could have a template.
pub fn shape_of(part: &Part) -> Option<u64> {
    StoredMessage::parse(part).map(|message| message.shape())
}

struct StoredMessage<'a> {
    module: &'a str,
    class: &'a str,
    fields: Vec<(Pack<'a>, Pack<'a>)>,
}

fn read_whole(mut bytes: &[u8]) -> Option<Pack<'_>> {
    // The reader would take this byte for nil. No text has it, and few numbers do.
    if bytes.contains(&rmp::Marker::Reserved.to_u8()) {
        return None;
    }
    read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH).ok().filter(|_| bytes.is_empty())
}

fn field<'a, 'b>(entries: &'b Entries<'a>, name: &str) -> Option<&'b Pack<'a>> {
    let is_it = |key: &Pack<'_>| matches!(key, Pack::String(key) if key.as_str() == Some(name));
    entries.iter().find(|(key, _)| is_it(key)).map(|(_, value)| value)
}

/// Validation would parse their text, and the outcome depends on it.
fn has_unparsed_calls(fields: &Entries<'_>) -> bool {
    let Some(Pack::Map(raw)) = field(fields, "additional_kwargs") else { return false };
    field(raw, "tool_calls").is_some()
        && !matches!(field(fields, "tool_calls"), Some(Pack::Array(calls)) if !calls.is_empty())
}

impl<'a> StoredMessage<'a> {
    fn parse(part: &'a Part) -> Option<Self> {
        let mut bytes =
            Some(part.bytes()).filter(|it| part.kind() == "msgpack" && it.len() <= MAX_BYTES)?;
        let extension = rmp::decode::read_ext_meta(&mut bytes).ok()?;
        // The module's name comes first, after one byte for the array and one for its own length.
        if (extension.typeid, extension.size as usize) != (PYDANTIC_EXTENSION, bytes.len())
            || !bytes.get(2..)?.starts_with(PACKAGE)
        {
            return None;
        }
        let Pack::Array(items) = read_whole(bytes)? else { return None };
        match <[_; 4]>::try_from(items).ok()? {
            [
                Pack::String(module),
                Pack::String(class),
                Pack::Map(fields),
                Pack::String(method),
            ] if method.is_str() && !has_unparsed_calls(&fields) => {
                Some(Self { module: module.into_str()?, class: class.into_str()?, fields })
            }
            _ => None,
        }
    }

    /// A hash of its class, keys, lengths and types.
    fn shape(&self) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        (self.module, self.class).hash(&mut hasher);
        hash_entries(&self.fields, &mut hasher);
        hasher.finish()
    }

    /// It holds the stored fields and nothing else. `None` if the template does not fit.
    fn fill(&self, py: Python<'_>, template: &Frozen) -> Option<Frozen> {
        let Frozen::Model(model) = template else { return None };
        if !is_text(model.module.bind(py), self.module) || model.name.bind(py) != self.class {
            return None;
        }
        let (fields, extra) = self.fields.split_at_checked(model.fields.entries.len())?;
        Some(Frozen::Model(Box::new(Model {
            class: model.class.clone_ref(py),
            module: model.module.clone_ref(py),
            name: model.name.clone_ref(py),
            fields: model.fields.fill(py, fields)?,
            extra: model.extra.fill_entries(py, extra)?,
            fields_set: model.fields_set.clone_ref(py),
        })))
    }
}

fn hash_entries(entries: &Entries<'_>, hasher: &mut impl Hasher) {
    entries.len().hash(hasher);
    for (key, value) in entries {
        if let Pack::String(key) = key {
            key.as_bytes().hash(hasher);
            if let Pack::String(text) = value
                && LITERAL_KEYS.contains(&key.as_bytes())
            {
                text.as_bytes().hash(hasher);
            }
        }
        hash_value(value, hasher);
    }
}

fn hash_value(value: &Pack<'_>, hasher: &mut impl Hasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Pack::Map(entries) => hash_entries(entries, hasher),
        Pack::Array(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| hash_value(item, hasher));
        }
        _ => {}
    }
}

fn is_text(object: &Bound<'_, PyAny>, text: &str) -> bool {
    object.cast_exact::<PyString>().is_ok_and(|own| own == text)
}

fn scalar(py: Python<'_>, value: &Pack<'_>, earlier: &Py<PyAny>) -> Option<Py<PyAny>> {
    match value {
        Pack::Nil => Some(py.None()),
        Pack::Boolean(flag) => flag.into_py_any(py).ok(),
        Pack::Integer(number) if number.is_i64() => number.as_i64().into_py_any(py).ok(),
        Pack::Integer(number) => number.as_u64().into_py_any(py).ok(),
        Pack::F64(number) => number.into_py_any(py).ok(),
        Pack::Binary(bytes) => Some(PyBytes::new(py, bytes).into_any().unbind()),
        Pack::String(text) => match text.as_str()? {
            text if is_text(earlier.bind(py), text) => Some(earlier.clone_ref(py)),
            text => text.into_py_any(py).ok(),
        },
        _ => None,
    }
}

impl Frozen {
    fn fill(&self, py: Python<'_>, value: &Pack<'_>) -> Option<Self> {
        match (self, value) {
            (_, Pack::Map(entries)) => self.fill_entries(py, entries),
            (Self::EmptyList, Pack::Array(items)) if items.is_empty() => Some(Self::EmptyList),
            (Self::List(ours), Pack::Array(items)) if ours.0.len() == items.len() => {
                let items = ours.0.iter().zip(items).map(|(ours, item)| ours.fill(py, item));
                Some(Self::List(Box::new(Items(items.collect::<Option<_>>()?))))
            }
            (Self::Atom(earlier), _) => scalar(py, value, earlier).map(Self::Atom),
            _ => None,
        }
    }

    fn fill_entries(&self, py: Python<'_>, stored: &Entries<'_>) -> Option<Self> {
        match self {
            Self::EmptyDict if stored.is_empty() => Some(Self::EmptyDict),
            Self::Dict(ours) => Some(Self::Dict(Box::new(ours.fill(py, stored)?))),
            _ => None,
        }
    }
}

impl Dict {
    fn fill(&self, py: Python<'_>, stored: &Entries<'_>) -> Option<Self> {
        if self.entries.len() != stored.len() {
            return None;
        }
        let (mut entries, mut in_template) = (Vec::with_capacity(stored.len()), self.in_template);
        for (index, ((key, earlier), (name, value))) in self.entries.iter().zip(stored).enumerate()
        {
            let Pack::String(name) = name else { return None };
            let item = earlier
                .fill(py, value)
                .filter(|_| name.as_str().is_some_and(|name| is_text(key.bind(py), name)))?;
            if !matches!((earlier, &item), (Frozen::Atom(old), Frozen::Atom(new)) if old.is(new)) {
                in_template &= !Dict::bit(index);
            }
            entries.push((key.clone_ref(py), item));
        }
        Some(Self { entries, template: self.template.clone_ref(py), in_template })
    }
}
