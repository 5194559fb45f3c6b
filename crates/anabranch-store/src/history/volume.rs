//! One version of a volume, for reading.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{BATCH_BITS, Batch, VERSION_SLOT};
use super::deferred::{Chain, Overlay};
use super::objects::{Cacheable, Objects};
use super::page::{self, PAGE_SIZE, Page, ZEROS};
use super::tree::{Entry, RecentNodes, Tree};
use crate::backend::ObjectId;
use crate::gc::{Hold, Root, lease_lost};
use crate::{Error, Result, Store, decode, encode, random_u64};

/// Names one state of a volume: equal ids mean equal contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct VersionId(pub(crate) u64);

impl TryFrom<u64> for VersionId {
    type Error = &'static str;

    fn try_from(batch: u64) -> Result<Self, &'static str> {
        (1..1 << BATCH_BITS)
            .contains(&batch)
            .then_some(Self(batch))
            .ok_or("a version has no batch number")
    }
}

impl VersionId {
    pub fn bits(self) -> u64 {
        self.0
    }

    pub(crate) fn object(self) -> ObjectId {
        ObjectId::new(self.0, VERSION_SLOT)
    }

    pub(crate) fn of_object(id: ObjectId) -> Option<Self> {
        (id.slot() == VERSION_SLOT).then(|| Self(id.batch()))
    }
}

/// Collection drops this object before anything under it, so if it exists the version is whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub pages: Tree,
    pub page_count: u32,
    /// The SQL layer's notes on the schema, rewritten by each change to it.
    pub schema: Option<ObjectId>,
    /// The commits that this volume's rows name, keyed by their batch number.
    pub pins: Tree,
    /// Random in an agent volume, which has no commit whose id could stand for it outside.
    #[serde(default)]
    pub salt: u32,
    /// Writes that the pages lack.
    #[serde(default)]
    pub chain: Option<Chain>,
    /// The version with a chain that has the same contents, if this one was only made to fold that.
    #[serde(default)]
    pub fold_of: Option<VersionId>,
}

impl Cacheable for Version {}

impl Version {
    /// As the successor of the one that it was made from.
    pub(super) fn changed(self) -> Self {
        let salt = if self.schema.is_none() { random_u64() as u32 >> 4 } else { 0 };
        Self { salt, fold_of: None, ..self }
    }
}

impl Objects {
    pub(super) fn add_version(&self, batch: &mut Batch, version: Version) -> Result<VersionId> {
        let object = batch.add_at(VERSION_SLOT, encode(&version))?;
        self.remember(object, Arc::new(version));
        Ok(VersionId(object.batch()))
    }

    pub(crate) fn version(&self, id: VersionId) -> Result<Version> {
        Ok(*self.load(id.object(), |bytes| decode(bytes))?)
    }
}

impl Store {
    /// Whether an erasure may have run since a volume had this era.
    pub fn is_outdated(&self, era: u64) -> bool {
        self.lease.is_outdated(era)
    }

    /// Held first, so that a version that is still there afterwards will stay.
    pub(super) fn hold_if_stored(&self, id: VersionId, roots: Vec<Root>) -> Result<Option<Hold>> {
        loop {
            let current = self.objects.current(id)?;
            let hold = self.lease.hold_unless_doomed(current, roots.clone());
            if hold.is_some() && self.objects.exists(current.object())? {
                return Ok(hold);
            }
            // An erasure may have replaced it since this process last listened.
            self.lease.renew()?;
            if self.objects.current(id)? == current {
                return Ok(None);
            }
        }
    }
}

/// An immutable array of pages, safe from collection for as long as this lives.
#[derive(Clone)]
pub struct Volume {
    pub(super) store: Store,
    /// `None` for the empty volume.
    pub(super) id: Option<VersionId>,
    pub(super) version: Version,
    pub(super) hold: Hold,
    /// The pages that the version's chain gives, which take the place of the stored ones.
    pub(super) overlay: Option<Arc<Overlay>>,
    /// Whether it lacks some of its chain, or is for scratch. A draft of it then stores nothing.
    pub(super) is_behind: bool,
}

