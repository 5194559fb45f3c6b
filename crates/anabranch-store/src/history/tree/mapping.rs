//! Making a tree anew with other values, so that trees which shared a node share its successor.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_128;

use super::{Entry, LEVEL_BITS, Tree, index_at};
use crate::Result;
use crate::backend::ObjectId;
use crate::history::{Batch, Objects};

/// Gives the successor of a value that no change replaces, and always the same one.
type Convert<'a> = dyn FnMut(&mut Batch, u64, Entry) -> Result<Option<Entry>> + 'a;

#[derive(Default)]
pub(crate) struct Mapping {
    successors: HashMap<ObjectId, Option<ObjectId>>,
    by_content: HashMap<u128, Option<ObjectId>>,
}

struct Pass<'a, 'b> {
    known: &'a mut Mapping,
    objects: &'a Objects,
    batch: &'a mut Batch,
    convert: &'a mut Convert<'b>,
}

impl Mapping {
    /// `changes` ascend by key.
    pub fn apply(
        &mut self,
        tree: Tree,
        (objects, batch): (&Objects, &mut Batch),
        changes: &[(u64, Option<Entry>)],
        convert: &mut Convert<'_>,
    ) -> Result<Tree> {
        let (grown, changes) = tree.grown_for(changes);
        let mut pass = Pass { known: self, objects, batch, convert };
        Ok(Tree { root: pass.node(tree, grown.level, 0, changes)?, ..grown })
    }
}

impl Pass<'_, '_> {
    fn node(
        &mut self,
        tree: Tree,
        level: u8,
        prefix: u64,
        mut changes: &[(u64, Option<Entry>)],
    ) -> Result<Option<ObjectId>> {
        if tree.root.is_none() && changes.is_empty() {
            return Ok(None);
        }
        let own = tree.root.filter(|_| tree.level == level);
        let untouched = own.filter(|_| changes.is_empty());
        if let Some(known) = untouched.and_then(|id| self.known.successors.get(&id)) {
            return Ok(*known);
        }
        let old = tree.node_at(level, self.objects)?;
        let mut new = *old;
        for (index, entry) in new.0.iter_mut().enumerate() {
            let count = changes.iter().take_while(|it| index_at(it.0, level) == index).count();
            let (group, key) = (&changes[..count], prefix << LEVEL_BITS | index as u64);
            changes = &changes[count..];
            *entry = match (level, group, *entry) {
                (1.., ..) => {
                    self.node(tree.below(level, *entry), level - 1, key, group)?.map(Entry::whole)
                }
                (0, [(_, changed), ..], _) => *changed,
                (0, [], Some(value)) => (self.convert)(self.batch, key, value)?,
                (0, [], None) => None,
            };
        }
        let content = xxh3_128(&new.encode());
        let id = match self.known.by_content.get(&content) {
            _ if own.is_some() && new == *old => own,
            Some(known) => *known,
            None => {
                let id = new.store(self.objects, self.batch)?;
                self.known.by_content.insert(content, id);
                id
            }
        };
        self.known.successors.extend(untouched.map(|old| (old, id)));
        Ok(id)
    }
}
