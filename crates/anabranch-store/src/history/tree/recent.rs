//! The nodes that one reader has last passed. It finds them again without the shared cache, whose
//! every use is a lock and a few misses of the processor's cache.

use std::sync::Arc;

use super::{Entry, LEVEL_BITS, Node, index_at};
use crate::Result;
use crate::backend::ObjectId;
use crate::history::objects::Objects;

/// Of each level. At the lowest they map 128 MiB of pages, and take 0.8 MB.
const RECENT_NODES: usize = 1024;

/// By level and place.
#[derive(Default)]
pub struct RecentNodes(Vec<Vec<Option<RecentNode>>>);

type RecentNode = (ObjectId, Arc<Node>);

impl RecentNodes {
    pub(super) fn entry(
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
