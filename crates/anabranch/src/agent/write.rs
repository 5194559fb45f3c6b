//! Adding checkpoints and task writes.

use anabranch_store::{Error, ErrorKind, Result, Timestamp, encode};

use super::checkpoint::{Body, CheckpointKey, NewCheckpoint, TaskWrite};
use super::checkpoint_id::time_of;
use super::data_ref::DataRef;
use super::parts::Ref;
use super::statuses::{ERROR_CHANNEL, INTERRUPT_CHANNEL};
use super::tables::{Tables, ThreadId, decode_column};

/// A run may still be going when its thread is deleted. Its late writes must not bring the
/// thread back in part, yet a run that starts afterwards may use the id.
struct Tombstone {
    deleted_at: Timestamp,
    /// The deletion, or the time of the last checkpoint that was refused since.
    refused_until: Timestamp,
}

impl Tombstone {
    fn refusal(&self, thread: &str) -> Error {
        Error::not_found(format!(
            "thread {thread:?} was deleted at or before {}, and this write is from a run that \
             began before that; start a new run",
            self.deleted_at
        ))
    }
}

/// A thread is read in the order of its ids, so such a checkpoint would be saved and never loaded.
pub(super) fn require_later_than_parent(new: &NewCheckpoint) -> Result<()> {
    let id = &new.key.id;
    match new.parent.as_ref().filter(|parent| *parent > id) {
        Some(parent) if time_of(parent).and(time_of(id)).is_some() => Err(Error::invalid(format!(
            "checkpoint {id} has an earlier id than its parent {parent}; make the id after loading \
             the parent, and check the clocks"
        ))),
        _ => Ok(()),
    }
}

