//! Objects as they are stored, in a ring on the local disk, and how far to read ahead.
//!
//! The file has no name, so that nothing of the database outlives the process.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use anabranch::Result;
use anabranch_store::Unpoisoned;
use anabranch_store::backend::{Object, ObjectId};
use xxhash_rust::xxh3::xxh3_64;

/// With less disk than this, or none, what is read ahead still needs a place.
const MEMORY_BYTES: usize = 8 << 20;
/// This bounds the index, which is in memory, however small the objects are.
const BYTES_PER_ENTRY: usize = 512;
const LEAST_AHEAD_BYTES: usize = 8 << 10;
const MOST_AHEAD_BYTES: usize = 2 << 20;
const FOLLOWED_SCANS: usize = 16;
/// A scan skips the objects that are no pages of its table.
const SKIPPED_SLOTS: u64 = 16;

enum Medium {
    Disk(File),
    Memory(Vec<u8>),
}

#[derive(Clone, Copy)]
struct Entry {
    /// It counts on through each turn of the ring.
    position: u64,
    length: u32,
    checksum: u32,
}

struct Ring {
    medium: Medium,
    capacity: usize,
    end: u64,
    entries: HashMap<ObjectId, Entry>,
    oldest_first: VecDeque<ObjectId>,
}

impl Ring {
    fn new(disk_bytes: usize) -> Self {
        let (medium, capacity) = match (disk_bytes >= MEMORY_BYTES).then(tempfile::tempfile) {
            Some(Ok(file)) => (Medium::Disk(file), disk_bytes),
            _ => (Medium::Memory(Vec::new()), MEMORY_BYTES),
        };
        Self { medium, capacity, end: 0, entries: HashMap::new(), oldest_first: VecDeque::new() }
    }

    fn get(&self, id: ObjectId) -> Option<Vec<u8>> {
        let Entry { position, length, checksum } = *self.entries.get(&id)?;
        let (offset, mut bytes) = (position % self.capacity as u64, vec![0; length as usize]);
        match &self.medium {
            Medium::Disk(file) => file.read_exact_at(&mut bytes, offset).ok()?,
            Medium::Memory(all) => {
                bytes.copy_from_slice(all.get(offset as usize..)?.get(..length as usize)?)
            }
        }
        (xxh3_64(&bytes) as u32 == checksum).then_some(bytes)
    }

    fn add(&mut self, objects: &[Object]) -> std::io::Result<()> {
        let (capacity, mut run) = (self.capacity as u64, Vec::new());
        for Object { id, bytes } in objects {
            if bytes.len() > self.capacity / 4 || self.entries.contains_key(id) {
                continue;
            }
            if (self.end % capacity) + (run.len() + bytes.len()) as u64 > capacity {
                self.put(&std::mem::take(&mut run))?;
                self.end = self.end.next_multiple_of(capacity);
            }
            let (position, length) = (self.end + run.len() as u64, bytes.len() as u32);
            self.entries.insert(*id, Entry { position, length, checksum: xxh3_64(bytes) as u32 });
            self.oldest_first.push_back(*id);
            run.extend_from_slice(bytes);
        }
        self.put(&run)?;
        while let Some(oldest) = self.oldest_first.front()
            && (self.entries[oldest].position + capacity < self.end
                || self.entries.len() > self.capacity / BYTES_PER_ENTRY)
        {
            self.entries.remove(oldest);
            self.oldest_first.pop_front();
        }
        Ok(())
    }

    fn put(&mut self, run: &[u8]) -> std::io::Result<()> {
        let offset = (self.end % self.capacity as u64) as usize;
        self.end += run.len() as u64;
        match &mut self.medium {
            Medium::Disk(file) => return file.write_all_at(run, offset as u64),
            Medium::Memory(all) => {
                all.resize(all.len().max(offset + run.len()), 0);
                all[offset..][..run.len()].copy_from_slice(run);
            }
        }
        Ok(())
    }
}

pub(super) struct ObjectCache {
    disk_bytes: usize,
    /// Made at the first use.
    ring: Mutex<Option<Ring>>,
    /// The last object of each recent fetch, and how far that read ahead.
    scans: Mutex<VecDeque<(ObjectId, usize)>>,
}

impl ObjectCache {
    pub fn new(disk_bytes: usize) -> Self {
        Self { disk_bytes, ring: Mutex::default(), scans: Mutex::default() }
    }

    pub fn clear(&self) {
        *self.ring.lock().unpoisoned() = None;
    }

    pub fn add(&self, objects: &[Object]) {
        let mut ring = self.ring.lock().unpoisoned();
        if ring.get_or_insert_with(|| Ring::new(self.disk_bytes)).add(objects).is_err() {
            // The disk is full.
            *ring = Some(Ring::new(0));
        }
    }

    pub fn get_or_fetch(
        &self,
        id: ObjectId,
        fetch: impl FnOnce(usize) -> Result<Vec<Object>>,
    ) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.ring.lock().unpoisoned().as_ref().and_then(|ring| ring.get(id)) {
            return Ok(Some(bytes));
        }
        let ahead_bytes = self.reach_for(id);
        let objects = fetch(ahead_bytes)?;
        self.add(&objects);
        let mut scans = self.scans.lock().unpoisoned();
        objects.last().into_iter().for_each(|last| scans.push_front((last.id, ahead_bytes)));
        scans.truncate(FOLLOWED_SCANS);
        Ok(objects.into_iter().find(|it| it.id == id).map(|it| it.bytes))
    }

    /// Twice as far as the fetch that this one goes on from, if there is one.
    fn reach_for(&self, id: ObjectId) -> usize {
        let follows = |last: ObjectId| {
            let start =
                if id.batch() == last.batch() + 1 { ObjectId::new(id.batch(), 0) } else { last };
            id.bits().checked_sub(start.bits()).is_some_and(|gap| gap <= SKIPPED_SLOTS)
        };
        let mut scans = self.scans.lock().unpoisoned();
        let found = scans.iter().position(|it| follows(it.0)).and_then(|at| scans.remove(at));
        let most = MOST_AHEAD_BYTES.min(self.disk_bytes.max(MEMORY_BYTES) / 8);
        found.map_or(LEAST_AHEAD_BYTES, |(_, before)| most.min(before * 2))
    }
}