impl Volume {
    pub(super) fn load(store: &Store, id: VersionId, hold: &Hold) -> Result<Self> {
        Self::load_stored(store, id, hold)?.with_chain_applied()
    }

    /// Without the writes of its chain, so only for looking at how it is stored.
    pub(super) fn load_stored(store: &Store, id: VersionId, hold: &Hold) -> Result<Self> {
        let read = || store.objects.current(id).and_then(|id| Ok((id, store.objects.version(id)?)));
        // An erasure may have replaced it since this process last listened.
        let read_again = |error: Error| match error.kind() {
            crate::ErrorKind::Corrupt => store.lease.renew().and_then(|()| read()),
            _ => Err(error),
        };
        let (id, version) =
            read().or_else(read_again).map_err(|error| hold.explain(store.backend(), error))?;
        Ok(Self::new(store, Some(id), version, hold.clone()))
    }

    fn new(store: &Store, id: Option<VersionId>, version: Version, hold: Hold) -> Self {
        Self { store: store.clone(), id, version, hold, overlay: None, is_behind: false }
    }

    /// Itself or, if an erasure has run since it was loaded, what has taken its place.
    pub fn refreshed(&self) -> Result<Self> {
        self.refreshed_with(None)
    }

    pub(super) fn refreshed_with(&self, also: Option<Root>) -> Result<Self> {
        let Some(id) = self.id.filter(|_| self.hold.is_outdated()) else { return Ok(self.clone()) };
        self.require_valid()?;
        let roots = also.into_iter().chain([Root::Version(id)]).collect();
        Self::load(&self.store, id, &self.store.hold_if_stored(id, roots)?.ok_or_else(lease_lost)?)
    }

    /// It has no pages, and so no tables.
    pub fn empty(store: &Store) -> Self {
        Self::new(store, None, Version::default(), store.lease.hold(Vec::new()))
    }

    /// A draft of the result stays in memory however large it grows, and must never be finished.
    pub fn for_scratch(&self) -> Self {
        Self { is_behind: true, ..self.clone() }
    }

    pub fn id(&self) -> Option<VersionId> {
        self.id
    }

    /// For caches of pages: equal for two volumes only if every byte is.
    pub fn image(&self) -> Option<VersionId> {
        self.overlay.as_ref().map_or(self.id, |overlay| Some(overlay.image))
    }

    /// Unlike its id, it differs from that of a version which a restore of the storage has undone,
    /// and outlasts the folding of its chain.
    pub fn fingerprint(&self) -> (Option<VersionId>, u32) {
        (self.version.fold_of.or(self.id), self.version.salt)
    }

    /// Before its ids are used in a cache that outlives it. After a restore they mean other objects.
    pub fn require_valid(&self) -> Result<()> {
        if self.store.is_superseded() { Err(Error::restored()) } else { Ok(()) }
    }

    /// For values that are read from it and kept in memory. See [`Store::is_outdated`].
    pub fn era(&self) -> u64 {
        self.hold.era()
    }

    pub(super) fn stored_id(&self) -> VersionId {
        self.id.expect("only a new database has a volume without a version")
    }

    /// The pages that are stored differently in `other`, in order. A few may hold the same bytes.
    pub fn pages_changed_in(&self, other: &Self) -> Result<Vec<u32>> {
        let mut pages = self.first_pages_changed_in(other, usize::MAX)?;
        for index in self.overlaid_pages().chain(other.overlaid_pages()) {
            if self.shared_page(index)? != other.shared_page(index)? {
                pages.push(index);
            }
        }
        pages.sort_unstable();
        pages.dedup();
        Ok(pages)
    }

    /// Whether `one` differs from this volume in fewer pages than `other` does. The cost follows
    /// the smaller difference.
    pub fn is_closer_to(&self, one: &Self, other: &Self) -> Result<bool> {
        let mut limit = 8;
        loop {
            let count = self.first_pages_changed_in(one, limit)?.len();
            let others = self.first_pages_changed_in(other, limit.min(count + 1))?.len();
            if count.min(others) < limit {
                return Ok(count < others);
            }
            limit *= 8;
        }
    }

