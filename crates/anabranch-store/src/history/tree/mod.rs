//! A persistent radix tree from number to object. An update copies only the paths that it
//! changes, so versions share everything else, and a read costs the same in any of them.

mod mapping;

use std::sync::Arc;

pub(crate) use mapping::Mapping;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::objects::{Cacheable, Objects};
use crate::backend::ObjectId;
use crate::{Error, Result, decode};

const LEVEL_BITS: u32 = 5;
const FANOUT: usize = 1 << LEVEL_BITS;
/// Sizes are kept in these units, so that a page's fits in one byte.
const SIZE_UNIT_BYTES: usize = 32;
/// Two ids and a size for each entry, and the masks.
const MAX_NODE_BYTES: usize = FANOUT * 21 + 16;
/// Of each level. At the lowest they map 128 MiB of pages, and take 0.8 MB.
const RECENT_NODES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub object: ObjectId,
    /// What `object` is a delta against. Kept here so that collection need not read pages.
    pub base: Option<ObjectId>,
    size_units: u8,
}

impl Entry {
    pub fn new(object: ObjectId, base: Option<ObjectId>, size_bytes: usize) -> Self {
        let size_units = u8::try_from(size_bytes.div_ceil(SIZE_UNIT_BYTES)).unwrap_or(u8::MAX);
        Self { object, base, size_units }
    }

    pub fn whole(object: ObjectId) -> Self {
        Self::new(object, None, 0)
    }

    pub fn size_bytes(self) -> u64 {
        u64::from(self.size_units) * SIZE_UNIT_BYTES as u64
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Node([Option<Entry>; FANOUT]);

impl Cacheable for Node {}

/// Which entries exist, which of them have a base, the ids, and the sizes up to the last that has one.
/// Each id is its distance from the last of its sort, whole or delta, since neighbours of one sort
/// are often from one batch.
type StoredNode<'a> = (u32, u32, Vec<i64>, &'a [u8]);

impl Node {
    fn load(objects: &Objects, id: ObjectId) -> Result<Arc<Self>> {
        let damaged = || Error::corrupt(format_args!("object {id} is not a page map"));
        objects.load(id, |bytes| Self::decode(decode(bytes)?).ok_or_else(damaged))
    }

    fn encode(&self) -> Vec<u8> {
        let (mut present, mut with_base, mut last) = (0u32, 0u32, [0u64; 2]);
        let (mut steps, mut sizes) = (Vec::with_capacity(2 * FANOUT), Vec::with_capacity(FANOUT));
        for (index, entry) in self.0.iter().enumerate() {
            let Some(entry) = entry else { continue };
            present |= 1 << index;
            with_base |= u32::from(entry.base.is_some()) << index;
            for (id, last) in entry.base.into_iter().chain([entry.object]).zip(&mut last) {
                steps.push(id.bits().wrapping_sub(std::mem::replace(last, id.bits())) as i64);
            }
            sizes.push(entry.size_units);
        }
        sizes.truncate(sizes.iter().rposition(|size| *size > 0).map_or(0, |last| last + 1));
        let stored: StoredNode<'_> = (present, with_base, steps, &sizes);
        postcard::to_slice(&stored, &mut [0; MAX_NODE_BYTES]).expect("a node fits").to_vec()
    }

    fn decode((present, with_base, steps, sizes): StoredNode<'_>) -> Option<Self> {
        let (mut steps, mut last) = (steps.into_iter(), [0u64; 2]);
        let mut next = |sort: usize| {
            last[sort] = last[sort].wrapping_add_signed(steps.next()?);
            ObjectId::from_bits(last[sort])
        };
        let (mut node, mut sizes) = (Self::default(), sizes.iter().copied());
        for index in (0..FANOUT).filter(|index| present >> index & 1 == 1) {
            let whole = next(0)?;
            let (object, base) =
                if with_base >> index & 1 == 1 { (next(1)?, Some(whole)) } else { (whole, None) };
            node.0[index] = Some(Entry { object, base, size_units: sizes.next().unwrap_or(0) });
        }
        Some(node)
    }

    fn store(self, objects: &Objects, batch: &mut Batch) -> Result<Option<ObjectId>> {
        if self.0.iter().all(Option::is_none) {
            return Ok(None);
        }
        let id = batch.add(self.encode())?;
        objects.remember(id, Arc::new(self));
        Ok(Some(id))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub root: Option<ObjectId>,
    /// The root's level. The entries of a node at level 0 are the values.
    level: u8,
}

/// The nodes that one reader has last passed, by level and place. It finds them again without the
/// shared cache, whose every use is a lock and a few misses of the processor's cache.
#[derive(Default)]
pub struct RecentNodes(Vec<Vec<Option<RecentNode>>>);

type RecentNode = (ObjectId, Arc<Node>);

impl RecentNodes {
    fn entry(
        &mut self,
        objects: &Objects,
        id: ObjectId,
        level: u8,
        key: u64,
    ) -> Result<Option<Entry>> {
        let place = key.unbounded_shr(LEVEL_BITS * (u32::from(level) + 1)) as usize % RECENT_NODES;
        let node = match grown_to(grown_to(&mut self.0, level.into()), place) {
            Some((known, node)) if *known == id => node,
            slot => &slot.insert((id, Node::load(objects, id)?)).1,
        };
        Ok(node.0[index_at(key, level)])
    }
}

fn grown_to<T: Default>(slots: &mut Vec<T>, index: usize) -> &mut T {
    if index >= slots.len() {
        slots.resize_with(index + 1, T::default);
    }
    &mut slots[index]
}

fn index_at(key: u64, level: u8) -> usize {
    key.unbounded_shr(LEVEL_BITS * u32::from(level)) as usize % FANOUT
}

impl Tree {
    fn covers(self, key: u64) -> bool {
        key.unbounded_shr(LEVEL_BITS * (u32::from(self.level) + 1)) == 0
    }

