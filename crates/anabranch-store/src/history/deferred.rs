//! Writes that are stored as they came, and turned into pages later.
//!
//! A version of an agent volume may be older pages and a short *chain* of such writes. It has an id
//! like any other, so forks, cursors and holds need not know. Loading it has the layer above apply
//! the chain, which gives an *overlay* of pages in memory, so a reader cannot miss those writes.
//! Any draft of it that is stored *folds* the chain: it stores the overlay too, and has no chain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use serde::{Deserialize, Serialize};

use super::audited_record::Pending;
use super::batch::{BATCH_BITS, Batch};
use super::branch::{BranchRecord, BranchView, Head, Ref};
use super::draft::Draft;
use super::objects::{Cacheable, Objects};
use super::page::{PAGE_SIZE, Page};
use super::volume::{VersionId, Volume};
use crate::backend::ObjectId;
use crate::{Error, ErrorKind, IdHasher, Result, decode, encode, interrupt};

/// The overlays may take this share of the cache's size on top of it, and at least room for a few.
const CACHE_SHARE: usize = 16;
const MIN_CACHE_BYTES: usize = 4 << 20;

/// How much a chain holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainSize {
    pub writes: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub newest: ObjectId,
    pub size: ChainSize,
}

/// Which of 256 topics some writes are about. The layer above says what a topic is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Topics([u64; 4]);

impl Topics {
    pub const ALL: Self = Self([u64::MAX; 4]);

    #[must_use]
    pub fn with(mut self, topic: u8) -> Self {
        self.0[usize::from(topic / 64)] |= 1 << (topic % 64);
        self
    }

    fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    fn overlaps(self, other: Self) -> bool {
        self.0.iter().zip(other.0).any(|(ours, theirs)| ours & theirs != 0)
    }
}

/// Writes to add to a chain.
pub struct Deferred {
    pub writes: Vec<u8>,
    pub count: u32,
    pub topics: Topics,
}

/// The writes of one commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChainEntry {
    pub previous: Option<ObjectId>,
    /// With those of all earlier entries.
    topics: Topics,
    #[serde(with = "serde_bytes")]
    writes: Vec<u8>,
}

impl Cacheable for ChainEntry {
    fn heap_bytes(&self) -> usize {
        self.writes.capacity()
    }
}

impl Objects {
    pub(crate) fn chain_entry(&self, id: ObjectId) -> Result<Arc<ChainEntry>> {
        self.load(id, |bytes| decode(bytes))
    }

    pub(super) fn extend_chain(
        &self,
        batch: &mut Batch,
        chain: Option<Chain>,
        Deferred { writes, count, topics }: Deferred,
    ) -> Result<Chain> {
        let before = chain.map(|it| it.size).unwrap_or_default();
        let bytes = before.bytes.saturating_add(writes.len() as u32);
        let previous = chain.map(|it| it.newest);
        let earlier = previous.map(|id| self.chain_entry(id)).transpose()?;
        let topics = earlier.map_or(topics, |earlier| earlier.topics.union(topics));
        let entry = ChainEntry { previous, topics, writes };
        let newest = batch.add(encode(&entry))?;
        self.remember(newest, Arc::new(entry));
        Ok(Chain { newest, size: ChainSize { writes: before.writes.saturating_add(count), bytes } })
    }
}

/// The pages that applying a chain has written.
pub(super) struct Overlay {
    /// Applying a chain again gives the same rows, but may lay them out otherwise. So each overlay
    /// has an id of its own, which is beyond those of stored versions.
    pub image: VersionId,
    pub pages: BTreeMap<u32, Arc<Page>>,
    pub page_count: u32,
}

