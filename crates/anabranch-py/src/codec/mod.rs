//! Python values to stored ones and back, serializing only what has changed.
//!
//! A conversation is mostly the same from one checkpoint to the next. So a list is taken item by
//! item, and each item is first compared with a private copy of one that was serialized before.
//! Identity would not do, because messages are mutable; for the same reason a decoded item is
//! kept privately too, and every caller gets a clone that nobody else holds.

mod cache;
mod ffi;
mod frozen;
mod inspect;
mod loans;
mod plain;
mod stock;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anabranch::checkpoints::{self as core, Part};
use anabranch::{Error, Result};
use cache::{ByBytes, CachedList, CachedValue, Key, ListKey};
use frozen::{CurrentClasses, Frozen, MessageTemplates, is_scalar};
use loans::{Lender, Loans};
pub use plain::{pack, unpack};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyType};
use quick_cache::sync::Cache;
use stock::StockWriter;

use crate::call::with_stack;
use crate::errors::raise;

/// Beyond these, a dictionary is data rather than a state with lists in it.
const MAX_SPLIT_KEYS: usize = 64;
const MAX_SPLIT_DEPTH: usize = 3;

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "anabranch._native")]
pub struct Stored(pub core::Stored);

impl Stored {
    pub fn into_part(self) -> Result<Arc<Part>> {
        match self.0 {
            core::Stored::Part(part) => Ok(part),
            _ => Err(Error::invalid("this value must be encoded whole")),
        }
    }
}

impl From<Arc<Part>> for Stored {
    fn from(part: Arc<Part>) -> Self {
        Self(core::Stored::Part(part))
    }
}

type Decoded<'py> = (Bound<'py, PyAny>, Arc<CachedValue>);

fn list_key(thread: u64, list: &Bound<'_, PyList>) -> ListKey {
    (thread, list.get_item(0).map_or(0, |first| inspect::fingerprint(&first)))
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Codec {
    /// An `anabranch._serializing.Serializer`.
    serializer: Py<PyAny>,
    snapshot_class: Py<PyAny>,
    transcript_class: Py<PyAny>,
    splits_dicts: bool,
    /// Only for LangGraph's own serializer.
    stock: Option<StockWriter>,
    templates: MessageTemplates,
    values: Cache<Key, Arc<CachedValue>, ByBytes>,
    lists: Cache<ListKey, CachedList, ByBytes>,
    lender: Lender,
    hasher: RandomState,
}

#[pymethods]
impl Codec {
    #[new]
    fn new(serializer: Bound<'_, PyAny>, cache_bytes: usize) -> PyResult<Self> {
        let messages: Vec<Bound<'_, PyType>> =
            serializer.getattr("templated_classes")?.extract()?;
        let is_stock: bool = serializer.getattr("is_stock")?.extract()?;
        let quarter = cache_bytes as u64 / 4;
        Ok(Self {
            snapshot_class: serializer.getattr("snapshot_class")?.unbind(),
            transcript_class: serializer.getattr("transcript_class")?.unbind(),
            splits_dicts: serializer.getattr("splits_dicts")?.extract()?,
            stock: is_stock.then(|| StockWriter::new(&messages)).transpose()?,
            templates: MessageTemplates::new(messages.into_iter().map(Bound::unbind).collect()),
            serializer: serializer.unbind(),
            values: Cache::with_weighter(
                (cache_bytes / 2048).clamp(1, 1 << 20),
                3 * quarter,
                ByBytes,
            ),
            lists: Cache::with_weighter(32, quarter, ByBytes),
            lender: Lender::new(quarter),
            hasher: RandomState::new(),
        })
    }

    fn encode(&self, thread: &str, value: &Bound<'_, PyAny>) -> PyResult<Stored> {
        with_stack(|| self.split(self.hasher.hash_one(thread), value, 0)).map(Stored)
    }

    fn decode<'py>(
        &self,
        py: Python<'py>,
        thread: &str,
        stored: &Stored,
    ) -> PyResult<Bound<'py, PyAny>> {
        with_stack(|| self.join(py, self.hasher.hash_one(thread), &stored.0))
    }

    /// For the many small values that a channel is rebuilt from. They are lent as one list.
    fn decode_each<'py>(
        &self,
        py: Python<'py>,
        thread: &str,
        values: Vec<PyRef<'py, Stored>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let thread = self.hasher.hash_one(thread);
        let parts = values.iter().flat_map(|stored| match &stored.0 {
            core::Stored::Part(part) => std::slice::from_ref(part),
            core::Stored::List(parts) => parts,
            _ => &[],
        });
        let parts: Vec<_> = parts.cloned().collect();
        with_stack(|| {
            let (items, loans) = self.decode_items(py, thread, &parts)?;
            self.lender.keep(loans);
            let mut items = items.into_iter();
            let value = |stored: &PyRef<'py, Stored>| match &stored.0 {
                core::Stored::Part(_) => Ok(items.next().expect("each part has an item")),
                core::Stored::List(parts) => {
                    Ok(PyList::new(py, items.by_ref().take(parts.len()))?.into_any())
                }
                other => self.join(py, thread, other),
            };
            values.iter().map(value).collect()
        })
    }

    /// For a value that will not come again.
    fn encode_once(&self, value: &Bound<'_, PyAny>) -> PyResult<Stored> {
        with_stack(|| self.serialize(value)).map(Into::into)
    }

    fn decode_once<'py>(&self, py: Python<'py>, stored: Stored) -> PyResult<Bound<'py, PyAny>> {
        with_stack(|| {
            self.deserialize(py, &*stored.into_part().map_err(|error| raise(py, &error))?)
        })
    }
}

