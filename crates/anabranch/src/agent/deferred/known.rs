//! What a process knows of an agent volume that it was the last to write, and so which writes are
//! sure to succeed there.

use std::collections::{HashMap, HashSet};

use anabranch_store::{ChainSize, CommitId, Deferred, Result, Timestamp, Topics, encode};

use super::values::{Packer, add_named_rows};
use super::{Checkpoint, Deferrable, Entry, Item, OneTaskWrite, Write, topic_of};
use crate::agent::checkpoint::{CheckpointKey, NewCheckpoint, TaskWrite};
use crate::agent::data_ref::DataRef;
use crate::agent::items::NewItem;
use crate::agent::stored::Hash;
use crate::agent::tables::Tables;
use crate::agent::write::require_later_than_parent;

/// Applying the longest takes about a millisecond. On a full disk, a deletion must be able to fold it
/// within the file's reserve.
const LONGEST_CHAIN: ChainSize = ChainSize { writes: 64, bytes: 64 << 10 };
const MAX_THREADS: usize = 1024;
const MAX_ROWS_PER_THREAD: usize = 256;
/// Parts and items have numbers of 32 bits. Beyond this one, SQL looks whether any are left.
const HIGHEST_SAFE_NUMBER: i64 = 1 << 31;

#[derive(Default)]
pub(in crate::agent) struct Known {
    /// Each has a row without a tombstone, and numbers left for its parts.
    threads: HashMap<String, KnownThread>,
    has_item_numbers: bool,
}

#[derive(Default)]
struct KnownThread {
    /// The id of the outermost graph's newest checkpoint.
    newest: Option<String>,
    /// One of the commits that it pins.
    pinned: Option<CommitId>,
    /// Some of its rows of parts.
    rows: HashSet<Hash>,
}

impl Known {
    /// The entry that holds all of `requests`, if they can be deferred.
    /// Afterwards they count as done, so if they cannot, [`Self::learn`] must follow.
    pub fn defer(
        &mut self,
        requests: &[&Deferrable],
        chain: ChainSize,
        (time, writer): (Timestamp, u64),
    ) -> Option<Deferred> {
        let count = |request: &&Deferrable| match request {
            Deferrable::Items(items) => items.len(),
            _ => 1,
        };
        let count: usize = requests.iter().map(count).sum();
        let most_bytes = LONGEST_CHAIN.bytes.checked_sub(chain.bytes)? as usize;
        (LONGEST_CHAIN.writes.checked_sub(chain.writes)? as usize).checked_sub(count)?;
        let (mut writes, mut room) = (Vec::with_capacity(count), most_bytes);
        let mut topics = Topics::default();
        for request in requests {
            match request {
                Deferrable::Checkpoint { new, may_time_travel } => {
                    let thread = self.threads.get_mut(&new.key.thread)?;
                    writes.push(thread.checkpoint(new, *may_time_travel, &mut room)?);
                }
                Deferrable::TaskWrites(all) => {
                    let thread = self.threads.get(&all.0.thread)?;
                    writes.push(thread.task_writes(&all.0, &all.1, &mut room)?);
                }
                Deferrable::Items(items) if self.has_item_numbers && !items.is_empty() => {
                    for new in items.iter() {
                        writes.push(item(new, &mut room)?);
                        topics = topics.with(topic_of(&new.key));
                    }
                }
                Deferrable::Items(_) => return None,
            }
        }
        let writes = encode(&Entry { time, writer, writes });
        (writes.len() <= most_bytes).then_some(Deferred { writes, count: count as u32, topics })
    }

    /// Takes in requests that SQL has run.
    pub fn learn(
        &mut self,
        tables: &Tables<'_>,
        requests: &[&Deferrable],
        all_succeeded: bool,
    ) -> Result<()> {
        // After a failure, `defer` may have counted on rows that were not stored.
        if !all_succeeded || self.threads.len() >= MAX_THREADS {
            self.threads.clear();
            return Ok(());
        }
        for request in requests {
            let name = match request {
                Deferrable::Checkpoint { new, .. } => &new.key.thread,
                Deferrable::TaskWrites(all) => &all.0.thread,
                Deferrable::Items(_) => {
                    // No item's number is higher than the count of all puts.
                    let select = "SELECT total(tick) < ? FROM item_ticks";
                    let found = tables.row(select, [HIGHEST_SAFE_NUMBER], |row| Ok(row.get(0)?))?;
                    self.has_item_numbers = found == Some(true);
                    continue;
                }
            };
            let known = self.threads.remove(name).unwrap_or_default();
            let select = "SELECT (SELECT max(id) FROM checkpoints WHERE thread = t.id AND ns = '')
                FROM threads t WHERE name = ?1 AND deleted_at IS NULL AND NOT EXISTS
                (SELECT 1 FROM parts WHERE id BETWEEN (t.id << 32) + ?2 AND (t.id << 32) + 0xffffffff)";
            let newest = tables.row(select, (name, HIGHEST_SAFE_NUMBER), |row| Ok(row.get(0)?))?;
            let Some(newest) = newest else { continue };
            let mut thread = KnownThread { newest, ..known };
            if let Deferrable::Checkpoint { new, .. } = request {
                let mut rows = Vec::new();
                let own = new.channels.iter().filter(|channel| channel.version.is_none());
                own.flat_map(|it| &it.value).for_each(|value| add_named_rows(value, &mut rows));
                thread.note_rows(rows);
                thread.pinned = new.data.as_ref().and_then(|data| data.heads.first().copied());
            }
            self.threads.insert(name.clone(), thread);
        }
        Ok(())
    }
}

