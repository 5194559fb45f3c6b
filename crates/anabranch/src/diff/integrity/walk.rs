//! What SQLite's check asks of b-trees, overflow chains and the free list, for the pages that a
//! change has touched. Page numbers count from 1 here.
//!
//! A page that is not touched has the same bytes and the same parent as in the sound volume, and so
//! has every page under it. So the walk stops there.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_store::{Draft, PAGE_SIZE, Result, interrupt};

use super::layout::slots;
use super::{HashMap, HashSet, MAX_PAGES, doubt, require};
use crate::diff::btree::{
    Cell, INDEX_INTERIOR, INDEX_LEAF, OVERFLOW_BYTES, Page, TABLE_INTERIOR, TABLE_LEAF, be32,
};
use crate::diff::pages::{
    CHILD, ENTRY_BYTES, FIRST_OVERFLOW, FREE, LATER_OVERFLOW, LOCK_PAGE, ROOT, is_pointer_map,
    map_page_of,
};

/// SQLite's own limit is 20.
const MAX_HEIGHT: usize = 16;
const MAX_TRUNK_LEAVES: u32 = PAGE_SIZE as u32 / 4 - 2;

/// The rowids under a page are above the first, and at most the second.
type Bounds = (i128, i128);

/// The contents of a b-tree, in key order.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Item {
    Untouched(u32),
    /// `record` ends early if it goes on in the untouched page `rest`.
    Row {
        rowid: i64,
        length: usize,
        record: Vec<u8>,
        rest: u32,
    },
}

/// Whether the pointer map has an entry for it.
fn is_mapped(page: u32) -> bool {
    page > 2 && page != LOCK_PAGE && !is_pointer_map(page)
}

struct Pages<'a> {
    draft: &'a Draft,
    maps: HashMap<u32, Page>,
}

impl<'a> Pages<'a> {
    fn new(draft: &'a Draft) -> Self {
        Self { draft, maps: HashMap::default() }
    }

    fn read(&self, page: u32) -> Result<Page> {
        require((1..=self.draft.page_count()).contains(&page))?;
        Ok(Page::new(page, self.draft.page(page - 1)?))
    }

    /// A page's kind and parent. Zeros if there is no such page.
    fn entry(&mut self, page: u32) -> Result<(u8, u32)> {
        if !is_mapped(page) || page > self.draft.page_count() {
            return Ok((0, 0));
        }
        let number = map_page_of(page);
        if !self.maps.contains_key(&number) {
            self.maps.insert(number, self.read(number)?);
        }
        let (map, at) = (&*self.maps[&number].bytes, (page - number - 1) as usize * ENTRY_BYTES);
        Ok((map[at], be32(map, at + 1).ok_or_else(doubt)?))
    }
}

/// The pages whose bytes or entries differ between `sound` and one of `others`, and those above them
/// in `sound`. `changed` counts from 0, and has at least the pages whose bytes differ.
pub(super) fn with_ancestors(
    sound: &Draft,
    others: &[&Draft],
    changed: &BTreeSet<u32>,
) -> Result<HashSet<u32>> {
    let mut pending = Vec::new();
    for other in others {
        let counts = [sound.page_count(), other.page_count()];
        pending.extend((counts[0].min(counts[1])..counts[0].max(counts[1])).map(|index| index + 1));
        for &index in changed.range(..counts[0].min(counts[1])) {
            let (old, new, page) = (sound.page(index)?, other.page(index)?, index + 1);
            if is_pointer_map(page) {
                let entries = old.as_chunks::<ENTRY_BYTES>().0.iter().zip(new.as_chunks().0);
                let moved = (page..).zip(entries).filter(|(_, (old, new))| old != new);
                pending.extend(moved.map(|(before, _)| before + 1));
            } else if old != new {
                pending.push(page);
            }
        }
    }
    let (mut sound, mut touched) = (Pages::new(sound), HashSet::default());
    while let Some(page) = pending.pop() {
        if is_mapped(page) && touched.insert(page) {
            require(touched.len() <= MAX_PAGES)?;
            pending.push(sound.entry(page)?.1);
        }
    }
    Ok(touched)
}

