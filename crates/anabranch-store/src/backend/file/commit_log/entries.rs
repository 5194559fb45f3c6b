//! The entries of the commit log, and a process's copy of them.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::backend::{ObjectId, Write};
use crate::random::IdMap;
use crate::{Result, fixed, random_u64};

/// Every process keeps a copy of this much, and a fold of it holds up writers for about 2 ms.
pub(super) const CAPACITY_BYTES: usize = 512 << 10;
/// A fold may rewrite a page for each record, so each counts as a page against the capacity.
const BYTES_PER_RECORD: usize = 4096;
/// The length of the body, and its checksum.
const HEADER_BYTES: usize = 12;

/// A random number that stands for the entries between two folds. The outer file names the current one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(pub NonZeroU64);

impl Generation {
    pub(super) fn after(last: Option<Self>) -> Self {
        loop {
            let new = Self(NonZeroU64::MIN | random_u64());
            if last.is_none_or(|last| last.tag() != new.tag()) {
                return new;
            }
        }
    }

    /// Never 0.
    pub(super) fn tag(self) -> u32 {
        self.0.get() as u32
    }
}

#[derive(Serialize, Deserialize)]
struct Body<'a> {
    writer: u32,
    #[serde(borrow)]
    swap: Option<(&'a str, Option<&'a Bytes>)>,
    objects: Vec<(ObjectId, &'a Bytes)>,
}

/// Entries on their way into the log.
pub(super) struct NewEntries {
    pub bytes: Vec<u8>,
    checksum: u64,
}

impl NewEntries {
    pub fn add(&mut self, writer: u32, write: &Write, swaps: bool) {
        let swap = write.swap.as_ref().filter(|_| swaps);
        let body = Body {
            writer,
            swap: swap.map(|it| (it.name.as_str(), it.new.as_deref().map(Bytes::new))),
            objects: write.objects.iter().map(|it| (it.id, Bytes::new(&it.bytes))).collect(),
        };
        let start = self.bytes.len();
        self.bytes.extend([0; HEADER_BYTES]);
        fixed::append(&mut self.bytes, &body);
        let (header, body) = self.bytes[start..].split_at_mut(HEADER_BYTES);
        self.checksum = xxh3_64_with_seed(body, self.checksum);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&self.checksum.to_le_bytes());
    }
}

/// An entry that readers may not see yet.
#[derive(Clone)]
struct Pending {
    end: usize,
    writer: u32,
    swap: Option<(String, Option<Vec<u8>>)>,
}

/// The entries of one generation, as far as this process has read them.
#[derive(Clone)]
pub struct Entries {
    pub(super) generation: Generation,
    bytes: Vec<u8>,
    /// Of the last entry. It seeds the next, so nothing that follows a torn entry ever counts.
    checksum: u64,
    /// Where the body that has each batch starts.
    batches: IdMap<u64, usize>,
    records: HashMap<String, Option<Vec<u8>>, foldhash::fast::RandomState>,
    pending: VecDeque<Pending>,
}

impl Entries {
    pub(super) fn new(generation: Generation) -> Self {
        let (bytes, batches, records, pending) = Default::default();
        Self { generation, checksum: generation.0.get(), bytes, batches, records, pending }
    }

    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn next(&self, expected_bytes: usize) -> NewEntries {
        NewEntries { bytes: Vec::with_capacity(expected_bytes), checksum: self.checksum }
    }

    pub(super) fn has_room_for(&self, bytes: usize, swaps: usize) -> bool {
        let records = self.records.len() + self.pending.len() + swaps;
        self.end() + bytes + records * BYTES_PER_RECORD <= CAPACITY_BYTES
    }

    /// Takes in the entries at the start of `bytes`, up to the first that is not whole.
    pub(super) fn extend(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some((length, rest)) = bytes.split_first_chunk()
            && let Some((checksum, rest)) = rest.split_first_chunk()
            && let Some((body, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            && xxh3_64_with_seed(body, self.checksum) == u64::from_le_bytes(*checksum)
        {
            let (Body { writer, swap, objects }, start) = (fixed::decode(body)?, self.end());
            for batch in objects.chunk_by(|a, b| a.0.batch() == b.0.batch()) {
                self.batches.insert(batch[0].0.batch(), start + HEADER_BYTES);
            }
            self.bytes.extend_from_slice(&bytes[..HEADER_BYTES + body.len()]);
            let swap = swap.map(|(name, new)| (name.to_owned(), new.map(|it| it.to_vec())));
            self.pending.push_back(Pending { end: self.end(), writer, swap });
            (self.checksum, bytes) = (u64::from_le_bytes(*checksum), rest);
        }
        Ok(())
    }

    pub(super) fn show_up_to(&mut self, visible: usize) {
        while let Some(entry) = self.pending.pop_front_if(|it| it.end <= visible) {
            self.records.extend(entry.swap);
        }
    }

    pub(super) fn pending_writers(&self) -> impl Iterator<Item = u32> {
        self.pending.iter().map(|it| it.writer)
    }

    /// `None` if no visible entry has swapped it.
    pub fn record(&self, name: &str) -> Option<Option<Vec<u8>>> {
        self.records.get(name).cloned()
    }

    /// As a swap finds it, which is with the entries that are not visible yet.
    pub(super) fn newest_record(&self, name: &str) -> Option<Option<Vec<u8>>> {
        let mut swaps = self.pending.iter().rev().filter_map(|it| it.swap.as_ref());
        swaps.find(|it| it.0 == name).map(|it| it.1.clone()).or_else(|| self.record(name))
    }

    pub fn records(&self) -> impl Iterator<Item = (&String, &Option<Vec<u8>>)> {
        self.records.iter()
    }

    fn objects_at(&self, body: usize) -> Result<Vec<(ObjectId, &Bytes)>> {
        Ok(fixed::decode::<Body<'_>>(&self.bytes[body..])?.objects)
    }

    pub fn object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let Some(&body) = self.batches.get(&id.batch()) else { return Ok(None) };
        Ok(self.objects_at(body)?.iter().find(|it| it.0 == id).map(|it| it.1.to_vec()))
    }

    /// In ascending order.
    pub fn objects(&self) -> Result<Vec<(ObjectId, &[u8])>> {
        let (mut bodies, mut all) = (Vec::from_iter(self.batches.values()), Vec::new());
        bodies.sort_unstable();
        bodies.dedup();
        for &body in bodies {
            all.extend(self.objects_at(body)?.into_iter().map(|(id, bytes)| (id, &**bytes)));
        }
        all.sort_by_key(|it| it.0);
        Ok(all)
    }
}
