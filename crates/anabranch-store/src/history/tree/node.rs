//! A node of the tree, and how it is stored.

use std::sync::Arc;

use super::FANOUT;
use crate::backend::ObjectId;
use crate::checksum::CHECKSUM_BYTES;
use crate::history::batch::Batch;
use crate::history::objects::{Cacheable, Objects};
use crate::{Error, Result, fixed};

/// Sizes are kept in these units, so that a page's fits in one byte.
const SIZE_UNIT_BYTES: usize = 32;
/// Two ids and a size for each entry, and the masks.
const MAX_NODE_BYTES: usize = FANOUT * 21 + 16;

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
pub(super) struct Node(pub [Option<Entry>; FANOUT]);

impl Cacheable for Node {}

/// Which entries exist, which of them have a base, the ids, and the sizes up to the last that has one.
/// Each id is its distance from the last of its sort, whole or delta, since neighbours of one sort
/// are often from one batch.
type StoredNode<'a> = (u32, u32, Vec<i64>, &'a [u8]);

impl Node {
    pub fn load(objects: &Objects, id: ObjectId) -> Result<Arc<Self>> {
        let damaged = || Error::corrupt(format_args!("object {id} is not a page map"));
        objects.load(id, |bytes| Self::decode(fixed::decode(bytes)?).ok_or_else(damaged))
    }

    pub fn encode(&self) -> Vec<u8> {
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
        let mut buffer = [0; MAX_NODE_BYTES];
        let encoded = postcard::to_slice(&stored, &mut buffer).expect("a node fits");
        let mut bytes = Vec::with_capacity(encoded.len() + CHECKSUM_BYTES);
        bytes.extend_from_slice(encoded);
        bytes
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

    pub fn store(self, objects: &Objects, batch: &mut Batch) -> Result<Option<ObjectId>> {
        if self.0.iter().all(Option::is_none) {
            return Ok(None);
        }
        let id = batch.add(self.encode())?;
        objects.remember(id, Arc::new(self));
        Ok(Some(id))
    }
}