impl Tables<'_> {
    /// The inner error is a refusal, whose traces the caller must still commit.
    pub fn put(&self, new: &NewCheckpoint) -> Result<Result<()>> {
        let CheckpointKey { thread: name, namespace, id } = &new.key;
        let (thread, mut tombstone) = self.thread_and_tombstone(name)?;
        if tombstone.is_none() && self.has_outlived_tombstone(thread, new)? {
            let mark = "UPDATE threads SET deleted_at = ?1, refused_until = ?1 WHERE id = ?2";
            self.execute(mark, (self.now.micros(), thread))?;
            tombstone = Some(Tombstone { deleted_at: self.now, refused_until: self.now });
        }
        if let Some(tombstone) = tombstone {
            let is_late = match &new.parent {
                Some(parent) => !self.has_checkpoint(thread, namespace, parent)?,
                None => {
                    // Its id says more than its time, which a slow clock can put before the deletion.
                    let made_at = time_of(id).map_or(new.time, |time| time.max(new.time));
                    let mut is_late = made_at <= tombstone.deleted_at;
                    for id in &new.enclosing {
                        let stored = "SELECT 1 FROM checkpoints WHERE thread = ? AND id = ?";
                        is_late |= time_of(id).is_some_and(|time| time <= tombstone.refused_until)
                            && !self.exists(stored, (thread, id))?;
                    }
                    is_late
                }
            };
            if is_late {
                // Its writes and subgraphs may have come first, when nothing showed them to be late.
                let until = time_of(id).unwrap_or(new.time).max(tombstone.refused_until);
                self.execute(
                    "UPDATE threads SET refused_until = ? WHERE id = ?",
                    (until.micros(), thread),
                )?;
                if self.latest(name, "")?.is_some() {
                    self.delete_checkpoints(thread, &[(namespace.clone(), id.clone())])?;
                } else {
                    self.clear_thread(thread)?;
                }
                return Ok(Err(tombstone.refusal(name)));
            }
        }
        require_later_than_parent(new)?;
        let replaced = match new.follows_newest {
            true => self.require_not_overtaken(thread, new)?,
            false => self.body(thread, namespace, id)?.map(|(_, body)| body),
        };
        self.insert(thread, new, replaced, false).map(Ok)
    }

    /// A run has loaded or saved its parent. So if its thread is empty, that has been deleted.
    fn has_outlived_tombstone(&self, thread: ThreadId, new: &NewCheckpoint) -> Result<bool> {
        let select = "SELECT 1 FROM checkpoints WHERE thread = ? AND ns = ''";
        Ok(new.follows_newest
            && new.parent.is_some()
            && new.key.namespace.is_empty()
            && !self.exists(select, [thread])?)
    }

    /// Fails if another run that follows the newest checkpoint has saved one since `new`'s parent.
    /// If `new` itself is among those, it is being sent again, and this gives its stored body.
    fn require_not_overtaken(&self, thread: ThreadId, new: &NewCheckpoint) -> Result<Option<Body>> {
        let CheckpointKey { thread: name, namespace, id } = &new.key;
        let select = "SELECT id = ?, body FROM checkpoints WHERE thread = ? AND ns = ? AND id > ?";
        let place = (id, thread, namespace, new.parent.as_deref().unwrap_or_default());
        let later: Vec<(bool, Body)> =
            self.rows(select, place, |row| Ok((row.get(0)?, decode_column(row, 1)?)))?;
        let has_rival = later.iter().any(|(_, body)| body.follows_newest);
        match later.into_iter().find(|(is_own, _)| *is_own) {
            None if has_rival => Err(Error::busy(format!(
                "another run has gone on with thread {name:?} since this one loaded it, so this \
                 one's step was not saved; retry when that run has ended, or have runs take the \
                 thread's lock"
            ))),
            own => Ok(own.map(|(_, body)| body)),
        }
    }

    /// Fails if a run that follows the newest checkpoint has saved one after `key`.
    pub fn require_current(&self, key: &CheckpointKey) -> Result<()> {
        let select = "SELECT body FROM checkpoints WHERE thread = ? AND ns = ? AND id > ?";
        let place = (self.find_thread(&key.thread)?, &key.namespace, &key.id);
        let later: Vec<Body> = self.rows(select, place, |row| decode_column(row, 0))?;
        match later.iter().any(|body| body.follows_newest) {
            true => Err(Error::busy(format!(
                "another run has gone on with thread {:?} since this one loaded it, so this one's \
                 step was not published; retry when that run has ended",
                key.thread
            ))),
            false => Ok(()),
        }
    }

    /// What the ids of a run that starts now must be later than, for it to be the thread's newest.
    pub fn newest_id_time(&self, thread: &str, namespace: &str) -> Result<Option<Timestamp>> {
        if let Some(newest) = self.latest(thread, namespace)? {
            return Ok(time_of(&newest.id));
        }
        let select = "SELECT refused_until FROM threads WHERE name = ? AND refused_until NOT NULL";
        self.row(select, [thread], |row| Ok(Timestamp::from_micros(row.get(0)?)))
    }

    /// When a thread of this name was last deleted, if that is still known.
    pub fn deleted_at(&self, thread: &str) -> Result<Option<Timestamp>> {
        let select = "SELECT deleted_at FROM threads WHERE name = ? AND deleted_at NOT NULL";
        self.row(select, [thread], |row| Ok(Timestamp::from_micros(row.get(0)?)))
    }

    /// Adds a checkpoint from another saver, with its writes. False if it is here already.
    pub fn import(&self, new: &NewCheckpoint, writes: &[TaskWrite]) -> Result<bool> {
        let thread = self.ensure_thread(&new.key.thread)?;
        if self.has_checkpoint(thread, &new.key.namespace, &new.key.id)? {
            return Ok(false);
        }
        self.insert(thread, new, None, true)?;
        self.insert_writes(thread, &new.key, writes, true)?;
        self.index_writes(thread, writes)?;
        Ok(true)
    }

    /// `replaced` is the stored checkpoint of the same id.
    fn insert(
        &self,
        thread: ThreadId,
        new: &NewCheckpoint,
        replaced: Option<Body>,
        imported: bool,
    ) -> Result<()> {
        let store = |channel: usize| {
            new.channels[channel].value.as_ref().map(|value| self.store(thread, value)).transpose()
        };
        self.insert_with(thread, new, replaced, imported, &store)?;
        self.index_checkpoint(thread, &new.key.namespace)
    }

    /// `store` stores the value of the channel at an index, if it has one. The caller indexes the
    /// thread's status, here and after [`Self::insert_writes`].
    pub(super) fn insert_with(
        &self,
        thread: ThreadId,
        new: &NewCheckpoint,
        replaced: Option<Body>,
        imported: bool,
        store: &dyn Fn(usize) -> Result<Option<Ref>>,
    ) -> Result<()> {
        let CheckpointKey { namespace, id, .. } = &new.key;
        let needs_parent =
            !new.transcripts.is_empty() || new.channels.iter().any(|c| c.version.is_some());
        let parent = match &new.parent {
            Some(parent) if needs_parent => {
                self.body(thread, namespace, parent)?.map(|(_, body)| body)
            }
            _ => None,
        };
        if imported {
            new.transcripts
                .iter()
                .try_for_each(|write| self.import_transcript(thread, namespace, write))?;
        } else {
            self.put_transcripts(
                thread,
                namespace,
                &new.transcripts,
                parent.as_ref(),
                replaced.as_ref(),
            )?;
        }

        let mut channels = Vec::with_capacity(new.channels.len());
        for (index, channel) in new.channels.iter().enumerate() {
            let unchanged = parent.iter().flat_map(|parent| &parent.channels).find(|stored| {
                stored.0 == channel.name && stored.2.is_some() && stored.2 == channel.version
            });
            channels.extend(match unchanged {
                Some(stored) => Some(stored.clone()),
                None => store(index)?.map(|it| (channel.name.clone(), it, channel.version.clone())),
            });
        }
        let body = Body {
            head: new.head.as_ref().map(|head| self.store_unshared(thread, head)).transpose()?,
            metadata: self.store_unshared(thread, &new.metadata)?,
            channels,
            inherited: replaced.and_then(|body| body.inherited),
            follows_newest: new.follows_newest,
        };
        let data_ref = new.data.as_ref().map(DataRef::to_string);
        self.pin_ref((thread, &new.key.thread), new.data.as_ref(), imported)?;
        let data_commit = new.data_commit.map(|commit| commit.bits() as i64);
        self.execute(
            "INSERT INTO checkpoints VALUES (?1, ?2, ?3, ?4,
             max(?5, ifnull((SELECT time FROM checkpoints WHERE (thread, ns, id) = (?1, ?2, ?4)), ?5)),
             ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO
             UPDATE SET parent = ?4, time = excluded.time, step = ?6, run = ?7, has_next = ?9, data_ref = ?10, body = ?11",
            (thread, namespace, id, &new.parent, new.time.micros(), new.step, &new.run, data_commit, new.has_next, data_ref, encode(&body)),
        )?;
        self.pins_touched.borrow_mut().extend(new.data_commit);
        self.stamp(thread)
    }

    /// The checkpoint need not exist yet: a framework may save the two in either order.
    pub fn put_writes(&self, key: &CheckpointKey, writes: &[TaskWrite]) -> Result<()> {
        let thread = self.thread_for_writes(key)?;
        self.insert_writes(thread, key, writes, false)?;
        self.index_writes(thread, writes)?;
        self.stamp(thread)
    }

    pub(super) fn thread_for_writes(&self, key: &CheckpointKey) -> Result<ThreadId> {
        let (thread, tombstone) = self.thread_and_tombstone(&key.thread)?;
        if let Some(tombstone) = tombstone
            && !self.has_checkpoint(thread, &key.namespace, &key.id)?
            && time_of(&key.id).is_none_or(|time| time <= tombstone.refused_until)
        {
            return Err(tombstone.refusal(&key.thread));
        }
        Ok(thread)
    }

    pub(super) fn insert_writes(
        &self,
        thread: ThreadId,
        key: &CheckpointKey,
        writes: &[TaskWrite],
        imported: bool,
    ) -> Result<()> {
        for TaskWrite { task, path, index, channel, value, data } in writes {
            let place = (thread, &key.namespace, &key.id, task, index);
            let taken =
                "SELECT 1 FROM writes WHERE (thread, ns, checkpoint, task, idx) = (?, ?, ?, ?, ?)";
            if channel == INTERRUPT_CHANNEL {
                self.drop_answers_to((thread, &key.thread), value)?;
            } else if channel == ERROR_CHANNEL {
                self.drop_retry(thread, &key.id, task)?;
            }
            if *index < 0 || !self.exists(taken, place)? {
                let value = encode(&self.store(thread, value)?);
                self.execute(
                    "REPLACE INTO writes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        thread,
                        &key.namespace,
                        &key.id,
                        task,
                        index,
                        path,
                        channel,
                        value,
                        data.as_ref().map(DataRef::to_string),
                    ),
                )?;
                self.pin_ref((thread, &key.thread), data.as_ref(), imported)?;
            }
        }
        Ok(())
    }

    pub fn copy_thread(&self, source: &str, target_name: &str) -> Result<()> {
        let Some(source) = self.find_thread(source)? else { return Ok(()) };
        let target = self.ensure_thread(target_name)?;
        if self.exists("SELECT 1 FROM checkpoints WHERE thread = ?", [target])? {
            let message = format!(
                "thread {target_name:?} already has checkpoints; delete it first, or copy to a new id"
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        self.clear_thread(target)?;
        self.copy_contents(self, source, target)?;
        self.stamp(target)
    }

    /// Adds the thread if it is new.
    fn thread_and_tombstone(&self, name: &str) -> Result<(ThreadId, Option<Tombstone>)> {
        let select = "SELECT id, deleted_at, refused_until FROM threads WHERE name = ?";
        let found = self.row(select, [name], |row| {
            let time =
                |column| row.get::<_, Option<_>>(column).map(|it| it.map(Timestamp::from_micros));
            let times = time(1)?.zip(time(2)?);
            let tombstone = |(deleted_at, refused_until)| Tombstone { deleted_at, refused_until };
            Ok((row.get(0)?, times.map(tombstone)))
        })?;
        found.map_or_else(|| Ok((self.ensure_thread(name)?, None)), Ok)
    }

    fn has_checkpoint(&self, thread: ThreadId, namespace: &str, id: &str) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM checkpoints WHERE (thread, ns, id) = (?, ?, ?)",
            (thread, namespace, id),
        )
    }
}
