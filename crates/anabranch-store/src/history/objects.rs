//! Reading objects: the checksum, and the one bounded cache that all branches share.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, RwLock};

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use super::batch::USUAL_OBJECTS;
use super::replacements::KnownReplacements;
use crate::backend::{Backend, Object, ObjectId};
use crate::checksum::unseal;
use crate::{Error, IdHasher, Result, Unpoisoned};

/// What the cache spends on an entry besides the value.
const ENTRY_OVERHEAD_BYTES: usize = 96;
/// The rest of the cache is for objects that have not been used again yet. It must hold a
/// transaction's pages from their first read until their commit and its diff.
const HOT_SHARE: f64 = 0.8;
/// About as many pages as are superseded while one commit waits for the disk.
const SUPERSEDED_KEPT: usize = 64;

pub(crate) trait Cacheable: Any + Send + Sync {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Cacheable for Vec<u8> {
    fn heap_bytes(&self) -> usize {
        self.len()
    }
}

#[derive(Clone)]
struct Cached {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<ObjectId, Cached> for ByBytes {
    fn weight(&self, _: &ObjectId, cached: &Cached) -> u64 {
        cached.bytes as u64
    }
}

pub(crate) struct Objects {
    pub backend: Arc<dyn Backend>,
    cache: Cache<ObjectId, Cached, ByBytes, IdHasher>,
    /// By batch, those that the back end may not have yet.
    previews: RwLock<HashMap<u64, Vec<Object>>>,
    /// Those that are about to be forgotten, oldest first.
    superseded: Mutex<VecDeque<ObjectId>>,
    pub(super) replacements: KnownReplacements,
}

impl Objects {
    pub fn new(backend: Arc<dyn Backend>, cache_bytes: usize) -> Self {
        let expected_entries = (cache_bytes / 2048).clamp(1, 1 << 20);
        let options = OptionsBuilder::new()
            .estimated_items_capacity(expected_entries)
            .weight_capacity(cache_bytes as u64)
            .hot_allocation(HOT_SHARE)
            .build()
            .expect("both capacities are set");
        let cache = Cache::with_options(options, ByBytes, Default::default(), Default::default());
        let (previews, superseded, replacements) = Default::default();
        Self { backend, cache, previews, superseded, replacements }
    }

    pub fn load<T: Cacheable>(
        &self,
        id: ObjectId,
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Arc<T>> {
        self.load_shared(id, |bytes| decode(bytes).map(Arc::new))
    }

    /// For a value that is too large to move around.
    pub fn load_shared<T: Cacheable>(
        &self,
        id: ObjectId,
        decode: impl FnOnce(&[u8]) -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.cache.get(&id).and_then(|cached| cached.value.downcast().ok()) {
            return Ok(value);
        }
        let value = self.read_once(id, decode)?;
        self.remember(id, value.clone());
        Ok(value)
    }

    /// For an object that is not worth a place in the cache.
    pub fn read_once<T>(&self, id: ObjectId, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        decode(verified(id, &self.read_sealed(id)?)?)
    }

    pub fn remember<T: Cacheable>(&self, id: ObjectId, value: Arc<T>) {
        let bytes = size_of::<T>() + value.heap_bytes() + ENTRY_OVERHEAD_BYTES;
        self.cache.insert(id, Cached { value, bytes });
    }

    /// Makes objects readable before they are stored. Gives their batches, for `end_preview`.
    pub fn preview<'a>(&self, objects: impl Iterator<Item = &'a Object>) -> Vec<u64> {
        let (mut previews, mut batches) = (self.previews.write().unpoisoned(), Vec::new());
        for object in objects {
            let batch = previews.entry(object.id.batch()).or_insert_with_key(|&number| {
                batches.push(number);
                Vec::with_capacity(USUAL_OBJECTS)
            });
            batch.push(object.clone());
        }
        batches
    }

    pub fn end_preview(&self, batches: &[u64]) {
        let mut previews = self.previews.write().unpoisoned();
        batches.iter().for_each(|batch| drop(previews.remove(batch)));
    }

    fn previewed(&self, id: ObjectId) -> Option<Vec<u8>> {
        let previews = self.previews.read().unpoisoned();
        previews.get(&id.batch())?.iter().find(|it| it.id == id).map(|it| it.bytes.clone())
    }

    pub fn set_capacity(&self, bytes: usize) {
        if self.cache.capacity().abs_diff(bytes as u64) > bytes as u64 / 64 {
            self.cache.set_capacity(bytes as u64);
        }
    }

    /// Frees the room of an object that is unlikely to be read again.
    pub fn forget(&self, id: ObjectId) {
        self.cache.remove(&id);
    }

    /// The same, but a little later, since readers see its successor only once that is durable.
    pub fn forget_soon(&self, id: ObjectId) {
        let mut superseded = self.superseded.lock().unpoisoned();
        superseded.push_back(id);
        let oldest = (superseded.len() > SUPERSEDED_KEPT).then(|| superseded.pop_front());
        drop(superseded);
        oldest.flatten().into_iter().for_each(|id| self.forget(id));
    }

    /// Asks the back end, since the cache may outlive a collected object.
    pub fn exists(&self, id: ObjectId) -> Result<bool> {
        self.backend.has_object(id)
    }

    /// The stored bytes with their checksum, which has been verified.
    pub fn read_verified(&self, id: ObjectId) -> Result<Vec<u8>> {
        let sealed = self.read_sealed(id)?;
        verified(id, &sealed)?;
        Ok(sealed)
    }

    fn read_sealed(&self, id: ObjectId) -> Result<Vec<u8>> {
        let missing = || Error::corrupt(format_args!("object {id} is missing"));
        self.previewed(id).map_or_else(|| self.backend.read_object(id)?.ok_or_else(missing), Ok)
    }
}

fn verified(id: ObjectId, sealed: &[u8]) -> Result<&[u8]> {
    unseal(id.bits(), sealed)
        .ok_or_else(|| Error::corrupt(format_args!("object {id} fails its checksum")))
}
