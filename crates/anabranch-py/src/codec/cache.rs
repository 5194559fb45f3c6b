//! What a codec remembers of the values that it has serialized or decoded.

use std::sync::Arc;

use anabranch::checkpoints::Part;
use pyo3::prelude::*;
use pyo3::types::PyList;
use quick_cache::Weighter;

use super::ffi;
use super::frozen::Frozen;

/// Each starts with the thread, since a serializer may use a different key for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Fingerprint(u64, u64),
    Digest(u64, u128),
}

/// The thread, and the fingerprint of the list's first item.
pub(super) type ListKey = (u64, u64);

/// A value, and bytes that decode to it.
pub(super) struct CachedValue {
    /// `None` if it cannot be copied.
    pub value: Option<Frozen>,
    pub part: Arc<Part>,
}

impl CachedValue {
    pub fn matches(&self, value: &Bound<'_, PyAny>) -> bool {
        self.value.as_ref().is_some_and(|frozen| frozen.matches(value))
    }

    pub fn bytes(&self) -> u64 {
        2 * self.part.bytes().len() as u64 + 1024
    }
}

/// The last form of a list. It is changed in place, since each new reference to an item of a long
/// conversation is a miss of the processor's cache.
#[derive(Clone, Default)]
pub(super) struct CachedList {
    items: Vec<Arc<CachedValue>>,
    parts: Arc<Vec<Arc<Part>>>,
    bytes: u64,
}

impl CachedList {
    /// Makes it the form of a list that was decoded from `parts`.
    pub fn set<'a>(
        &mut self,
        items: impl Iterator<Item = &'a Arc<CachedValue>>,
        parts: Arc<Vec<Arc<Part>>>,
    ) {
        self.truncate(parts.len());
        for (index, known) in items.enumerate() {
            if !self.items.get(index).is_some_and(|old| Arc::ptr_eq(old, known)) {
                self.put(index, known.clone());
            }
        }
        self.parts = parts;
    }

    /// Makes it the form of `values`, with `encode` for each that is not in its old place.
    pub fn update_to<'py>(
        &mut self,
        values: &Bound<'py, PyList>,
        encode: impl Fn(&Bound<'py, PyAny>) -> PyResult<Arc<CachedValue>>,
    ) -> PyResult<Arc<Vec<Arc<Part>>>> {
        let unchanged = ffi::leading_items(values, |index, value| self.has(index, value));
        // Copied first: the serializer may let another thread run, and change the original.
        let rest: Vec<_> = values.iter().skip(unchanged).collect();
        self.truncate(unchanged + rest.len());
        Arc::make_mut(&mut self.parts).truncate(self.items.len());
        for (index, value) in (unchanged..).zip(&rest) {
            if !self.has(index, value) {
                let known = encode(value)?;
                put(Arc::make_mut(&mut self.parts), index, known.part.clone());
                self.put(index, known);
            }
        }
        Ok(self.parts.clone())
    }

    fn has(&self, index: usize, value: &Bound<'_, PyAny>) -> bool {
        self.items.get(index).is_some_and(|known| known.matches(value))
    }

    fn truncate(&mut self, length: usize) {
        let cut = self.items.drain(length.min(self.items.len())..);
        self.bytes -= cut.map(|known| known.bytes()).sum::<u64>();
    }

    fn put(&mut self, index: usize, known: Arc<CachedValue>) {
        self.bytes += known.bytes();
        self.bytes -= put(&mut self.items, index, known).map_or(0, |old| old.bytes());
    }
}

/// Replaces the item at `index`, or adds one if that is the end.
pub(super) fn put<T>(items: &mut Vec<T>, index: usize, item: T) -> Option<T> {
    match items.get_mut(index) {
        Some(old) => Some(std::mem::replace(old, item)),
        None => {
            items.push(item);
            None
        }
    }
}

#[derive(Clone)]
pub(super) struct ByBytes;

impl Weighter<Key, Arc<CachedValue>> for ByBytes {
    fn weight(&self, _: &Key, known: &Arc<CachedValue>) -> u64 {
        known.bytes()
    }
}

impl Weighter<ListKey, CachedList> for ByBytes {
    fn weight(&self, _: &ListKey, list: &CachedList) -> u64 {
        list.bytes.max(1)
    }
}
