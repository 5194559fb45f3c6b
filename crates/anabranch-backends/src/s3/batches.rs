//! A batch is one file: the number of its objects in 4 bytes, its directory, and its data.

use std::sync::Arc;

use anabranch::{Error, Result};
use anabranch_store::backend::{Object, ObjectId};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::bucket::{Bucket, Condition, File, in_parallel};
use crate::pack::{self, ENTRY_BYTES};

pub(super) const FOLDER: &str = "batches";
const COUNT_BYTES: usize = 4;
/// It holds all of most commits, and the directory of most large batches.
const FIRST_READ_BYTES: usize = 16 << 10;
const CACHE_BYTES: u64 = 16 << 20;
/// Each is held whole while it is rewritten.
const REWRITES_AT_ONCE: usize = 16;

/// It holds for the file with this tag. A collection moves the objects.
struct Directory {
    tag: String,
    entries: Vec<u8>,
}

impl Directory {
    fn data_start(&self) -> usize {
        COUNT_BYTES + self.entries.len()
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Arc<Directory>> for BySize {
    fn weight(&self, _: &u64, directory: &Arc<Directory>) -> u64 {
        (128 + directory.entries.len()) as u64
    }
}

pub(super) struct Batches {
    bucket: Arc<Bucket>,
    directories: Cache<u64, Arc<Directory>, BySize>,
}

fn key_of(batch: u64) -> String {
    format!("{FOLDER}/{batch:010x}")
}

fn directory_end(file: &File) -> Result<usize> {
    let count = file.content.first_chunk().map(|it| u32::from_le_bytes(*it) as usize);
    let end = count.map(|it| COUNT_BYTES + it * ENTRY_BYTES).filter(|it| *it as u64 <= file.bytes);
    end.ok_or_else(|| Error::corrupt(format_args!("{} is no batch", file.key)))
}

impl Batches {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        Self { bucket, directories: Cache::with_weighter(1 << 14, CACHE_BYTES, BySize) }
    }

    /// False if the condition was false.
    async fn put(&self, objects: &[Object], condition: Condition) -> Result<bool> {
        let (batch, (entries, data)) = (objects[0].id.batch(), pack::join(objects));
        let content = [&(objects.len() as u32).to_le_bytes()[..], &entries, &data].concat();
        let tag = self
            .bucket
            .put(&key_of(batch), content, condition, &mut self.bucket.attempts())
            .await?;
        Ok(tag
            .map(|tag| self.directories.insert(batch, Arc::new(Directory { tag, entries })))
            .is_some())
    }

    /// `objects` ascend.
    pub async fn write(&self, objects: Vec<Object>) -> Result<()> {
        let mut puts = Vec::new();
        for batch in objects.chunk_by(|a, b| a.id.batch() == b.id.batch()) {
            puts.push(self.put(batch, Condition::None));
        }
        let is_stored = in_parallel(puts).await?.into_iter().all(|it| it);
        is_stored
            .then_some(())
            .ok_or_else(|| Error::busy("S3 has refused a batch; nothing was changed, retry"))
    }

    /// Reads the directory anew, with the objects that come along in `bytes`.
    async fn open(
        &self,
        batch: u64,
        mut bytes: usize,
    ) -> Result<Option<(Arc<Directory>, Vec<Object>)>> {
        while let Some(file) = self.bucket.get(&key_of(batch), Some(0..bytes), None).await? {
            let end = directory_end(&file)?;
            if let Some((head, data)) = file.content.split_at_checked(end) {
                let directory =
                    Arc::new(Directory { tag: file.tag, entries: head[COUNT_BYTES..].to_vec() });
                self.directories.insert(batch, directory.clone());
                return Ok(Some((
                    directory.clone(),
                    pack::within(batch, &directory.entries, 0, data),
                )));
            }
            bytes = end;
        }
        Ok(None)
    }

    pub async fn fetch(&self, id: ObjectId, ahead_bytes: usize) -> Result<Vec<Object>> {
        let (batch, mut known) = (id.batch(), self.directories.get(&id.batch()));
        loop {
            let directory = match known.take() {
                Some(directory) => directory,
                None => match self.open(batch, FIRST_READ_BYTES.max(ahead_bytes)).await? {
                    Some((_, objects)) if objects.iter().any(|it| it.id == id) => {
                        return Ok(objects);
                    }
                    Some((directory, _)) => directory,
                    None => return Ok(Vec::new()),
                },
            };
            let Some((_, place)) = pack::entries(batch, &directory.entries).find(|it| it.0 == id)
            else {
                return Ok(Vec::new());
            };
            // It starts a byte early, since a range cannot be empty.
            let range = directory.data_start() + place.start - 1
                ..directory.data_start() + place.end + ahead_bytes;
            if let Some(file) =
                self.bucket.get(&key_of(batch), Some(range), Some(&directory.tag)).await?
            {
                return Ok(pack::within(
                    batch,
                    &directory.entries,
                    place.start,
                    &file.content[1..],
                ));
            }
        }
    }

    pub async fn has(&self, id: ObjectId) -> Result<bool> {
        let found = self.open(id.batch(), FIRST_READ_BYTES).await?;
        Ok(found.is_some_and(|(it, _)| pack::entries(id.batch(), &it.entries).any(|it| it.0 == id)))
    }

    async fn ids_in(&self, batch: u64, tag: String) -> Result<Vec<ObjectId>> {
        let directory = match self.directories.get(&batch).filter(|it| it.tag == tag) {
            None => self.open(batch, FIRST_READ_BYTES).await?.map(|it| it.0),
            known => known,
        };
        Ok(directory
            .iter()
            .flat_map(|it| pack::entries(batch, &it.entries).map(|it| it.0))
            .collect())
    }

    pub async fn list(&self) -> Result<Vec<ObjectId>> {
        let mut reads = Vec::new();
        for File { key, tag, .. } in self.bucket.list(FOLDER).await? {
            let batch = u64::from_str_radix(&key[FOLDER.len() + 1..], 16).ok().filter(|it| *it > 0);
            reads.extend(batch.map(|batch| self.ids_in(batch, tag)));
        }
        let mut ids = in_parallel(reads).await?.concat();
        ids.sort_unstable();
        Ok(ids)
    }

    /// `dead` are of one batch.
    async fn rewrite(&self, dead: &[ObjectId]) -> Result<()> {
        let (batch, key) = (dead[0].batch(), key_of(dead[0].batch()));
        // A batch only ever loses objects, so even an outdated directory shows that none is left.
        let is_emptied = |it: Arc<Directory>| {
            pack::entries(batch, &it.entries).all(|it| dead.binary_search(&it.0).is_ok())
        };
        while !self.directories.get(&batch).is_some_and(is_emptied) {
            let Some(file) = self.bucket.get(&key, None, None).await? else { return Ok(()) };
            let (head, data) = file.content.split_at(directory_end(&file)?);
            let kept = pack::survivors(batch, &head[COUNT_BYTES..], data, dead)?;
            if kept.is_empty() {
                break;
            }
            if COUNT_BYTES + kept.len() * ENTRY_BYTES == head.len()
                || self.put(&kept, Condition::Matches(file.tag)).await?
            {
                return Ok(());
            }
        }
        self.directories.remove(&batch);
        self.bucket.delete(&key).await
    }

    /// `ids` ascend.
    pub async fn remove(&self, ids: &[ObjectId]) -> Result<()> {
        let batches: Vec<_> = ids.chunk_by(|a, b| a.batch() == b.batch()).collect();
        for some in batches.chunks(REWRITES_AT_ONCE) {
            let mut rewrites = Vec::new();
            for dead in some {
                rewrites.push(self.rewrite(dead));
            }
            in_parallel(rewrites).await?;
        }
        Ok(())
    }
}
