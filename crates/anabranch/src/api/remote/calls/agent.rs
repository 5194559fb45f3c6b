//! Calls on checkpoints, threads and store items.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{CommitId, Result, Unpoisoned};
use serde::{Deserialize, Serialize};

use super::sql::Open;
use super::{ONCE, REPEATABLE, Visit, calls};
use crate::agent::{
    ChannelHistory, Checkpoint, CheckpointKey, FailedAttempt, Item, ItemKey, NamespaceQuery,
    NewCheckpoint, NewItem, Part, Query, Search, TaskWrite, Transcript,
};
use crate::api::remote::held::{Grip, lost};
use crate::api::remote::{Client, Handle};
use crate::api::thread::Position;
use crate::api::{Checkpoints, Progress, Reader, StoredState, Thread};

/// The server opens it at its first use.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct ReaderName {
    pub handle: Handle,
    pub branch: String,
}

/// A thread, and what the client's handle on it has last seen.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct ThreadName {
    pub branch: String,
    pub id: String,
    pub position: Option<Position>,
}

impl Client {
    pub fn note_thread_lock(&self, branch: String, thread: String, lock: &Handle) {
        self.handles.thread_locks.lock().unpoisoned().insert((branch, thread), lock.id);
    }

    pub fn thread_lock(&self, branch: &str, thread: &str) -> Option<u64> {
        let locks = self.handles.thread_locks.lock().unpoisoned();
        locks.get(&(branch.to_owned(), thread.to_owned())).copied()
    }
}

impl Visit<'_> {
    fn checkpoints(&self, branch: &str) -> Checkpoints {
        self.branch(branch).checkpoints()
    }

    /// A run whose lock was lost with its session takes it again, or stops if another has it.
    fn locked(&self, branch: &str, thread: &str, lock: Option<u64>) -> Result<Checkpoints> {
        let checkpoints = self.checkpoints(branch);
        // Several of the run's writes may find it missing at once.
        let _one_at_a_time = lock.map(|_| self.held.reopening.lock().unpoisoned());
        if let Some(id) = lock.filter(|id| !self.held.has(*id)) {
            let again = checkpoints.lock(thread, Duration::ZERO);
            let again = again
                .map_err(|error| error.context("this run's lock was lost with its connection"))?;
            self.held.insert(id, Grip::Firm, again)?;
        }
        Ok(checkpoints)
    }

    fn reader(&self, name: &ReaderName) -> Result<Arc<Reader>> {
        self.held.get(name.handle.id).or_else(|_| {
            let reader = Arc::new(self.checkpoints(&name.branch).reader()?);
            self.held.insert(name.handle.id, Grip::Loose, reader.clone()).map(|()| reader)
        })
    }

    fn thread(&self, name: ThreadName) -> Result<Thread> {
        Ok(self.branch(&name.branch).thread(&name.id)?.at_position(name.position))
    }
}

