//! The next version of a volume, while it is being written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::audited_record::Pending;
use super::batch::Batch;
use super::commit::CommitId;
use super::deferred::Overlay;
use super::page::{self, PAGE_SIZE, Page};
use super::spill::Spill;
use super::tree::Entry;
use super::volume::{Version, VersionId, Volume};
use crate::gc::{Root, lease_lost};
use crate::{Error, Result};

/// While hardly any spilled page is written again, as in a bulk load, spilling starts this early.
const EAGER_DIRTY_PAGES: usize = 1024;
const SPILLED_PER_REWRITE: usize = 16;

/// Private changes on top of a [`Volume`]. Dropping it undoes them.
pub struct Draft {
    base: Volume,
    page_count: u32,
    /// The base's pages from here on were cut off at some point.
    base_pages_kept: u32,
    /// Each with the value of `writes` when it was last written.
    dirty: BTreeMap<u32, (Arc<Page>, u64)>,
    writes: u64,
    spilling: Option<Spill>,
    spilled: BTreeMap<u32, Option<Entry>>,
    rewrites: usize,
    /// A failed spill may have lost pages, so the draft can never be committed.
    failure: Option<Error>,
    schema_notes: Option<Vec<u8>>,
    pins: BTreeMap<u64, Option<Entry>>,
    batch: Batch,
    outcome: Option<FutureVersion>,
    /// Whether its one purpose is to store the base without a chain.
    only_folds: bool,
}

/// The [`Volume::image`] that a draft becomes, once it is finished.
pub type FutureVersion = Arc<OnceLock<VersionId>>;

/// A finished draft, whose objects are in `batch`.
pub(super) struct Staged {
    pub id: VersionId,
    pub base: Volume,
    pub batch: Batch,
    frees_pages: bool,
}

impl Staged {
    pub fn join(self, pending: &mut Pending) -> VersionId {
        pending.frees_pages |= self.frees_pages;
        pending.batches.push(self.batch);
        pending.holds.push(self.base.hold);
        self.id
    }
}

impl Draft {
    pub fn new(base: Volume) -> Self {
        Self {
            page_count: base.page_count(),
            base_pages_kept: base.page_count(),
            dirty: BTreeMap::new(),
            writes: 0,
            spilling: None,
            spilled: BTreeMap::new(),
            rewrites: 0,
            failure: None,
            schema_notes: None,
            pins: BTreeMap::new(),
            batch: Batch::new(&base.store),
            outcome: None,
            only_folds: false,
            base,
        }
    }

    pub(super) fn folding(base: Volume) -> Self {
        Self { only_folds: true, ..Self::new(base) }
    }

    pub fn base(&self) -> &Volume {
        &self.base
    }

    pub fn page_count(&self) -> u32 {
        self.page_count
    }

    pub fn was_written(&self) -> bool {
        self.writes > 0
    }

    /// It stays empty if a page is written after this.
    pub fn outcome(&mut self) -> FutureVersion {
        self.outcome.get_or_insert_default().clone()
    }

    pub fn page(&self, index: u32) -> Result<Arc<[u8; PAGE_SIZE]>> {
        self.page_or(index, Volume::shared_page)
    }

    /// The same, with `of_base` to read a page that is still the base's.
    pub fn page_or(
        &self,
        index: u32,
        of_base: impl FnOnce(&Volume, u32) -> Result<Arc<Page>>,
    ) -> Result<Arc<Page>> {
        let spilling = || self.spilling.as_ref()?.pages.get(&index);
        if let Some(page) = self.dirty.get(&index).map(|(page, _)| page).or_else(spilling) {
            return Ok(page.clone());
        }
        let entry = match self.spilled.get(&index) {
            Some(entry) => *entry,
            None if index < self.base_pages_kept => return of_base(&self.base, index),
            None => None,
        };
        self.base.page_at(entry)
    }

