//! What a codec remembers of the values that it has serialized or decoded.

use std::sync::Arc;

use anabranch::checkpoints::Part;
use pyo3::prelude::*;
use quick_cache::Weighter;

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

    fn bytes(&self) -> u64 {
        2 * self.part.bytes().len() as u64 + 1024
    }
}

/// The last form of a list. It is changed in place, since each new reference to an item of a long
/// conversation is a miss of the processor's cache.
#[derive(Clone)]
pub(super) struct CachedList {
    items: Vec<Arc<CachedValue>>,
    parts: Arc<Vec<Arc<Part>>>,
    bytes: u64,
}

impl CachedList {
    /// `parts` has the bytes of each item.
    pub fn new(items: Vec<Arc<CachedValue>>, parts: Arc<Vec<Arc<Part>>>) -> Self {
        Self { bytes: items.iter().map(|known| known.bytes()).sum(), items, parts }
    }

    pub fn empty() -> Self {
        Self::new(Vec::new(), Arc::default())
    }

    /// Makes it the form of `values`, with `encode` for each that is not in its old place.
    pub fn update_to<'py>(
        &mut self,
        values: &[Bound<'py, PyAny>],
        encode: impl Fn(&Bound<'py, PyAny>) -> PyResult<Arc<CachedValue>>,
    ) -> PyResult<Arc<Vec<Arc<Part>>>> {
        let (items, parts) = (&mut self.items, Arc::make_mut(&mut self.parts));
        let kept = items.len().min(values.len());
        self.bytes -= items.drain(kept..).map(|known| known.bytes()).sum::<u64>();
        parts.truncate(kept);
        for (index, value) in values.iter().enumerate() {
            if index < kept && items[index].matches(value) {
                continue;
            }
            let known = encode(value)?;
            self.bytes += known.bytes();
            if index < kept {
                self.bytes -= items[index].bytes();
                (parts[index], items[index]) = (known.part.clone(), known);
            } else {
                parts.push(known.part.clone());
                items.push(known);
            }
        }
        Ok(self.parts.clone())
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
