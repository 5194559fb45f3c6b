//! A branch's checkpoints, as the adapter of an agent framework needs them.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::BranchView;
use anabranch_store::backend::Lock;
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::database::Database;
use super::expiry::erase_effects;
use super::remote::Located::{self, Here, There};
use super::remote::calls::{self, ReaderName};
use super::remote::forward;
use crate::agent::data_ref::{foreign, is_foreign};
use crate::agent::{
    ChannelHistory, Checkpoint, CheckpointKey, DataRef, FailedAttempt, NewCheckpoint, Part, Query,
    Tables, TaskWrite, Transcript,
};
use crate::{CommitId, Error, Result};

/// Each write returns once it is durable. Writes that arrive together share one commit.
#[derive(Clone)]
pub struct Checkpoints {
    pub(super) branch: Branch,
}

/// Held until it is dropped, or its process dies.
pub struct ThreadLock {
    _lock: Lock,
    _db: Database,
}

impl Checkpoints {
    pub(super) fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.branch.db.engine()?.agents.write(self.branch.name(), work)
    }

    fn write_step<T: Send + 'static>(
        &self,
        thread: &str,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.branch.db.engine()?.agents.write_for(Some(thread), self.branch.name(), work)
    }

    /// Fails as `NotFound` if it comes from a run whose thread has since been deleted, and as
    /// `AlreadyExists` if another run has appended to the same transcript.
    pub fn put(&self, checkpoint: NewCheckpoint) -> Result<()> {
        forward!(
            self.branch.db,
            calls::Put {
                branch: self.branch.named(),
                lock: self.held_lock(&checkpoint.key),
                checkpoint
            }
        );
        self.write_step(&checkpoint.key.thread.clone(), move |tables| tables.put(&checkpoint))?
    }

    pub fn put_writes(&self, key: CheckpointKey, writes: Vec<TaskWrite>) -> Result<()> {
        forward!(
            self.branch.db,
            calls::PutWrites {
                branch: self.branch.named(),
                lock: self.held_lock(&key),
                key,
                writes
            }
        );
        self.write_step(&key.thread.clone(), move |tables| tables.put_writes(&key, &writes))
    }

    /// Adds checkpoints from elsewhere in one commit, and says how many were not here yet.
    pub fn import(&self, checkpoints: Vec<(NewCheckpoint, Vec<TaskWrite>)>) -> Result<usize> {
        forward!(
            self.branch.db,
            calls::ImportCheckpoints { branch: self.branch.named(), checkpoints }
        );
        self.write(move |tables| {
            checkpoints
                .iter()
                .map(|(new, writes)| tables.import(new, writes).map(usize::from))
                .sum()
        })
    }

    pub fn delete_threads(&self, threads: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::DeleteThreads { branch: self.branch.named(), threads });
        let doomed = threads.clone();
        self.write(move |tables| {
            doomed.iter().try_for_each(|thread| tables.delete_thread(thread))
        })?;
        erase_effects(&self.branch.db.engine()?.agents, &threads)
    }

    pub fn add_attempt(&self, attempt: FailedAttempt) -> Result<()> {
        forward!(self.branch.db, calls::AddAttempt { branch: self.branch.named(), attempt });
        self.write(move |tables| tables.add_attempt(&attempt))
    }

    /// Deletes all but the newest checkpoint of each namespace, whose state stays whole.
    pub fn keep_latest(&self, threads: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::KeepLatest { branch: self.branch.named(), threads });
        self.write(move |tables| threads.iter().try_for_each(|thread| tables.keep_latest(thread)))
    }

    /// Deletes the checkpoints of these runs. The state of every other checkpoint stays whole.
    pub fn delete_runs(&self, runs: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::DeleteRuns { branch: self.branch.named(), runs });
        self.write(move |tables| tables.delete_runs(&runs))
    }

    pub fn copy_thread(&self, source: String, target: String) -> Result<()> {
        forward!(self.branch.db, calls::CopyThread { branch: self.branch.named(), source, target });
        self.write(move |tables| tables.copy_thread(&source, &target))
    }

    /// Keeps other holders of this lock, in any process, off the thread.
    pub fn lock(&self, thread: &str, wait: Duration) -> Result<ThreadLock> {
        if let Some(client) = self.branch.db.client() {
            let (lock, branch, thread) =
                (client.new_firm_handle(), self.branch.named(), thread.to_owned());
            client.call(calls::LockThread {
                lock: lock.clone(),
                branch: branch.clone(),
                thread: thread.clone(),
                wait,
            })?;
            client.note_thread_lock(branch, thread, &lock);
            return Ok(ThreadLock { _lock: Box::new(lock), _db: self.branch.db.clone() });
        }
        let (db, branch) = (&self.branch.db, self.branch.view()?.record.id);
        let lock = db.engine()?.store.lock(&format!("thread/{branch:x}/{thread}"), wait)?;
        let busy = || {
            Error::busy(format!(
                "another run holds the lock on thread {thread:?}; retry when it has ended"
            ))
        };
        Ok(ThreadLock { _lock: lock.ok_or_else(busy)?, _db: db.clone() })
    }

    pub fn reader(&self) -> Result<Reader> {
        let view = match self.branch.db.client() {
            Some(client) => {
                There(ReaderName { handle: client.new_handle(), branch: self.branch.named() })
            }
            None => Here(self.branch.view()?),
        };
        Ok(Reader { db: self.branch.db.clone(), view })
    }

    /// The checkpoint with this id, or the newest.
    pub fn get(
        &self,
        thread: String,
        namespace: String,
        id: Option<String>,
    ) -> Result<Option<Checkpoint>> {
        forward!(self.branch.db, calls::Get { branch: self.branch.named(), thread, namespace, id });
        self.reader()?.read(|tables| {
            let key = match id {
                Some(id) => Some(CheckpointKey { thread, namespace, id }),
                None => tables.latest(&thread, &namespace)?,
            };
            key.map_or(Ok(None), |key| tables.checkpoint(&key))
        })
    }

    /// The lock on the thread that a client holds, so that the server can tell if it was lost.
    fn held_lock(&self, key: &CheckpointKey) -> Option<u64> {
        self.branch.db.client()?.thread_lock(self.branch.name(), &key.thread)
    }
}