    pub fn write_page(&mut self, index: u32, page: &[u8; PAGE_SIZE]) -> Result<()> {
        (self.writes, self.outcome) = (self.writes + 1, None);
        let is_new = self.dirty.insert(index, (page::shared(page), self.writes)).is_none();
        self.rewrites += usize::from(is_new && self.spilled.contains_key(&index));
        self.page_count = self.page_count.max(index.saturating_add(1));
        let is_eager = self.dirty.len() > EAGER_DIRTY_PAGES
            && self.rewrites * SPILLED_PER_REWRITE <= self.spilled.len()
            && self.spilling.as_ref().is_none_or(Spill::is_done);
        let in_memory = self.dirty.len() + self.spilling.as_ref().map_or(0, |it| it.pages.len());
        let is_full = in_memory > self.base.store.options.max_dirty_pages();
        if (is_eager || is_full) && !self.base.is_behind {
            self.spill().inspect_err(|error| self.failure = Some(error.clone()))?;
        }
        Ok(())
    }

    pub fn truncate(&mut self, page_count: u32) {
        (self.writes, self.outcome) = (self.writes + 1, None);
        self.failure = self.settle().err();
        self.dirty.split_off(&page_count);
        self.spilled.split_off(&page_count);
        self.page_count = page_count;
        self.base_pages_kept = self.base_pages_kept.min(page_count);
    }

    /// Gives the new version a new schema id, with these notes.
    pub fn set_schema_notes(&mut self, notes: Vec<u8>) {
        self.schema_notes = Some(notes);
    }

    /// Keeps, or stops keeping, the data of `commit` for as long as this volume is kept.
    /// The caller holds the commit until the draft is published.
    pub fn set_pinned(&mut self, commit: CommitId, pinned: bool) {
        let object = commit.object();
        self.pins.insert(object.batch(), pinned.then(|| Entry::whole(object)));
    }

    /// Holds `volume` until the draft is published.
    pub fn keep(&mut self, volume: Volume) {
        self.batch.keep(volume.hold);
    }

