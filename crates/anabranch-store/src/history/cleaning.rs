//! Copies of versions from which something is gone in every byte.
//!
//! Leaving a page out is not enough: a live page may be a delta against an image that still has it.
//! So a delta stays only if its base is itself a page of a clean version.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::batch::{Batch, VERSION_SLOT};
use super::commit::Commit;
use super::draft::Draft;
use super::page::{self, PAGE_SIZE, Page, ZEROS};
use super::tree::{Entry, Mapping};
use super::volume::{Version, VersionId, Volume};
use crate::backend::ObjectId;
use crate::gc::Root;
use crate::{Result, Store, encode};

/// Knows what pages hold.
pub trait Cleaner {
    /// The volume without what must go. `None` if it is of a kind that never had any.
    fn edit(&mut self, volume: Volume) -> Result<Option<Draft>>;

    /// Zeroes the bytes of a page that are not in use.
    fn tidy(&self, index: u32, page: &mut [u8; PAGE_SIZE]);

    /// Whether a commit's script may stay. It is asked once the versions have been edited.
    fn keeps_script(&self, commit: &Commit, script: &[u8]) -> Result<bool>;
}

pub(crate) struct Cleaning<'a> {
    pub cleaner: &'a mut dyn Cleaner,
    pub batch: Batch,
    nodes: Mapping,
    pages: CleanPages,
}

struct CleanPages {
    store: Store,
    successors: HashMap<ObjectId, Option<Entry>>,
    bases: HashSet<ObjectId>,
    /// By page number.
    newest_base: HashMap<u32, ObjectId>,
    by_content: HashMap<u128, Entry>,
}

impl<'a> Cleaning<'a> {
    pub fn new(store: &Store, cleaner: &'a mut dyn Cleaner) -> Self {
        let (successors, bases, newest_base, by_content) = Default::default();
        let pages = CleanPages { store: store.clone(), successors, bases, newest_base, by_content };
        Self { cleaner, batch: Batch::new(store), nodes: Mapping::default(), pages }
    }

    /// It is `id` itself if that is clean. Older versions should come first, to be the bases.
    pub fn clean(&mut self, id: VersionId) -> Result<VersionId> {
        let Self { cleaner, batch, nodes, pages } = self;
        let store = pages.store.clone();
        let volume = Volume::load(&store, id, &store.lease.hold(vec![Root::Version(id)]))?;
        let old = volume.version;
        let Some(draft) = cleaner.edit(volume)? else { return Ok(id) };
        let mut changes = Vec::new();
        for index in draft.changed_pages()? {
            let mut page = *draft.page(index)?;
            cleaner.tidy(index, &mut page);
            changes.push((index.into(), pages.add(batch, index, &page)?));
        }
        let mut convert = |batch: &mut Batch, index, entry| {
            pages.successor(batch, index as u32, entry, &**cleaner)
        };
        let new = Version {
            pages: nodes.apply(old.pages, (&store.objects, batch), &changes, &mut convert)?,
            page_count: draft.page_count(),
            pins: old.pins.update(&store.objects, batch, &draft.pin_changes())?,
            chain: None,
            ..old
        };
        if new == old {
            return Ok(id);
        }
        let object = batch.add_at(VERSION_SLOT, encode(&Version { fold_of: None, ..new }))?;
        batch.end()?;
        Ok(VersionId(object.batch()))
    }
}

impl CleanPages {
    fn successor(
        &mut self,
        batch: &mut Batch,
        index: u32,
        entry: Entry,
        cleaner: &dyn Cleaner,
    ) -> Result<Option<Entry>> {
        if let Some(known) = self.successors.get(&entry.object) {
            return Ok(*known);
        }
        let stored = page::load(&self.store.objects, entry)?;
        let mut page = *stored;
        cleaner.tidy(index, &mut page);
        let is_clean = page == *stored && entry.base.is_none_or(|base| self.bases.contains(&base));
        let successor = if is_clean { Some(entry) } else { self.add(batch, index, &page)? };
        if is_clean && entry.base.is_none() {
            self.note_base(index, entry.object);
        }
        self.successors.insert(entry.object, successor);
        Ok(successor)
    }

    fn note_base(&mut self, index: u32, object: ObjectId) {
        self.bases.insert(object);
        self.newest_base.insert(index, object);
    }

    fn add(&mut self, batch: &mut Batch, index: u32, page: &Page) -> Result<Option<Entry>> {
        let content = xxh3_128_with_seed(page, index.into());
        let known = self.by_content.get(&content).copied();
        if known.is_some() || *page == ZEROS {
            return Ok(known);
        }
        let objects = &self.store.objects;
        let mut load = |id| {
            // The cache may have dropped a base that is not stored yet.
            let image = page::load(objects, Entry::whole(id))
                .or_else(|_| batch.flush().and_then(|()| page::load(objects, Entry::whole(id))));
            image.map(|image: Arc<Page>| (id, image))
        };
        let base = self.newest_base.get(&index).map(|id| load(*id)).transpose()?;
        let entry = page::store_against(batch, page, base)?;
        if entry.base.is_none() {
            objects.remember(entry.object, page::shared(page));
            self.note_base(index, entry.object);
        }
        self.by_content.insert(content, entry);
        Ok(Some(entry))
    }
}