impl Codec {
    fn split(&self, thread: u64, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<core::Stored> {
        let class = value.get_type();
        if class.is(&self.snapshot_class) && depth == 0 {
            return Ok(core::Stored::Snapshot(Box::new(self.split(
                thread,
                &value.get_item(0)?,
                1,
            )?)));
        }
        if class.is(&self.transcript_class) && depth == 0 {
            let (id, head) = value.extract()?;
            return Ok(core::Stored::Transcript { id, head });
        }
        if self.stock.is_some() && is_scalar(value) && !inspect::is_large(value) {
            // Writing it takes less time than looking it up.
            return self.serialize(value).map(core::Stored::Part);
        }
        if !self.is_worth_splitting(value, depth) {
            return Ok(core::Stored::Part(self.encode_item(thread, value)?.part.clone()));
        }
        // Copied first: the serializer may let another thread run, and change the original.
        if let Ok(entries) = value.cast::<PyDict>() {
            let entries = entries.copy()?.into_iter();
            let entries = entries
                .map(|(key, item)| Ok((key.extract()?, self.split(thread, &item, depth + 1)?)));
            return entries.collect::<PyResult<_>>().map(core::Stored::Map);
        }
        self.encode_items(thread, value.cast()?)
    }

    /// A list mostly repeats its last form, so each item is first tried against that.
    fn encode_items(&self, thread: u64, items: &Bound<'_, PyList>) -> PyResult<core::Stored> {
        let key = list_key(thread, items);
        let mut list = self.take_list(key);
        let parts = list.update_to(items, |item| self.encode_item(thread, item))?;
        self.lists.insert(key, list);
        Ok(core::Stored::List(parts))
    }

    fn take_list(&self, key: ListKey) -> CachedList {
        self.lists.remove(&key).map(|(_, last)| last).unwrap_or_default()
    }

    fn is_worth_splitting(&self, value: &Bound<'_, PyAny>, depth: usize) -> bool {
        if let Ok(list) = value.cast_exact::<PyList>() {
            let ends = [0, list.len().saturating_sub(1)]
                .into_iter()
                .filter_map(|index| list.get_item(index).ok());
            return ends.into_iter().any(|item| inspect::is_large(&item));
        }
        let Ok(entries) = value.cast_exact::<PyDict>() else { return false };
        let is_text = |key: Bound<'_, PyAny>| {
            key.cast_exact::<PyString>().is_ok_and(|key| key.to_str().is_ok())
        };
        self.splits_dicts
            && depth < MAX_SPLIT_DEPTH
            && entries.len() <= MAX_SPLIT_KEYS
            && entries.iter().any(|(_, item)| self.is_worth_splitting(&item, depth + 1))
            && entries.iter().all(|(key, _)| is_text(key))
    }

    fn encode_item(&self, thread: u64, value: &Bound<'_, PyAny>) -> PyResult<Arc<CachedValue>> {
        let key = Key::Fingerprint(thread, inspect::fingerprint(value));
        if let Some(known) = self.values.get(&key).filter(|known| known.matches(value)) {
            return Ok(known);
        }
        let frozen = Frozen::of(value)?;
        let part = self.serialize(value)?;
        // Another thread may have changed the value between the two.
        let frozen = frozen.filter(|frozen| frozen.matches(value));
        let known = Arc::new(CachedValue { value: frozen, part });
        if known.value.is_some() {
            self.values.insert(key, known.clone());
        }
        Ok(known)
    }

    fn serialize(&self, value: &Bound<'_, PyAny>) -> PyResult<Arc<Part>> {
        match &self.stock {
            Some(stock) => stock.serialize(value, || self.call_serializer(value)),
            None => self.call_serializer(value),
        }
    }