    pub fn get(self, objects: &Objects, key: u64) -> Result<Option<Entry>> {
        self.descend(key, |id, level| Ok(Node::load(objects, id)?.0[index_at(key, level)]))
    }

    pub fn get_through(
        self,
        recent: &mut RecentNodes,
        objects: &Objects,
        key: u64,
    ) -> Result<Option<Entry>> {
        self.descend(key, |id, level| recent.entry(objects, id, level, key))
    }

    fn descend(
        mut self,
        key: u64,
        mut entry_in: impl FnMut(ObjectId, u8) -> Result<Option<Entry>>,
    ) -> Result<Option<Entry>> {
        if !self.covers(key) {
            return Ok(None);
        }
        while let Some(id) = self.root {
            let entry = entry_in(id, self.level)?;
            if self.level == 0 {
                return Ok(entry);
            }
            self = self.below(self.level, entry);
        }
        Ok(None)
    }

    /// A tree with `changes`, which ascend by key. It is this very tree if they change nothing.
    pub fn update(
        self,
        objects: &Objects,
        batch: &mut Batch,
        changes: &[(u64, Option<Entry>)],
    ) -> Result<Self> {
        let (grown, changes) = self.grown_for(changes);
        Ok(Self { root: self.rewrite(grown.level, objects, batch, changes)?, ..grown })
    }

    /// The tree at a level that has room for `changes`, and those of them that then matter.
    fn grown_for(self, changes: &[(u64, Option<Entry>)]) -> (Self, &[(u64, Option<Entry>)]) {
        let highest = changes.iter().rfind(|(_, entry)| entry.is_some()).map_or(0, |(key, _)| *key);
        let mut grown = self;
        while !grown.covers(highest) {
            grown.level += 1;
        }
        (grown, &changes[..changes.partition_point(|(key, _)| grown.covers(*key))])
    }

    /// The root at `level` after `changes`. It never reads a node of `batch`, which is not stored yet.
    fn rewrite(
        self,
        level: u8,
        objects: &Objects,
        batch: &mut Batch,
        changes: &[(u64, Option<Entry>)],
    ) -> Result<Option<ObjectId>> {
        let grows = self.level < level;
        if changes.is_empty() && !grows {
            return Ok(self.root);
        }
        let old = self.node_at(level, objects)?;
        let mut new = *old;
        let mut groups =
            changes.chunk_by(|a, b| index_at(a.0, level) == index_at(b.0, level)).peekable();
        for (index, entry) in new.0.iter_mut().enumerate() {
            let group = groups.next_if(|group| index_at(group[0].0, level) == index);
            if level == 0 {
                *entry = group.map_or(*entry, |group| group[0].1);
            } else if group.is_some() || (grows && index == 0) {
                let (child, changes) = (self.below(level, *entry), group.unwrap_or_default());
                *entry = child.rewrite(level - 1, objects, batch, changes)?.map(Entry::whole);
            }
        }
        if new == *old && !grows { Ok(self.root) } else { new.store(objects, batch) }
    }

    /// Calls `value` for each value under the nodes that `enter` accepts.
    pub fn walk<S>(
        self,
        objects: &Objects,
        state: &mut S,
        enter: &impl Fn(&mut S, ObjectId) -> Result<bool>,
        value: &impl Fn(&mut S, Entry),
    ) -> Result<()> {
        let Some(id) = self.root else { return Ok(()) };
        if enter(state, id)? {
            for entry in Node::load(objects, id)?.0.iter().flatten() {
                match self.level {
                    0 => value(state, *entry),
                    level => self.below(level, Some(*entry)).walk(objects, state, enter, value)?,
                }
            }
        }
        Ok(())
    }

    /// Calls `differs` with the key and both values wherever the trees differ, in key order.
    /// Shared subtrees are skipped, so the cost follows the difference. It ends early, with false,
    /// if `differs` returns that.
    pub fn diff(
        self,
        other: Self,
        objects: &Objects,
        differs: &mut impl FnMut(u64, Option<Entry>, Option<Entry>) -> bool,
    ) -> Result<bool> {
        self.diff_at(other, self.level.max(other.level), 0, objects, differs)
    }

    fn diff_at(
        self,
        other: Self,
        level: u8,
        prefix: u64,
        objects: &Objects,
        differs: &mut impl FnMut(u64, Option<Entry>, Option<Entry>) -> bool,
    ) -> Result<bool> {
        if self.root == other.root {
            return Ok(true);
        }
        let (ours, theirs) = (self.node_at(level, objects)?, other.node_at(level, objects)?);
        for index in (0..FANOUT).filter(|&index| ours.0[index] != theirs.0[index]) {
            let (key, a, b) = (prefix << LEVEL_BITS | index as u64, ours.0[index], theirs.0[index]);
            let goes_on = if level == 0 {
                differs(key, a, b)
            } else {
                let (a, b) = (self.below(level, a), other.below(level, b));
                a.diff_at(b, level - 1, key, objects, differs)?
            };
            if !goes_on {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The subtree under an entry of [`Self::node_at`].
    fn below(self, level: u8, entry: Option<Entry>) -> Self {
        Self { root: entry.map(|entry| entry.object), level: self.level.min(level - 1) }
    }

    /// The root as seen from `level`: a shorter tree is the first child of an imaginary node.
    fn node_at(self, level: u8, objects: &Objects) -> Result<Arc<Node>> {
        if let Some(id) = self.root.filter(|_| self.level == level) {
            return Node::load(objects, id);
        }
        let mut node = Node::default();
        node.0[0] = self.root.map(Entry::whole);
        Ok(Arc::new(node))
    }
}