calls! { it:
    /// A checkpoint's id is the client's, and writing it again changes nothing.
    Put { branch: String, checkpoint: NewCheckpoint, lock: Option<u64> } -> (), REPEATABLE,
        it.locked(&branch, &checkpoint.key.thread, lock)?.put(checkpoint);
    PutWrites { branch: String, key: CheckpointKey, writes: Vec<TaskWrite>, lock: Option<u64> } -> (),
        REPEATABLE, it.locked(&branch, &key.thread, lock)?.put_writes(key, writes);
    Get { branch: String, thread: String, namespace: String, id: Option<String> }
        -> Option<Checkpoint>, REPEATABLE, it.checkpoints(&branch).get(thread, namespace, id);
    ImportCheckpoints { branch: String, checkpoints: Vec<(NewCheckpoint, Vec<TaskWrite>)> } -> usize,
        ONCE, it.checkpoints(&branch).import(checkpoints);
    DeleteThreads { branch: String, threads: Vec<String> } -> (), ONCE,
        it.checkpoints(&branch).delete_threads(threads);
    AddAttempt { branch: String, attempt: FailedAttempt } -> (), ONCE,
        it.checkpoints(&branch).add_attempt(attempt);
    KeepLatest { branch: String, threads: Vec<String> } -> (), ONCE,
        it.checkpoints(&branch).keep_latest(threads);
    DeleteRuns { branch: String, runs: Vec<String> } -> (), ONCE,
        it.checkpoints(&branch).delete_runs(runs);
    CopyThread { branch: String, source: String, target: String } -> (), ONCE,
        it.checkpoints(&branch).copy_thread(source, target);
    LockThread { lock: Handle, branch: String, thread: String, wait: Duration } -> (),
        ONCE.local().untimed(),
        it.held.insert(lock.id, Grip::Firm, it.checkpoints(&branch).lock(&thread, wait)?);

    Keys { reader: ReaderName, query: Query } -> Vec<CheckpointKey>, REPEATABLE,
        it.reader(&reader)?.keys(&query);
    Latest { reader: ReaderName, thread: String, namespace: String } -> Option<CheckpointKey>,
        REPEATABLE, it.reader(&reader)?.latest(&thread, &namespace);
    ReadCheckpoint { reader: ReaderName, key: CheckpointKey } -> Option<Checkpoint>, REPEATABLE,
        it.reader(&reader)?.get(&key);
    ReadProgress { reader: ReaderName, key: CheckpointKey } -> Option<Progress>, REPEATABLE,
        it.reader(&reader)?.progress(&key);
    RequireOwn { reader: ReaderName, thread: String, commit: CommitId } -> (), REPEATABLE,
        it.reader(&reader)?.require_own(&thread, commit);
    Metadata { reader: ReaderName, key: CheckpointKey } -> Option<Arc<Part>>, REPEATABLE,
        it.reader(&reader)?.metadata(&key);
    Tip { reader: ReaderName, key: CheckpointKey } -> Option<String>, REPEATABLE,
        it.reader(&reader)?.tip(&key);
    ChannelHistories { reader: ReaderName, key: CheckpointKey, channels: Vec<String> }
        -> Vec<ChannelHistory>, REPEATABLE, it.reader(&reader)?.channel_histories(&key, &channels);
    ReadTranscript { reader: ReaderName, thread: String, namespace: String, id: String, head: i64 }
        -> Transcript, REPEATABLE, it.reader(&reader)?.transcript(&thread, &namespace, &id, head);

    WriteItems { branch: String, items: Vec<NewItem>, refreshed: Vec<ItemKey> } -> (),
        if items.is_empty() { REPEATABLE } else { ONCE },
        it.branch(&branch).items().write(items, refreshed);
    ImportItems { branch: String, items: Vec<NewItem> } -> usize, ONCE,
        it.branch(&branch).items().import(items);
    DeleteExpiredItems { branch: String } -> usize, ONCE, it.branch(&branch).items().delete_expired();
    ReadItem { reader: ReaderName, key: ItemKey } -> Option<Item>, REPEATABLE,
        it.reader(&reader)?.item(&key);
    SearchItems { reader: ReaderName, search: Search } -> Vec<Item>, REPEATABLE,
        it.reader(&reader)?.search(&search);
    Namespaces { reader: ReaderName, query: NamespaceQuery } -> Vec<Vec<String>>, REPEATABLE,
        it.reader(&reader)?.namespaces(&query);

    LoadThread { thread: ThreadName, at: Option<String> } -> (Option<Checkpoint>, Option<Position>),
        REPEATABLE, {
            let thread = it.thread(thread)?;
            Ok((thread.load_stored(at.as_deref())?, thread.position()))
        };
    SaveThread { thread: ThreadName, state: StoredState } -> String, ONCE,
        it.thread(thread)?.save_stored(state);
    ThreadHistory { thread: ThreadName, limit: Option<u32> } -> Vec<Checkpoint>, REPEATABLE,
        it.thread(thread)?.history_stored(limit);
    ForkThread { thread: ThreadName, name: Option<String>, at: Option<String>, ttl: Option<Duration> }
        -> String, ONCE,
        Ok(it.thread(thread)?.fork(name.as_deref(), at.as_deref(), ttl)?.branch().named());
    /// Gives the state that the step starts from.
    BeginStep { step: Handle, thread: ThreadName, message: Option<String> } -> Option<Checkpoint>,
        ONCE.local(), {
            let begun = it.thread(thread)?.step(message.as_deref())?;
            let start = begun.stored_state().cloned();
            it.held.insert(step.id, Grip::Transaction, Open::Step(Box::new(begun))).map(|()| start)
        };
    CommitStep { step: Handle, state: StoredState } -> String, ONCE, match it.held.take(step.id)? {
        Open::Step(step) => step.commit_stored(state),
        _ => Err(lost()),
    };
}
