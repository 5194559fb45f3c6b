//! Which pages of which tables differ between two versions.
//!
//! SQLite's pointer map gives each page's parent, and so its table. Each version is asked for
//! itself, because pages change hands and `DROP` moves the roots of other tables.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use anabranch_store::{Error, PAGE_SIZE, Result, Volume, interrupt};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::btree::{Page, be32};

pub(super) const ENTRY_BYTES: usize = 5;
/// A map page is followed by the pages that it describes.
const MAP_STRIDE: u32 = (PAGE_SIZE / ENTRY_BYTES) as u32 + 1;
/// SQLite leaves the page at 1 GiB unused.
pub(super) const LOCK_PAGE: u32 = (1 << 30) / PAGE_SIZE as u32 + 1;

pub(super) const ROOT: u8 = 1;
pub(super) const FREE: u8 = 2;
pub(super) const FIRST_OVERFLOW: u8 = 3;
pub(super) const LATER_OVERFLOW: u8 = 4;
pub(super) const CHILD: u8 = 5;

/// The roots of one b-tree in the older and the newer version.
pub(super) type Roots = [u32; 2];

/// The pages of one b-tree that may hold changed rows, in the older and the newer version.
#[derive(Clone, Default)]
pub(super) struct TreePages {
    pub pages: [BTreeSet<u32>; 2],
    /// The first pages of overflow chains that changed. A large value can change there alone.
    pub chains: HashSet<u32>,
}

impl TreePages {
    pub fn is_empty(&self) -> bool {
        self.pages.iter().all(BTreeSet::is_empty)
    }
}

/// Pages count from 1 here.
pub(crate) fn is_pointer_map(page: u32) -> bool {
    page >= 2 && map_page_of(page) == page
}

pub(super) fn map_page_of(page: u32) -> u32 {
    let map = (page - 2) / MAP_STRIDE * MAP_STRIDE + 2;
    map + u32::from(map == LOCK_PAGE)
}

#[derive(Clone, Copy)]
struct Owner {
    tree: usize,
    /// The page itself, or the one whose cell overflows into it.
    holder: u32,
    chain: Option<u32>,
}

struct Version<'a> {
    volume: &'a Volume,
    trees: HashMap<u32, usize>,
    maps: HashMap<u32, Page>,
    /// ContentCache for overflow pages, whose chains can be long.
    owners: HashMap<u32, Option<Owner>>,
}

impl Version<'_> {
    /// A page's kind and parent.
    fn entry(&mut self, page: u32) -> Result<(u8, u32)> {
        if page < 3 || page > self.volume.page_count() || page <= map_page_of(page) {
            return Ok((0, 0));
        }
        let number = map_page_of(page);
        let map = match self.maps.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Page::read(self.volume, number)?),
        };
        let at = (page - number - 1) as usize * ENTRY_BYTES;
        Ok((map.bytes[at], be32(&*map.bytes, at + 1).unwrap_or(0)))
    }

    /// `None` for a page that is free, or of a b-tree that nobody asked about.
    fn owner(&mut self, page: u32) -> Result<Option<Owner>> {
        let (mut current, mut holder, mut chain, mut overflow) = (page, page, None, Vec::new());
        for _ in 0..=self.volume.page_count() {
            let (kind, parent) = self.entry(current)?;
            let owner = match (self.owners.get(&current), kind) {
                (Some(known), _) => *known,
                (None, ROOT) => self.trees.get(&current).map(|&tree| Owner { tree, holder, chain }),
                (None, CHILD | FIRST_OVERFLOW | LATER_OVERFLOW) => {
                    if kind != CHILD {
                        (holder, chain) = (parent, Some(current));
                        overflow.push(current);
                    }
                    current = parent;
                    continue;
                }
                _ => None,
            };
            self.owners.extend(overflow.into_iter().map(|page| (page, owner)));
            return Ok(owner);
        }
        Err(Error::corrupt("the pointer map has a cycle"))
    }
}

/// One answer for each of `trees`.
pub(super) fn changed(volumes: [&Volume; 2], trees: &[Roots]) -> Result<Vec<TreePages>> {
    let mut versions = [0, 1].map(|side| Version {
        volume: volumes[side],
        trees: trees.iter().enumerate().map(|(tree, roots)| (roots[side], tree)).collect(),
        maps: HashMap::new(),
        owners: HashMap::new(),
    });
    let rewritten: Vec<u32> =
        volumes[0].pages_changed_in(volumes[1])?.iter().map(|index| index + 1).collect();
    let mut pending = rewritten.clone();
    for &map in rewritten.iter().filter(|&&page| page > 1 && page == map_page_of(page)) {
        let [old, new] = [Page::read(volumes[0], map)?, Page::read(volumes[1], map)?];
        let entries = old.bytes.as_chunks::<ENTRY_BYTES>().0.iter().zip(new.bytes.as_chunks().0);
        let moved = (map + 1..).zip(entries).filter(|(_, (old, new))| old != new);
        pending.extend(moved.map(|(page, _)| page).filter(|&page| map_page_of(page) == map));
    }
    pending.extend(trees.iter().filter(|roots| roots[0] != roots[1]).flatten());
    let owners_stay =
        pending.len() == rewritten.len() && volumes[0].page_count() == volumes[1].page_count();

    let (mut found, mut seen) = (vec![TreePages::default(); trees.len()], HashSet::new());
    while let Some(page) = pending.pop() {
        if !seen.insert(page) {
            continue;
        }
        interrupt::check()?;
        let older = versions[0].owner(page)?;
        let owners = [older, if owners_stay { older } else { versions[1].owner(page)? }];
        let stays = matches!(owners, [Some(a), Some(b)] if (a.tree, a.chain, b.chain) == (b.tree, None, None));
        if stays && rewritten.binary_search(&page).is_err() {
            // It only has a new parent.
            continue;
        }
        for (side, owner) in owners.into_iter().enumerate() {
            let Some(Owner { tree, holder, chain }) = owner else { continue };
            found[tree].pages[side].insert(holder);
            found[tree].chains.extend(chain);
            if !stays && chain.is_none() {
                // The pages under it may have changed hands with it, bytes and parents the same.
                pending.extend(Page::read(volumes[side], page)?.children()?);
            }
        }
    }
    Ok(found)
}

/// Every page of a b-tree, without its overflow pages.
pub(super) fn whole(volume: &Volume, root: u32) -> Result<BTreeSet<u32>> {
    let (mut pages, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(page) = pending.pop() {
        interrupt::check()?;
        if pages.insert(page) {
            pending.extend(Page::read(volume, page)?.children()?);
        }
    }
    Ok(pages)
}
