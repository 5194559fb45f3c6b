//! The short path of a write: stored as it came, in the chain of the agent volume, without SQL.
//!
//! Whoever loads the volume applies the chain, so a deferred write must never fail, and must give the
//! same rows in any process at any time. [`Known`] decides which writes are sure to. All others take
//! the usual path, which also folds the chain.

mod known;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Result, Timestamp};
pub(super) use known::Known;
use serde::{Deserialize, Serialize};
use values::{Blob, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoint::{Channel, CheckpointKey, NewCheckpoint, TaskWrite};
use super::data_ref::DataRef;
use super::items::{ItemKey, NewItem};
use super::tables::{Tables, ThreadId};

/// What a request writes, if it is of a sort that can be deferred.
pub(crate) enum Deferrable {
    Checkpoint {
        new: Arc<NewCheckpoint>,
        /// Whether its caller may build on any parent.
        may_time_travel: bool,
    },
    TaskWrites(Arc<(CheckpointKey, Vec<TaskWrite>)>),
    /// None is under a hold.
    Items(Arc<Vec<NewItem>>),
}

/// The writes of one commit. Part of the storage format, as are the types in it.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub time: Timestamp,
    pub writer: u64,
    pub writes: Vec<Write>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Write {
    Checkpoint(Box<Checkpoint>),
    TaskWrites(CheckpointKey, Vec<OneTaskWrite>),
    Item(Item),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    key: CheckpointKey,
    parent: Option<String>,
    time: Timestamp,
    step: Option<i64>,
    has_next: bool,
    follows_newest: bool,
    head: Option<Blob>,
    metadata: Blob,
    /// Name, value and version.
    channels: Vec<(String, Option<Value>, Option<String>)>,
    run: Option<String>,
    data: Option<DataRef>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct OneTaskWrite {
    task: String,
    path: String,
    index: i64,
    channel: String,
    value: Value,
    data: Option<DataRef>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    key: ItemKey,
    value: Blob,
    vectors: Vec<Vec<f32>>,
    ttl: Option<Duration>,
    times: Option<[Timestamp; 2]>,
}

/// A read of an item need not apply a chain without its topic. Checkpoints have none.
pub(super) fn topic_of(item: &ItemKey) -> u8 {
    let texts = item.namespace.iter().chain([&item.key]);
    texts.fold(0, |seed, text| xxh3_64_with_seed(text.as_bytes(), seed)) as u8
}

impl Tables<'_> {
    /// Adds the threads that it changes to `threads`, for the caller to index each one's status once.
    pub(super) fn apply(
        &self,
        write: Write,
        threads: &mut BTreeMap<String, ThreadId>,
    ) -> Result<()> {
        let mut thread_of = |key: &CheckpointKey| match threads.get(&key.thread) {
            Some(thread) => Ok(*thread),
            None => self
                .ensure_thread(&key.thread)
                .inspect(|it| _ = threads.insert(key.thread.clone(), *it)),
        };
        match write {
            Write::Checkpoint(checkpoint) => {
                self.apply_checkpoint(thread_of(&checkpoint.key)?, *checkpoint)
            }
            Write::TaskWrites(key, writes) => {
                let restore = |OneTaskWrite { task, path, index, channel, value, data }| {
                    Ok(TaskWrite { task, path, index, channel, value: value.into_whole()?, data })
                };
                let writes = writes.into_iter().map(restore).collect::<Result<Vec<_>>>()?;
                let thread = thread_of(&key)?;
                self.insert_writes(thread, &key, &writes, false)?;
                self.stamp(thread)
            }
            Write::Item(Item { key, value, vectors, ttl, times }) => {
                let item = NewItem { key, value: Some(value.0), ttl, vectors, times };
                self.put_item_at(&item, self.now.micros())
            }
        }
    }

    fn apply_checkpoint(&self, thread: ThreadId, deferred: Checkpoint) -> Result<()> {
        let apart = |(name, value, version)| (Channel { name, value: None, version }, value);
        let (channels, values): (_, Vec<Option<Value>>) =
            deferred.channels.into_iter().map(apart).unzip();
        let new = NewCheckpoint {
            parent: deferred.parent,
            step: deferred.step,
            run: deferred.run,
            has_next: deferred.has_next,
            head: deferred.head.map(|head| head.0),
            channels,
            data: deferred.data,
            follows_newest: deferred.follows_newest,
            ..NewCheckpoint::new(deferred.key, deferred.time, deferred.metadata.0)
        };
        let replaced = self.body(thread, &new.key.namespace, &new.key.id)?.map(|(_, body)| body);
        let store = |channel: usize| {
            values[channel].as_ref().map(|value| self.store_deferred(thread, value)).transpose()
        };
        self.insert_with(thread, &new, replaced, false, &store)
    }
}
