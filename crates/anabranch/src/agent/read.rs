//! Reading checkpoints and threads.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{CommitId, Result, Timestamp};

use super::checkpoint::{Body, Checkpoint, CheckpointKey, Query, TaskWrite};
use super::data_ref::DataRef;
use super::parts::Ref;
use super::runs::is_note;
use super::stored::Part;
use super::tables::{Tables, ThreadId, commit_from_column, decode_column};

/// A checkpoint's row, with none of its values read.
pub(crate) struct Outline {
    pub parent: Option<String>,
    pub time: Timestamp,
    pub step: Option<i64>,
    pub data_commit: Option<CommitId>,
    pub data: Option<DataRef>,
    pub has_next: bool,
}

/// A thread as its last checkpoint shows it.
pub(crate) struct ThreadSummary {
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub checkpoints: i64,
    pub status: &'static str,
    /// The commits that its last checkpoint and that one's writes name, and where they are published.
    pub heads: Vec<CommitId>,
    pub branch: Option<String>,
}

impl Tables<'_> {
    /// The keys that match, newest first.
    pub fn keys(&self, query: &Query) -> Result<Vec<CheckpointKey>> {
        // Spelled out for each case, so that SQLite can use the key.
        let conditions = [
            (query.thread.is_some(), "t.name = ?1"),
            (query.namespace.is_some(), "c.ns = ?2"),
            (query.id.is_some(), "c.id = ?3"),
            (query.before.is_some(), "c.id < ?4"),
        ];
        let conditions: String =
            conditions.iter().filter(|c| c.0).flat_map(|c| [" AND ", c.1]).collect();
        self.rows(
            &format!(
                "SELECT t.name, c.ns, c.id FROM threads t CROSS JOIN checkpoints c
                 WHERE c.thread = t.id{conditions} ORDER BY c.id DESC LIMIT ?5 + 0"
            ),
            (
                &query.thread,
                &query.namespace,
                &query.id,
                &query.before,
                query.limit.map_or(-1, i64::from),
            ),
            |row| {
                Ok(CheckpointKey { thread: row.get(0)?, namespace: row.get(1)?, id: row.get(2)? })
            },
        )
    }

    pub fn latest(&self, thread: &str, namespace: &str) -> Result<Option<CheckpointKey>> {
        let Some(number) = self.find_thread(thread)? else { return Ok(None) };
        let select =
            "SELECT id FROM checkpoints WHERE thread = ? AND ns = ? ORDER BY id DESC LIMIT 1";
        self.row(select, (number, namespace), |row| {
            Ok(CheckpointKey {
                thread: thread.to_owned(),
                namespace: namespace.to_owned(),
                id: row.get(0)?,
            })
        })
    }

    pub fn outline(&self, key: &CheckpointKey) -> Result<Option<Outline>> {
        let select = "SELECT parent, time, step, data_commit, has_next, data_ref FROM checkpoints
                      WHERE (thread, ns, id) = (?, ?, ?)";
        self.row(select, (self.find_thread(&key.thread)?, &key.namespace, &key.id), |row| {
            Ok(Outline {
                parent: row.get(0)?,
                time: Timestamp::from_micros(row.get(1)?),
                step: row.get(2)?,
                data_commit: commit_from_column(row.get(3)?),
                has_next: row.get(4)?,
                data: row.get::<_, Option<String>>(5)?.as_deref().and_then(DataRef::parse),
            })
        })
    }

    pub fn checkpoint(&self, key: &CheckpointKey) -> Result<Option<Checkpoint>> {
        let Some(((thread, body), outline)) = self.body_of(key)?.zip(self.outline(key)?) else {
            return Ok(None);
        };
        let channels = body
            .channels
            .iter()
            .map(|(name, value, _)| Ok((name.clone(), self.load(thread, value)?)));
        Ok(Some(Checkpoint {
            key: key.clone(),
            parent: outline.parent,
            time: outline.time,
            step: outline.step,
            data_commit: outline.data_commit,
            head: body.head.as_ref().map(|head| self.load_part(thread, head)).transpose()?,
            metadata: self.load_part(thread, &body.metadata)?,
            channels: channels.collect::<Result<_>>()?,
            writes: self.writes(key)?,
            data: outline.data,
        }))
    }

    pub fn metadata(&self, key: &CheckpointKey) -> Result<Option<Arc<Part>>> {
        self.body_of(key)?.map(|(thread, body)| self.load_part(thread, &body.metadata)).transpose()
    }

    pub fn is_from_a_framework(&self, key: &CheckpointKey) -> Result<bool> {
        Ok(self.body_of(key)?.is_some_and(|(_, body)| body.head.is_some()))
    }

    pub(super) fn body_of(&self, key: &CheckpointKey) -> Result<Option<(ThreadId, Body)>> {
        let Some(thread) = self.find_thread(&key.thread)? else { return Ok(None) };
        Ok(self.body(thread, &key.namespace, &key.id)?.map(|(_, body)| (thread, body)))
    }

    /// A checkpoint's parent and body.
    pub(super) fn body(
        &self,
        thread: ThreadId,
        namespace: &str,
        id: &str,
    ) -> Result<Option<(Option<String>, Body)>> {
        let select = "SELECT parent, body FROM checkpoints WHERE (thread, ns, id) = (?, ?, ?)";
        self.row(select, (thread, namespace, id), |row| Ok((row.get(0)?, decode_column(row, 1)?)))
    }

    pub fn writes(&self, key: &CheckpointKey) -> Result<Vec<TaskWrite>> {
        let Some(thread) = self.find_thread(&key.thread)? else { return Ok(Vec::new()) };
        let load = |(path, task, index, channel, value)| {
            Ok(TaskWrite {
                task,
                path,
                index,
                channel,
                value: self.load(thread, &value)?,
                data: None,
            })
        };
        let rows = self.write_rows(thread, &key.namespace, &key.id)?.into_iter();
        rows.filter(|row| !is_note(&row.1)).map(load).collect()
    }

    /// Path, task, index, channel and value, in the order in which they apply.
    pub(super) fn write_rows(
        &self,
        thread: ThreadId,
        namespace: &str,
        id: &str,
    ) -> Result<Vec<WriteRow>> {
        let select = "SELECT path, task, idx, channel, value FROM writes WHERE (thread, ns, checkpoint) = (?, ?, ?)";
        let mut rows: Vec<WriteRow> = self.rows(select, (thread, namespace, id), |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?, decode_column(row, 4)?))
        })?;
        // They come ordered by task and index, and the sort is stable.
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(rows)
    }

    /// The newest checkpoint that is `key` or descends from it.
    pub fn tip(&self, key: &CheckpointKey) -> Result<Option<String>> {
        let select = "SELECT id, parent FROM checkpoints WHERE thread = ? AND ns = ? AND id >= ? ORDER BY id";
        let later: Vec<(String, Option<String>)> =
            self.rows(select, (self.find_thread(&key.thread)?, &key.namespace, &key.id), |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?;
        let (mut family, mut tip) = (HashSet::new(), None);
        for (id, parent) in &later {
            if *id == key.id || parent.as_ref().is_some_and(|parent| family.contains(parent)) {
                family.insert(id);
                tip = Some(id);
            }
        }
        Ok(tip.cloned())
    }

    /// The threads that have checkpoints, or just the one of that name.
    pub fn thread_names(&self, only: Option<&str>) -> Result<Vec<String>> {
        let condition = if only.is_some() { "name = ?" } else { "? IS NULL" };
        let select = format!(
            "SELECT name FROM threads t WHERE {condition}
             AND EXISTS (SELECT 1 FROM checkpoints WHERE thread = t.id) ORDER BY name"
        );
        self.rows(&select, [only], |row| Ok(row.get(0)?))
    }

    /// `name` is one of [`Self::thread_names`].
    pub fn summary(&self, name: &str) -> Result<ThreadSummary> {
        let totals = "SELECT min(time), max(time), count(*) FROM checkpoints WHERE thread = ?";
        let (created_at, updated_at, checkpoints) = self
            .db
            .prepare_cached(totals)?
            .query_row([self.find_thread(name)?], |row| row.try_into())?;
        let last = self.latest(name, "")?;
        let outline = last.as_ref().map(|key| self.outline(key)).transpose()?.flatten();
        let pending = "SELECT data_ref FROM writes WHERE (thread, ns, checkpoint) = (?, '', ?) AND data_ref NOT NULL";
        let place = (self.find_thread(name)?, last.as_ref().map(|key| &key.id));
        let mut refs =
            self.rows(pending, place, |row| Ok(DataRef::parse(&row.get::<_, String>(0)?)))?;
        if refs.is_empty() {
            refs.push(outline.as_ref().and_then(|outline| outline.data.clone()));
        }
        let branch = refs.iter().flatten().next().map(|data| data.branch.clone());
        let heads = refs.into_iter().flatten().flat_map(|data| data.heads);
        let heads = heads.chain(outline.as_ref().and_then(|outline| outline.data_commit)).collect();
        Ok(ThreadSummary {
            created_at: Timestamp::from_micros(created_at),
            updated_at: Timestamp::from_micros(updated_at),
            checkpoints,
            status: self.status(self.find_thread(name)?)?.as_str(),
            heads,
            branch,
        })
    }

    /// The threads, or just the one of that name, whose newest checkpoint is from before `time`.
    pub fn idle_threads(&self, only: Option<&str>, time: Timestamp) -> Result<Vec<String>> {
        let condition = if only.is_some() { "name = ?1" } else { "?1 IS NULL" };
        let select = format!(
            "SELECT name FROM threads t WHERE {condition} AND (SELECT max(time) FROM checkpoints WHERE thread = t.id) < ?2"
        );
        self.rows(&select, (only, time.micros()), |row| Ok(row.get(0)?))
    }

    /// The threads that can resume, of those with a checkpoint after `time`.
    pub fn unfinished_since(&self, time: Option<Timestamp>) -> Result<Vec<ThreadSummary>> {
        let select = "SELECT name FROM threads t WHERE EXISTS
                      (SELECT 1 FROM checkpoints WHERE thread = t.id AND (?1 IS NULL OR time >= ?1))";
        let names: Vec<String> =
            self.rows(select, [time.map(Timestamp::micros)], |row| Ok(row.get(0)?))?;
        let mut all = names.iter().map(|name| self.summary(name)).collect::<Result<Vec<_>>>()?;
        all.retain(|summary| summary.status != "done");
        Ok(all)
    }

    /// Of a checkpoint or an item.
    pub fn last_write(&self) -> Result<Timestamp> {
        let select = "SELECT max(ifnull((SELECT max(time) FROM checkpoints), 0), ifnull((SELECT max(updated_at) FROM items), 0))";
        Ok(Timestamp::from_micros(self.db.query_row(select, [], |row| row.get(0))?))
    }

    /// Whether the checkpoint exists, and a later one does too.
    pub fn is_superseded(&self, key: &CheckpointKey) -> Result<bool> {
        let latest = self.latest(&key.thread, &key.namespace)?;
        Ok(latest.is_some_and(|latest| latest.id > key.id) && self.outline(key)?.is_some())
    }

    pub fn has_child(&self, key: &CheckpointKey) -> Result<bool> {
        let select =
            "SELECT 1 FROM checkpoints WHERE thread = ?1 AND ns = ?2 AND id > ?3 AND parent = ?3";
        self.exists(select, (self.find_thread(&key.thread)?, &key.namespace, &key.id))
    }
}

pub(super) type WriteRow = (String, String, i64, String, Ref);