    fn first_pages_changed_in(&self, other: &Self, limit: usize) -> Result<Vec<u32>> {
        let mut pages = Vec::new();
        let mut note = |index, _, _| {
            pages.push(index as u32);
            pages.len() < limit
        };
        let compared = self.version.pages.diff(other.version.pages, &self.store.objects, &mut note);
        compared.map_err(|error| other.explain(self.explain(error)))?;
        Ok(pages)
    }

    pub fn page_count(&self) -> u32 {
        self.overlay.as_ref().map_or(self.version.page_count, |overlay| overlay.page_count)
    }

    /// Equal for two volumes only if their schemas are the same.
    pub fn schema_id(&self) -> Option<ObjectId> {
        self.version.schema
    }

    pub fn schema_notes(&self) -> Result<Option<Arc<Vec<u8>>>> {
        let load = |id| self.store.objects.load(id, |bytes| Ok(bytes.to_vec()));
        self.version.schema.map(load).transpose().map_err(|error| self.explain(error))
    }

    /// Pages count from 0. One that was never written reads as zeros.
    pub fn shared_page(&self, index: u32) -> Result<Arc<[u8; PAGE_SIZE]>> {
        self.overlaid(index).map_or_else(|| self.page_at(self.entry(index)?), Ok)
    }

    /// [`Self::shared_page`], for a reader of many.
    pub fn page_through(&self, recent: &mut RecentNodes, index: u32) -> Result<Arc<Page>> {
        if let Some(page) = self.overlaid(index) {
            return Ok(page);
        }
        let entry = self.version.pages.get_through(recent, &self.store.objects, index.into());
        self.page_at(entry.map_err(|error| self.explain(error))?)
    }

    fn overlaid(&self, index: u32) -> Option<Arc<Page>> {
        self.overlay.as_ref()?.pages.get(&index).cloned()
    }

    pub(super) fn overlaid_pages(&self) -> impl Iterator<Item = u32> {
        self.overlay.iter().flat_map(|overlay| overlay.pages.keys().copied())
    }

    pub(super) fn entry(&self, index: u32) -> Result<Option<Entry>> {
        self.version
            .pages
            .get(&self.store.objects, index.into())
            .map_err(|error| self.explain(error))
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        self.hold.explain(self.store.backend(), error)
    }

    pub(super) fn page_at(&self, entry: Option<Entry>) -> Result<Arc<Page>> {
        let Some(entry) = entry else { return Ok(page::shared(&ZEROS)) };
        page::load(&self.store.objects, entry).map_err(|error| self.explain(error))
    }

    /// Adds `page` to the batch, to take the place of this volume's own in the next version.
    pub(super) fn store_page(
        &self,
        batch: &mut Batch,
        index: u32,
        page: &Arc<Page>,
        keeps_cached: bool,
    ) -> Result<Option<Entry>> {
        let (objects, previous) = (&self.store.objects, self.entry(index)?);
        let entry = page::store(objects, batch, page, previous).map_err(|it| self.explain(it))?;
        if let Some(previous) = previous.filter(|p| Some(*p) != entry && p.base.is_some()) {
            // Or a busy page would fill the cache with its own past.
            objects.forget_soon(previous.object);
        }
        if let Some(entry) = entry.filter(|_| keeps_cached) {
            objects.remember(entry.object, page.clone());
        }
        Ok(entry)
    }

    /// Roughly the stored size of the pages that this volume does not share with `other`.
    pub(super) fn bytes_beyond(&self, other: Version) -> Result<u64> {
        let mut bytes = 0;
        self.version.pages.diff(other.pages, &self.store.objects, &mut |_, ours, _| {
            bytes += ours.map_or(0, Entry::size_bytes);
            true
        })?;
        Ok(bytes)
    }
}