impl KnownThread {
    fn checkpoint(
        &mut self,
        new: &NewCheckpoint,
        may_time_travel: bool,
        room: &mut usize,
    ) -> Option<Write> {
        let is_outermost = new.key.namespace.is_empty();
        let is_next = is_outermost
            && new.parent == self.newest
            && self.newest.as_ref().is_none_or(|newest| new.key.id > *newest);
        let has_any_place = may_time_travel && !new.follows_newest;
        if !(is_next || has_any_place)
            || require_later_than_parent(new).is_err()
            || !new.transcripts.is_empty()
            || new.data_commit.is_some()
            || !self.has_pinned(&new.data)
        {
            return None;
        }
        let mut packer = Packer { rows: Some(&self.rows), room, named_rows: Vec::new() };
        let mut channels = Vec::with_capacity(new.channels.len());
        for channel in &new.channels {
            let rows_before = packer.named_rows.len();
            let value = match &channel.value {
                Some(value) => Some(packer.value(value, 0)?),
                None => None,
            };
            // The parent's value may be taken in its place.
            if channel.version.is_some() {
                packer.named_rows.truncate(rows_before);
            }
            channels.push((channel.name.clone(), value, channel.version.clone()));
        }
        let head = match &new.head {
            Some(head) => Some(packer.blob(head)?),
            None => None,
        };
        let metadata = packer.blob(&new.metadata)?;
        let rows = packer.named_rows;
        self.note_rows(rows);
        if is_outermost && Some(&new.key.id) > self.newest.as_ref() {
            self.newest = Some(new.key.id.clone());
        }
        Some(Write::Checkpoint(Box::new(Checkpoint {
            key: new.key.clone(),
            parent: new.parent.clone(),
            time: new.time,
            step: new.step,
            has_next: new.has_next,
            follows_newest: new.follows_newest,
            head,
            metadata,
            channels,
            run: new.run.clone(),
            data: new.data.clone(),
        })))
    }

    fn task_writes(
        &self,
        key: &CheckpointKey,
        writes: &[TaskWrite],
        room: &mut usize,
    ) -> Option<Write> {
        let mut packer = Packer { rows: None, room, named_rows: Vec::new() };
        let one = |write: &TaskWrite| {
            self.has_pinned(&write.data).then_some(())?;
            Some(OneTaskWrite {
                task: write.task.clone(),
                path: write.path.clone(),
                index: write.index,
                channel: write.channel.clone(),
                value: packer.value(&write.value, 0)?,
                data: write.data.clone(),
            })
        };
        Some(Write::TaskWrites(key.clone(), writes.iter().map(one).collect::<Option<_>>()?))
    }

    /// Whether naming `data` would pin nothing new.
    fn has_pinned(&self, data: &Option<DataRef>) -> bool {
        data.as_ref().is_none_or(|data| data.heads == self.pinned.as_slice())
    }

    fn note_rows(&mut self, rows: Vec<Hash>) {
        if self.rows.len() > MAX_ROWS_PER_THREAD {
            self.rows = HashSet::new();
        }
        self.rows.extend(rows.into_iter().take(MAX_ROWS_PER_THREAD));
    }
}

/// A deletion is never deferred, so that it takes the value out of the chain too.
fn item(new: &NewItem, room: &mut usize) -> Option<Write> {
    let numbers: usize = new.vectors.iter().map(Vec::len).sum();
    *room = room.checked_sub(numbers * size_of::<f32>())?;
    let mut packer = Packer { rows: None, room, named_rows: Vec::new() };
    Some(Write::Item(Item {
        value: packer.blob(new.value.as_ref().filter(|_| new.is_valid())?)?,
        key: new.key.clone(),
        vectors: new.vectors.clone(),
        ttl: new.ttl,
        times: new.times,
    }))
}
