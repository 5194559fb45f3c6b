//! The entries of the commit log, and a process's copy of them.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;
use std::ops::Range;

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

/// The start of an entry's body: its writer, and the record that it swaps. Its objects follow.
type Head<'a> = (u32, Option<(&'a str, Option<&'a Bytes>)>);

fn objects_in(mut bytes: &[u8]) -> impl Iterator<Item = Result<(ObjectId, &[u8])>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| fixed::take(&mut bytes)))
}

/// Entries on their way into the log.
pub(super) struct NewEntries {
    pub bytes: Vec<u8>,
    checksum: u64,
}

impl NewEntries {
    pub fn add(&mut self, writer: u32, write: &Write, swaps: bool) {
        let swap = write.swap.as_ref().filter(|_| swaps);
        let head: Head<'_> =
            (writer, swap.map(|it| (it.name.as_str(), it.new.as_deref().map(Bytes::new))));
        let start = self.bytes.len();
        self.bytes.extend([0; HEADER_BYTES]);
        fixed::append(&mut self.bytes, &head);
        for object in &write.objects {
            fixed::append(&mut self.bytes, &(object.id, Bytes::new(&object.bytes)));
        }
        let (header, body) = self.bytes[start..].split_at_mut(HEADER_BYTES);
        self.checksum = xxh3_64_with_seed(body, self.checksum);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&self.checksum.to_le_bytes());
    }
}

/// A place in `Entries::bytes`.
type Span = Range<usize>;

/// An entry that readers may not see yet.
#[derive(Clone)]
struct Pending {
    end: usize,
    writer: u32,
    /// A record's name and new value.
    swap: Option<(Span, Option<Span>)>,
}

/// The entries of one generation, as far as this process has read them. It takes in every commit of
/// every other process, so it copies as little as it can.
#[derive(Clone)]
pub struct Entries {
    pub(super) generation: Generation,
    bytes: Vec<u8>,
    /// Of the last entry. It seeds the next, so nothing that follows a torn entry ever counts.
    checksum: u64,
    /// The objects of each batch.
    batches: IdMap<u64, Span>,
    records: HashMap<Box<[u8]>, Option<Span>, foldhash::fast::RandomState>,
    pending: VecDeque<Pending>,
}

impl Entries {
    pub(super) fn new(generation: Generation) -> Self {
        let (bytes, batches, records, pending) = Default::default();
        Self { generation, checksum: generation.0.get(), bytes, batches, records, pending }
    }

    /// Like `new`, but it keeps its memory.
    pub(super) fn restarted(mut self, generation: Generation) -> Self {
        self.bytes.clear();
        self.batches.clear();
        self.records.clear();
        self.pending.clear();
        Self { generation, checksum: generation.0.get(), ..self }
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
            let (start, mut objects) = (self.end(), body);
            let end_of =
                |part: &[u8]| start + (part.as_ptr_range().end.addr() - bytes.as_ptr().addr());
            let span_of = |part: &[u8]| end_of(part) - part.len()..end_of(part);
            let (writer, swap): Head<'_> = fixed::take(&mut objects)?;
            let mut next = span_of(objects).start;
            for object in objects_in(objects) {
                let (id, object) = object?;
                self.batches.entry(id.batch()).or_insert(next..next).end = end_of(object);
                next = end_of(object);
            }
            self.bytes.extend_from_slice(&bytes[..HEADER_BYTES + body.len()]);
            let swap =
                swap.map(|(name, new)| (span_of(name.as_bytes()), new.map(|it| span_of(it))));
            self.pending.push_back(Pending { end: self.end(), writer, swap });
            (self.checksum, bytes) = (u64::from_le_bytes(*checksum), rest);
        }
        Ok(())
    }

    pub(super) fn show_up_to(&mut self, visible: usize) {
        while let Some(entry) = self.pending.pop_front_if(|it| it.end <= visible) {
            let Some((name, new)) = entry.swap else { continue };
            match self.records.get_mut(&self.bytes[name.clone()]) {
                Some(known) => *known = new,
                None => _ = self.records.insert(self.bytes[name].into(), new),
            }
        }
    }

    pub(super) fn pending_writers(&self) -> impl Iterator<Item = u32> {
        self.pending.iter().map(|it| it.writer)
    }

    fn value(&self, span: &Option<Span>) -> Option<&[u8]> {
        span.clone().map(|it| &self.bytes[it])
    }

    /// `None` if no visible entry has swapped it.
    pub fn record(&self, name: &str) -> Option<Option<Vec<u8>>> {
        self.records.get(name.as_bytes()).map(|it| self.value(it).map(Vec::from))
    }

    /// As a swap finds it, which is with the entries that are not visible yet.
    pub(super) fn newest_record(&self, name: &str) -> Option<Option<Vec<u8>>> {
        let mut swaps = self.pending.iter().rev().filter_map(|it| it.swap.as_ref());
        let pending = swaps.find(|it| self.bytes[it.0.clone()] == *name.as_bytes());
        pending.map(|it| self.value(&it.1).map(Vec::from)).or_else(|| self.record(name))
    }

    pub fn records(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let text = |name| str::from_utf8(name).expect("it was decoded as text");
        self.records.iter().map(move |(name, new)| (text(name), self.value(new)))
    }

    pub fn object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let Some(batch) = self.batches.get(&id.batch()) else { return Ok(None) };
        let mut objects = objects_in(&self.bytes[batch.clone()]);
        let found = objects.find(|it| it.as_ref().map_or(true, |it| it.0 == id));
        Ok(found.transpose()?.map(|it| it.1.to_vec()))
    }

    /// In ascending order.
    pub fn objects(&self) -> Result<Vec<(ObjectId, &[u8])>> {
        let mut batches = Vec::from_iter(&self.batches);
        batches.sort_unstable_by_key(|it| it.0);
        batches.into_iter().flat_map(|it| objects_in(&self.bytes[it.1.clone()])).collect()
    }
}