    fn call_serializer(&self, value: &Bound<'_, PyAny>) -> PyResult<Arc<Part>> {
        let py = value.py();
        let method = if inspect::needs_stand_ins(value)? {
            intern!(py, "dumps_exactly")
        } else {
            intern!(py, "dumps")
        };
        let (kind, bytes): (String, Bound<'_, PyAny>) =
            self.serializer.bind(py).call_method1(method, (value,))?.extract()?;
        let bytes = match bytes.cast::<PyBytes>() {
            Ok(bytes) => bytes.as_bytes().to_vec(),
            Err(_) => bytes.extract()?,
        };
        Part::new(&kind, bytes).map_err(|error| raise(py, &error))
    }

    fn join<'py>(
        &self,
        py: Python<'py>,
        thread: u64,
        stored: &core::Stored,
    ) -> PyResult<Bound<'py, PyAny>> {
        match stored {
            core::Stored::Part(part) => {
                let clone = self.clone_cached(py, thread, part, &mut CurrentClasses::default())?;
                Ok(clone.map_or_else(|| self.decode_item(py, thread, part), Ok)?.0)
            }
            core::Stored::List(parts) => {
                let (items, loans) = self.decode_items(py, thread, parts)?;
                let items = PyList::new(py, items)?;
                let key = list_key(thread, &items);
                let mut list = self.take_list(key);
                list.set(loans.values(), parts.clone());
                self.lists.insert(key, list);
                self.lender.keep(loans);
                Ok(items.into_any())
            }
            core::Stored::Map(entries) => {
                let dict = PyDict::new(py);
                entries
                    .iter()
                    .try_for_each(|(key, item)| dict.set_item(key, self.join(py, thread, item)?))?;
                Ok(dict.into_any())
            }
            core::Stored::Snapshot(value) => {
                self.snapshot_class.bind(py).call1((self.join(py, thread, value)?,))
            }
            core::Stored::Transcript { id, head } => {
                self.transcript_class.bind(py).call1((id, head))
            }
        }
    }

    fn decode_items<'py>(
        &self,
        py: Python<'py>,
        thread: u64,
        parts: &[Arc<Part>],
    ) -> PyResult<(Vec<Bound<'py, PyAny>>, Loans)> {
        let (mut items, mut classes) = (Vec::with_capacity(parts.len()), CurrentClasses::default());
        let mut loans = self.lender.take(thread, parts);
        loop {
            // The collector is on again whenever the serializer runs, as other threads then may.
            ffi::without_gc(py, || {
                while let Some(part) = parts.get(items.len()) {
                    if let Some(item) = loans.lend(py, items.len(), part, &mut classes)? {
                        items.push(item);
                    } else if let Some(new) = self.clone_cached(py, thread, part, &mut classes)? {
                        items.push(loans.start(items.len(), new));
                    } else {
                        break;
                    }
                }
                PyResult::Ok(())
            })?;
            let Some(part) = parts.get(items.len()) else { return Ok((items, loans)) };
            items.push(loans.start(items.len(), self.decode_item(py, thread, part)?));
        }
    }

    fn clone_cached<'py>(
        &self,
        py: Python<'py>,
        thread: u64,
        part: &Arc<Part>,
        classes: &mut CurrentClasses,
    ) -> PyResult<Option<Decoded<'py>>> {
        if let Some(known) = self.values.get(&Key::Digest(thread, part.digest())) {
            let clone = known.value.as_ref().map(|frozen| frozen.thaw(py, classes)).transpose()?;
            return Ok(clone.flatten().zip(Some(known)));
        }
        let Some(frozen) = self.templates.decode(py, part) else { return Ok(None) };
        let Some(clone) = frozen.thaw(py, classes)? else { return Ok(None) };
        let known = Arc::new(CachedValue { value: Some(frozen), part: part.clone() });
        self.remember(thread, &clone, &known);
        Ok(Some((clone, known)))
    }

    fn remember(&self, thread: u64, value: &Bound<'_, PyAny>, known: &Arc<CachedValue>) {
        self.values.insert(Key::Fingerprint(thread, inspect::fingerprint(value)), known.clone());
        self.values.insert(Key::Digest(thread, known.part.digest()), known.clone());
    }

    fn decode_item<'py>(
        &self,
        py: Python<'py>,
        thread: u64,
        part: &Arc<Part>,
    ) -> PyResult<Decoded<'py>> {
        let value = self.deserialize(py, part)?;
        let known = Arc::new(CachedValue { value: Frozen::of(&value)?, part: part.clone() });
        if let Some(frozen) = &known.value {
            self.remember(thread, &value, &known);
            self.templates.offer(part, frozen, &value)?;
        }
        Ok((value, known))
    }

    fn deserialize<'py>(&self, py: Python<'py>, part: &Part) -> PyResult<Bound<'py, PyAny>> {
        self.serializer
            .bind(py)
            .call_method1(intern!(py, "loads"), (part.kind(), PyBytes::new(py, part.bytes())))
    }
}
