//! Writing what LangGraph's own serializer would, without calling it.
//!
//! Plain data is plain msgpack. A message is written here only once the serializer has made the same
//! bytes of another message of its shape.

use std::sync::Arc;

use anabranch::checkpoints::Part;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use quick_cache::sync::Cache;
use rmp::encode;

use super::ffi::{self, ModelClass};
use super::frozen::{PYDANTIC_EXTENSION, shape_of};
use crate::errors::raise;

const MAX_SHAPES: usize = 128;
/// Anything deeper is left to the serializer.
const MAX_DEPTH: usize = 32;

pub(super) struct StockWriter {
    /// Each with the names of its module and itself.
    messages: Vec<(ModelClass, [String; 2])>,
    /// Whether the serializer agrees with us on a shape.
    shapes: Cache<u64, bool>,
}

impl StockWriter {
    pub fn new(classes: &[Bound<'_, PyType>]) -> PyResult<Self> {
        let mut messages = Vec::new();
        for class in classes {
            let names = [class.module()?.extract()?, class.name()?.extract()?];
            messages.extend(ModelClass::of(class)?.map(|class| (class, names)));
        }
        Ok(Self { messages, shapes: Cache::new(MAX_SHAPES) })
    }

    pub fn serialize(
        &self,
        value: &Bound<'_, PyAny>,
        serializer: impl FnOnce() -> PyResult<Arc<Part>>,
    ) -> PyResult<Arc<Part>> {
        let part = |kind, mut bytes: Vec<u8>| {
            // The caches count only its length.
            bytes.shrink_to_fit();
            Part::new(kind, bytes).map_err(|error| raise(value.py(), &error))
        };
        if value.is_none() {
            return part("null", Vec::new());
        }
        let mut bytes = Vec::with_capacity(512);
        if !value.is_exact_instance_of::<PyBytes>() && write(&mut bytes, value, 0).is_some() {
            return part("msgpack", bytes);
        }
        let Some(ours) = self.message(value) else { return serializer() };
        let ours = part("msgpack", ours)?;
        let Some(shape) = shape_of(&ours) else { return serializer() };
        match self.shapes.get(&shape) {
            Some(true) => Ok(ours),
            Some(false) => serializer(),
            None => serializer().inspect(|theirs| self.shapes.insert(shape, *theirs == ours)),
        }
    }

    fn message(&self, value: &Bound<'_, PyAny>) -> Option<Vec<u8>> {
        let (parts, names) =
            self.messages.iter().find_map(|(class, names)| Some((class.parts(value)?, names)))?;
        let (fields, extra) = (&parts.fields, parts.extra.cast_exact::<PyDict>().ok()?);
        // The serializer would merge the two, and its choice might go unseen in equal values.
        if ffi::entries(&extra).any(|(key, _)| !key.is_exact_instance_of::<PyString>())
            || extra.iter().any(|(key, _)| fields.contains(key).unwrap_or(true))
        {
            return None;
        }
        let mut body = Vec::with_capacity(2048);
        encode::write_array_len(&mut body, 4).ok()?;
        names.iter().try_for_each(|name| encode::write_str(&mut body, name).ok())?;
        encode::write_map_len(&mut body, length(fields.len() + extra.len())?).ok()?;
        write_entries(&mut body, fields, 0)?;
        write_entries(&mut body, &extra, 0)?;
        encode::write_str(&mut body, "model_validate_json").ok()?;
        let mut bytes = Vec::with_capacity(body.len() + 4);
        encode::write_ext_meta(&mut bytes, length(body.len())?, PYDANTIC_EXTENSION).ok()?;
        bytes.extend_from_slice(&body);
        Some(bytes)
    }
}

fn length(count: usize) -> Option<u32> {
    count.try_into().ok()
}

/// `None` for anything but plain data that msgpack can hold. It returns as soon as Python code may
/// have run, which is when Python raises an error.
fn write(out: &mut Vec<u8>, value: &Bound<'_, PyAny>, depth: usize) -> Option<()> {
    if value.is_exact_instance_of::<PyString>() {
        write_text(out, value)
    } else if value.is_none() {
        encode::write_nil(out).ok()
    } else if value.is_exact_instance_of::<PyInt>() {
        encode::write_sint(out, value.extract().ok()?).ok().map(drop)
    } else if depth > MAX_DEPTH {
        None
    } else if let Ok(dict) = value.cast_exact::<PyDict>() {
        encode::write_map_len(out, length(dict.len())?).ok()?;
        write_entries(out, dict, depth)
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        encode::write_array_len(out, length(list.len())?).ok()?;
        list.iter().try_for_each(|item| write(out, &item, depth + 1))
    } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
        encode::write_array_len(out, length(tuple.len())?).ok()?;
        tuple.iter_borrowed().try_for_each(|item| write(out, &item, depth + 1))
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        encode::write_bool(out, flag.is_true()).ok()
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        encode::write_f64(out, number.value()).ok()
    } else {
        let bytes = value.cast_exact::<PyBytes>().ok()?.as_bytes();
        length(bytes.len()).and_then(|_| encode::write_bin(out, bytes).ok())
    }
}

fn write_text(out: &mut Vec<u8>, value: &Bound<'_, PyAny>) -> Option<()> {
    let text = value.cast_exact::<PyString>().ok()?.to_str().ok()?;
    length(text.len()).and_then(|_| encode::write_str(out, text).ok())
}

fn write_entries(out: &mut Vec<u8>, dict: &Bound<'_, PyDict>, depth: usize) -> Option<()> {
    ffi::entries(dict).try_for_each(|(key, item)| {
        write_text(out, &key).and_then(|()| write(out, &item, depth + 1))
    })
}