    /// Whether it would be the same as `other` in every byte.
    pub fn has_pages_of(&self, other: &Volume) -> Result<bool> {
        if self.page_count != other.page_count() {
            return Ok(false);
        }
        let mut changed = self.changed_pages()?;
        changed.extend(self.base.pages_changed_in(other)?);
        for index in changed {
            if self.page(index)? != other.shared_page(index)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Those that may differ from the base's stored ones.
    pub fn changed_pages(&self) -> Result<BTreeSet<u32>> {
        let spilling = self.spilling.iter().flat_map(|spill| spill.pages.keys());
        let (written, cut) = (self.dirty.keys(), self.base_pages_kept..self.base.page_count());
        let all = written.chain(spilling).chain(self.spilled.keys()).copied().chain(cut);
        self.failure.clone().map_or(Ok(all.chain(self.base.overlaid_pages()).collect()), Err)
    }

    pub(super) fn pin_changes(&self) -> Vec<(u64, Option<Entry>)> {
        self.pins.iter().map(|(key, entry)| (*key, *entry)).collect()
    }

    /// Stores the half of the dirty pages that was written longest ago. The rest, such as the
    /// upper pages of an index, is likely to be written again.
    fn spill(&mut self) -> Result<()> {
        // It can never be committed, and its pages may hold what has been erased since.
        if self.base.hold.is_outdated() {
            return Err(lease_lost());
        }
        // Once that is stored there is room again, and the dirty pages have time to age.
        if self.spilling.is_some() {
            return self.settle();
        }
        let mut ages: Vec<u64> = self.dirty.values().map(|(_, written)| *written).collect();
        let (_, &mut median, _) = ages.select_nth_unstable(self.dirty.len() / 2);
        let old = self.dirty.extract_if(.., |_, (_, written)| *written <= median);
        let old = old.map(|(index, (page, _))| (index, page)).collect();
        // A larger transaction would only push everything else out of the cache.
        let keeps_cached = self.spilled.len() < self.base.store.options.max_dirty_pages() / 2;
        let spill = self.spilling.insert(Spill::start(&self.base, old, keeps_cached));
        if spill.is_done() { self.settle() } else { Ok(()) }
    }

    /// Waits for the spill under way. Fails if any has failed.
    fn settle(&mut self) -> Result<()> {
        if let Some((entries, batch)) = self.spilling.take().map(Spill::wait).transpose()? {
            self.spilled.extend(entries);
            self.batch.keep_all_of(batch);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Stores the draft as a version that nothing names. It lasts as long as the result is held,
    /// unless a commit takes it up.
    pub fn save(self) -> Result<Volume> {
        let base = self.base.clone();
        let Some(mut staged) = self.finish()? else { return Ok(base) };
        base.store.require_current(&base.hold)?;
        staged.batch.flush()?;
        base.store.note_write();
        let hold = base.store.lease.hold_derived(&base.hold, vec![Root::Version(staged.id)]);
        // Still current with the hold in place, so an erasure will see the new version.
        base.store.require_current(&hold)?;
        Volume::load(&base.store, staged.id, &hold)
    }

    fn frees_pages(&self) -> Result<bool> {
        if !self.dirty.contains_key(&0) && !self.spilled.contains_key(&0) {
            return Ok(false);
        }
        let before =
            self.base.page_count().saturating_sub(page::free_pages(&*self.base.shared_page(0)?));
        Ok(self.page_count.saturating_sub(page::free_pages(&*self.page(0)?)) < before)
    }

    /// For a draft that applies deferred writes. Those neither shorten a volume nor pin anything.
    pub(super) fn into_overlay(self) -> Arc<Overlay> {
        debug_assert!(self.pins.is_empty() && self.base_pages_kept == self.base.page_count());
        let mut pages = self.base.overlay.map(|it| it.pages.clone()).unwrap_or_default();
        pages.extend(self.dirty.into_iter().map(|(index, (page, _))| (index, page)));
        let overlay = Overlay::new(pages, self.page_count);
        self.outcome.map(|outcome| outcome.set(overlay.image));
        overlay
    }

    /// Whether it is plain that it has the pages and the pins of its base.
    fn changes_nothing(&self) -> Result<bool> {
        for (index, (page, _)) in &self.dirty {
            if *page != self.base.shared_page(*index)? {
                return Ok(false);
            }
        }
        let has_others = !self.spilled.is_empty() || !self.pins.is_empty();
        Ok(!has_others && [self.page_count, self.base_pages_kept] == [self.base.page_count(); 2])
    }

    /// `None` if the result is the same as the base.
    pub(super) fn finish(mut self) -> Result<Option<Staged>> {
        assert!(!self.base.is_behind, "the draft lacks deferred writes");
        self.settle()?;
        let (store, frees_pages) = (self.base.store.clone(), self.frees_pages()?);
        if let Some((overlay, chain)) = self.base.overlay.as_ref().zip(self.base.version.chain) {
            if !self.only_folds && self.changes_nothing()? {
                return Ok(None);
            }
            for (index, page) in overlay.pages.range(..self.base_pages_kept) {
                if !self.spilled.contains_key(index) {
                    self.dirty.entry(*index).or_insert_with(|| (page.clone(), 0));
                }
            }
            store.overlays.forget(chain.newest);
        }
        for (index, (page, _)) in std::mem::take(&mut self.dirty) {
            self.spilled.insert(index, self.base.store_page(&mut self.batch, index, &page, true)?);
        }
        for index in self.base_pages_kept..self.base.page_count() {
            self.spilled.entry(index).or_insert(None);
        }
        let pins = self.pin_changes();
        let pages: Vec<_> = self.spilled.into_iter().map(|(i, entry)| (i.into(), entry)).collect();
        let (old, mut batch) = (self.base.version, self.batch);
        let explain = |error| self.base.explain(error);
        let version = Version {
            pages: old.pages.update(&store.objects, &mut batch, &pages).map_err(explain)?,
            page_count: self.page_count,
            schema: self.schema_notes.map(|notes| batch.add(notes)).transpose()?.or(old.schema),
            pins: old.pins.update(&store.objects, &mut batch, &pins).map_err(explain)?,
            chain: None,
            ..old
        };
        if version == old && self.base.id.is_some() {
            return Ok(None);
        }
        let version = match self.only_folds {
            true => Version { fold_of: self.base.id, ..version },
            false => version.changed(),
        };
        let id = store.objects.add_version(&mut batch, version)?;
        self.outcome.map(|outcome| outcome.set(id));
        Ok(Some(Staged { id, base: self.base, batch, frees_pages }))
    }
}