pub(super) struct Walk<'a> {
    pages: Pages<'a>,
    touched: &'a HashSet<u32>,
    /// The b-trees that have a touched page, by their roots.
    pub trees: BTreeMap<u32, Vec<Item>>,
    /// Each page that was reached, and whether it is an untouched trunk of the free list.
    used: HashMap<u32, bool>,
    /// Of the untouched pages of tables.
    bounds: HashMap<u32, Bounds>,
    /// The touched pages that were free in the sound volume, and are marked so here.
    stay_free: HashSet<u32>,
}

impl<'a> Walk<'a> {
    pub fn of(draft: &'a Draft, sound: &Draft, touched: &'a HashSet<u32>) -> Result<Self> {
        let (trees, used, bounds, stay_free) = Default::default();
        let mut walk = Self { pages: Pages::new(draft), touched, trees, used, bounds, stay_free };
        let mut sound = Pages::new(sound);
        for &page in touched {
            match sound.entry(page)? {
                (ROOT, _) => {
                    let is_table =
                        [TABLE_LEAF, TABLE_INTERIOR].contains(&sound.read(page)?.bytes[0]);
                    let (mut items, all) = (Vec::new(), (i128::MIN, i128::MAX));
                    walk.claim(page, (ROOT, 0))?;
                    walk.tree(page, is_table.then_some(all), 1, &mut items)?;
                    walk.trees.insert(page, items);
                }
                (FREE, 0) if walk.pages.entry(page)? == (FREE, 0) => {
                    walk.stay_free.insert(page);
                }
                _ => {}
            }
        }
        walk.free_list()?;
        Ok(walk)
    }

    /// That the touched pages and the untouched ones make a whole, as they do in the sound volume.
    pub fn require_fit_with(&self, sound: &Self) -> Result<()> {
        let is_gone = |walk: &Self, page: u32| page > walk.pages.draft.page_count();
        for &page in self.touched {
            let [was_used, is_used] =
                [sound, self].map(|walk| walk.used.contains_key(&page) || is_gone(walk, page));
            // One that neither walk has reached is listed in an untouched trunk, or is of the schema.
            require(was_used == is_used && (is_used || self.stay_free.contains(&page)))?;
        }
        for (one, other) in [(self, sound), (sound, self)] {
            let mut untouched = one.used.iter().filter(|it| !self.touched.contains(it.0));
            require(untouched.all(|(page, role)| other.used.get(page) == Some(role)))?;
        }
        for (page, bounds) in self.bounds.iter().filter(|it| sound.bounds.get(it.0) != Some(it.1)) {
            for is_last in [false, true] {
                let leaf = self.edge(*page, is_last)?.0;
                let row = if is_last { leaf.rows().last() } else { leaf.rows().next() };
                require(is_within(row.ok_or_else(doubt)??.rowid, *bounds))?;
            }
        }
        Ok(())
    }

    fn claim(&mut self, page: u32, entry: (u8, u32)) -> Result<()> {
        require(self.pages.entry(page)? == entry && self.used.insert(page, false).is_none())
    }

    /// The first or last leaf under a page, and the page's height.
    fn edge(&self, mut number: u32, is_last: bool) -> Result<(Page, usize)> {
        for height in 1..=MAX_HEIGHT {
            let page = self.pages.read(number)?;
            if !page.is_interior() {
                return Ok((page, height));
            }
            let at = if is_last { Some(8) } else { page.cell_offsets().next() };
            number = at.and_then(|at| be32(&*page.bytes, at)).ok_or_else(doubt)?;
        }
        Err(doubt())
    }

