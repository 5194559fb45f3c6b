//! A persistent radix tree from number to object. An update copies only the paths that it
//! changes, so versions share everything else, and a read costs the same in any of them.

mod mapping;
mod node;
mod recent;

use std::sync::Arc;

pub(crate) use mapping::Mapping;
pub(crate) use node::Entry;
use node::Node;
pub use recent::RecentNodes;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::objects::Objects;
use crate::Result;
use crate::backend::ObjectId;

const LEVEL_BITS: u32 = 5;
const FANOUT: usize = 1 << LEVEL_BITS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub root: Option<ObjectId>,
    /// The root's level. The entries of a node at level 0 are the values.
    level: u8,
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