/// How far a thread had come at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub has_next: bool,
    /// Whether its step has been completed since.
    pub has_child: bool,
    pub data: Option<DataRef>,
}

/// The checkpoints as they were when it was made or, on a server, first used.
pub struct Reader {
    pub(super) db: Database,
    view: Located<BranchView, ReaderName>,
}

impl Reader {
    pub(super) fn read<T>(&self, work: impl FnOnce(&Tables<'_>) -> Result<T>) -> Result<T> {
        self.db.engine()?.agents.read(self.view()?, work)
    }

    pub(super) fn view(&self) -> Result<&BranchView> {
        self.view.here()
    }

    pub(super) fn name(&self) -> Result<ReaderName> {
        self.view.there().cloned()
    }

    /// Newest first.
    pub fn keys(&self, query: &Query) -> Result<Vec<CheckpointKey>> {
        forward!(self.db, calls::Keys { reader: self.name()?, query: query.clone() });
        self.read(|tables| tables.keys(query))
    }

    pub fn latest(&self, thread: &str, namespace: &str) -> Result<Option<CheckpointKey>> {
        forward!(
            self.db,
            calls::Latest {
                reader: self.name()?,
                thread: thread.into(),
                namespace: namespace.into()
            }
        );
        self.read(|tables| tables.latest(thread, namespace))
    }

    pub fn get(&self, key: &CheckpointKey) -> Result<Option<Checkpoint>> {
        forward!(self.db, calls::ReadCheckpoint { reader: self.name()?, key: key.clone() });
        self.read(|tables| tables.checkpoint(key))
    }

    pub fn progress(&self, key: &CheckpointKey) -> Result<Option<Progress>> {
        forward!(self.db, calls::ReadProgress { reader: self.name()?, key: key.clone() });
        self.read(|tables| {
            let Some(outline) = tables.outline(key)? else { return Ok(None) };
            Ok(Some(Progress {
                has_next: outline.has_next,
                has_child: tables.has_child(key)?,
                data: outline.data,
            }))
        })
    }

    /// Fails if the commit is the unpublished work of another thread, and was not copied with it.
    pub fn require_own(&self, thread: &str, commit: CommitId) -> Result<()> {
        forward!(
            self.db,
            calls::RequireOwn { reader: self.name()?, thread: thread.into(), commit }
        );
        let store = &self.db.engine()?.store;
        match store.find_commit(commit)?.filter(|found| is_foreign(found, thread)) {
            Some(found)
                if !self.read(|tables| tables.has_pinned(thread, commit))?
                    && !store.is_in_history(commit, &[self.view()?.record.head])? =>
            {
                Err(foreign(&found, thread))
            }
            _ => Ok(()),
        }
    }

    pub fn metadata(&self, key: &CheckpointKey) -> Result<Option<Arc<Part>>> {
        forward!(self.db, calls::Metadata { reader: self.name()?, key: key.clone() });
        self.read(|tables| tables.metadata(key))
    }

    /// The id of the newest checkpoint that is `key` or descends from it.
    pub fn tip(&self, key: &CheckpointKey) -> Result<Option<String>> {
        forward!(self.db, calls::Tip { reader: self.name()?, key: key.clone() });
        self.read(|tables| tables.tip(key))
    }

    /// For each channel, what rebuilds its value at `key`.
    pub fn channel_histories(
        &self,
        key: &CheckpointKey,
        channels: &[String],
    ) -> Result<Vec<ChannelHistory>> {
        forward!(
            self.db,
            calls::ChannelHistories {
                reader: self.name()?,
                key: key.clone(),
                channels: channels.into()
            }
        );
        self.read(|tables| tables.channel_histories(key, channels))
    }

    pub fn transcript(
        &self,
        thread: &str,
        namespace: &str,
        id: &str,
        head: i64,
    ) -> Result<Transcript> {
        forward!(
            self.db,
            calls::ReadTranscript {
                reader: self.name()?,
                thread: thread.into(),
                namespace: namespace.into(),
                id: id.into(),
                head
            }
        );
        self.read(|tables| tables.transcript(thread, namespace, id, head))
    }
}