impl Overlay {
    pub fn new(pages: BTreeMap<u32, Arc<Page>>, page_count: u32) -> Arc<Self> {
        static NEXT_IMAGE: AtomicU64 = AtomicU64::new(1 << BATCH_BITS);
        let image = VersionId(NEXT_IMAGE.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self { image, pages, page_count })
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<ObjectId, Arc<Overlay>> for ByBytes {
    fn weight(&self, _: &ObjectId, overlay: &Arc<Overlay>) -> u64 {
        ((overlay.pages.len() + 1) * PAGE_SIZE) as u64
    }
}

/// By the newest entry that each has taken in. An entry only ever follows the same stored pages.
pub(crate) struct Overlays(Cache<ObjectId, Arc<Overlay>, ByBytes, IdHasher>);

impl Overlays {
    pub fn new(cache_bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .estimated_items_capacity(64)
            .weight_capacity((cache_bytes / CACHE_SHARE).max(MIN_CACHE_BYTES) as u64)
            .shards(1)
            .build()
            .expect("both capacities are set");
        Self(Cache::with_options(options, ByBytes, Default::default(), Default::default()))
    }

    pub(super) fn forget(&self, entry: ObjectId) {
        self.0.remove(&entry);
    }
}

impl Volume {
    /// Applies what the cache lacks of the chain, if there is one.
    pub(super) fn with_chain_applied(self) -> Result<Self> {
        let Some(Chain { newest, .. }) = self.version.chain else { return Ok(self) };
        let (objects, overlays) = (&self.store.objects, &self.store.overlays);
        let (mut entries, mut next) = (Vec::new(), Some(newest));
        let known = loop {
            let Some(id) = next else {
                break Overlay::new(BTreeMap::new(), self.version.page_count);
            };
            if let Some(known) = overlays.0.get(&id) {
                break known;
            }
            let entry = objects.chain_entry(id).map_err(|error| self.explain(error))?;
            next = entry.previous;
            entries.push(entry);
        };
        if entries.is_empty() {
            return Ok(Self { overlay: Some(known), ..self });
        }
        let unapplied = || Error::new(ErrorKind::Internal, "deferred writes were not applied");
        let hooks = self.store.hooks.get().ok_or_else(unapplied)?;
        let writes: Vec<_> = entries.iter().rev().map(|entry| &entry.writes[..]).collect();
        let behind = Self { overlay: Some(known), is_behind: true, ..self.clone() };
        let draft = interrupt::shielded(|| hooks.apply_deferred(behind, &writes))?;
        let overlay = draft.ok_or_else(unapplied)?.into_overlay();
        overlays.0.insert(newest, overlay.clone());
        next.into_iter().for_each(|outgrown| overlays.forget(outgrown));
        Ok(Self { overlay: Some(overlay), ..self })
    }
}

impl BranchView {
    /// For reading only what has to do with `topics`. It may lack the writes on others, so no draft
    /// of it can be stored.
    pub fn agent_on(&self, topics: Topics) -> Result<Volume> {
        let stored = self.stored_agent()?;
        let Some(Chain { newest, .. }) = stored.version.chain else { return Ok(stored) };
        if let Some(overlay) = self.store.overlays.0.get(&newest) {
            return Ok(Volume { overlay: Some(overlay), ..stored });
        }
        let entry = self.store.objects.chain_entry(newest).map_err(|it| stored.explain(it))?;
        match entry.topics.overlaps(topics) {
            true => stored.with_chain_applied(),
            false => Ok(Volume { is_behind: true, ..stored }),
        }
    }

    pub fn chain_size(&self) -> Result<ChainSize> {
        Ok(self.stored_agent()?.version.chain.map(|chain| chain.size).unwrap_or_default())
    }

    /// The same view, with an agent version that has no chain. The branch itself moves on to that
    /// version, unless it is being written or has moved.
    pub fn folded(&self) -> Result<Self> {
        if self.stored_agent()?.version.chain.is_none() {
            return Ok(self.clone());
        }
        let volume = Draft::folding(self.agent()?).save()?;
        let record = BranchRecord { agent: volume.stored_id(), ..self.record.clone() };
        let hold = self.store.lease.hold_derived(&self.hold, record.roots());
        if let Some(_lock) = self.store.try_lock_head(&self.name, Head::Agent, Duration::ZERO)? {
            let holds = vec![hold.clone()];
            let pending = Pending { holds, keeps_contents: true, ..Pending::default() };
            let swapped = self.store.swap_ref(&self.name, pending, |found| {
                let found = self.same_branch(found)?;
                match found.agent == self.record.agent {
                    true => Ok(Some(Ref::Branch(BranchRecord { agent: record.agent, ..found }))),
                    false => Err(self.moved()),
                }
            });
            match swapped {
                Err(error) if error.is_stale() || error.kind() == ErrorKind::NotFound => {}
                swapped => swapped?,
            }
        }
        Ok(Self { record, hold, ..self.clone() })
    }
}