    /// Returns the page's height. An index has no `bounds`, and a root has depth 1.
    fn tree(
        &mut self,
        number: u32,
        mut bounds: Option<Bounds>,
        depth: usize,
        items: &mut Vec<Item>,
    ) -> Result<usize> {
        interrupt::check()?;
        let page = self.pages.read(number)?;
        let kinds = if bounds.is_some() {
            [TABLE_LEAF, TABLE_INTERIOR]
        } else {
            [INDEX_LEAF, INDEX_INTERIOR]
        };
        require(depth <= MAX_HEIGHT && kinds.contains(&page.bytes[0]))?;
        let slots = slots(&page).ok_or_else(doubt)?;
        require(!slots.is_empty() || (depth == 1 && !page.is_interior()))?;
        let last = be32(&*page.bytes, 8).filter(|_| page.is_interior());
        // The untouched children were siblings before, so one stands for all.
        let (mut heights, mut has_untouched) = (BTreeSet::new(), false);
        for (child, cell) in slots.into_iter().map(|it| (it.0, Some(it.1))).chain([(last, None)]) {
            let mut own = bounds;
            if let Some((cell, (low, high))) = cell.as_ref().zip(bounds) {
                require(is_within(cell.rowid, (low, high)))?;
                (own, bounds) = (Some((low, cell.rowid.into())), Some((cell.rowid.into(), high)));
            }
            if let Some(child) = child {
                self.claim(child, (CHILD, number))?;
                if self.touched.contains(&child) {
                    heights.insert(self.tree(child, own, depth + 1, items)?);
                } else {
                    if !std::mem::replace(&mut has_untouched, true) {
                        heights.insert(self.edge(child, true)?.1);
                    }
                    self.bounds.extend(own.map(|own| (child, own)));
                    items.push(Item::Untouched(child));
                }
            }
            if let Some(cell) = cell.filter(|_| page.bytes[0] != TABLE_INTERIOR) {
                items.push(self.row(number, &page, cell)?);
            }
        }
        let height = heights.first().map_or(1, |below| below + 1);
        require(heights.len() <= 1 && height <= MAX_HEIGHT).map(|()| height)
    }

    fn row(&mut self, number: u32, page: &Page, cell: Cell) -> Result<Item> {
        let Cell { rowid, local, length, overflow } = cell;
        let (mut record, mut rest) = (page.bytes[local].to_vec(), overflow.unwrap_or(0));
        let mut entry = (FIRST_OVERFLOW, number);
        while record.len() < length {
            self.claim(rest, entry)?;
            if !self.touched.contains(&rest) {
                return Ok(Item::Row { rowid, length, record, rest });
            }
            let bytes = self.pages.read(rest)?.bytes;
            record.extend_from_slice(&bytes[4..][..OVERFLOW_BYTES.min(length - record.len())]);
            (entry, rest) = ((LATER_OVERFLOW, rest), be32(&*bytes, 0).ok_or_else(doubt)?);
        }
        require(rest == 0).map(|()| Item::Row { rowid, length, record, rest })
    }

    fn free_list(&mut self) -> Result<()> {
        let field = |page: &Page, at: u32| be32(&*page.bytes, at as usize).ok_or_else(doubt);
        let header = self.pages.read(1)?;
        let (mut trunk, mut left) = (field(&header, 32)?, field(&header, 36)?);
        while trunk != 0 {
            self.claim(trunk, (FREE, 0))?;
            let page = self.pages.read(trunk)?;
            let leaves = field(&page, 4)?;
            require(leaves <= MAX_TRUNK_LEAVES && leaves < left)?;
            if self.touched.contains(&trunk) {
                (0..leaves).try_for_each(|it| self.claim(field(&page, 8 + 4 * it)?, (FREE, 0)))?;
            } else {
                self.used.insert(trunk, true);
            }
            (trunk, left) = (field(&page, 0)?, left - leaves - 1);
        }
        require(left == 0)
    }
}

fn is_within(rowid: i64, (low, high): Bounds) -> bool {
    low < i128::from(rowid) && i128::from(rowid) <= high
}
