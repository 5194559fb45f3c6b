//! A branch's checkpoints, as the adapter of an agent framework needs them.

use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{Error, ErrorKind, Event, Result};

use super::branch::Branch;
use super::database::Database;
use super::reader::{Reader, permit_past};
use super::remote::Located::{Here, There};
use super::remote::calls::{self, ReaderName};
use super::remote::forward;
use crate::agent::{
    Checkpoint, CheckpointKey, DataRef, FailedAttempt, NewCheckpoint, RunWrite, Tables, TaskWrite,
};
use crate::retention::delete_effects_of;
use crate::rights::{CHECKPOINTS, Object, Privilege, Rights};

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

fn permit_deletion(rights: &Rights, branch: &str, thread: &str) -> Result<Event> {
    rights.require(Privilege::Write, Object::thread(thread))?;
    let event = rights.caller.event("delete").on(branch).about(CHECKPOINTS).in_thread(Some(thread));
    rights.require_no_hold(rights.policy.hold_on_thread(thread), || event.clone()).map(|()| event)
}

/// A new checkpoint takes values over from its parent, so an old parent is time travel.
fn permit_parent(rights: &Rights, tables: &Tables<'_>, new: &NewCheckpoint) -> Result<()> {
    let Some(parent) = new.parent.clone().filter(|_| !rights.is_full()) else { return Ok(()) };
    let parent = CheckpointKey { id: parent, ..new.key.clone() };
    let is_repeat =
        || Ok::<_, Error>(tables.outline(&new.key)?.is_some_and(|it| it.parent == new.parent));
    match tables.is_superseded(&parent)? && !is_repeat()? {
        true => permit_past(rights, tables, &parent),
        false => Ok(()),
    }
}

impl Checkpoints {
    pub(super) fn write<T: Send + 'static>(
        &self,
        events: Vec<Event>,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.branch.db.engine()?.agents.write(self.branch.name(), events, work)
    }

    fn write_step<T: Send + 'static>(
        &self,
        step: RunWrite,
        event: Event,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.branch.db.engine()?.agents.write_for(Some(step), self.branch.name(), vec![event], work)
    }

    /// Gives the event of a write to the thread.
    pub(super) fn permit(&self, thread: &str, table: &str) -> Result<(Rights, Event)> {
        let rights = self.branch.rights()?;
        rights.require(Privilege::Write, Object::thread(thread))?;
        let event = rights.caller.event("write").about(table).in_thread(Some(thread));
        Ok((rights, event))
    }

    fn permit_deletions(&self, threads: &[String]) -> Result<Vec<Event>> {
        let rights = self.branch.rights()?;
        threads.iter().map(|thread| permit_deletion(&rights, self.branch.name(), thread)).collect()
    }

    /// Naming a commit in a checkpoint must not be a way to read it.
    fn permit_data<'a>(
        &self,
        rights: &Rights,
        refs: impl Iterator<Item = &'a Option<DataRef>>,
    ) -> Result<()> {
        for data in refs.flatten().filter(|_| !rights.is_full()) {
            for head in data.heads.iter().filter(|head| !rights.caller.has_worked_on(**head)) {
                match self.branch.data_for_work(*head, &[]) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Ok(_) if !rights.caller.has_worked_on(*head) => {
                        rights.require(Privilege::TimeTravel, Object::Everything)?
                    }
                    found => _ = found?,
                }
            }
        }
        Ok(())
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
        let (rights, event) = self.permit(&checkpoint.key.thread, CHECKPOINTS)?;
        self.permit_data(&rights, [&checkpoint.data].into_iter())?;
        self.write_step(RunWrite::new(&checkpoint.key.thread, false), event, move |tables| {
            permit_parent(&rights, tables, &checkpoint).and_then(|()| tables.put(&checkpoint))
        })?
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
        let (rights, event) = self.permit(&key.thread, "agent.writes")?;
        self.permit_data(&rights, writes.iter().map(|write| &write.data))?;
        // A negative index is an interrupt or an error, after which the run stops.
        let step = RunWrite::new(&key.thread, writes.iter().all(|write| write.index >= 0));
        self.write_step(step, event, move |tables| tables.put_writes(&key, &writes))
    }

    /// Adds checkpoints from elsewhere in one commit, and says how many were not here yet.
    pub fn import(&self, checkpoints: Vec<(NewCheckpoint, Vec<TaskWrite>)>) -> Result<usize> {
        forward!(
            self.branch.db,
            calls::ImportCheckpoints { branch: self.branch.named(), checkpoints }
        );
        let (rights, mut events) = (self.branch.rights()?, Vec::new());
        for (new, writes) in &checkpoints {
            let (_, event) = self.permit(&new.key.thread, CHECKPOINTS)?;
            self.permit_data(&rights, writes.iter().map(|write| &write.data).chain([&new.data]))?;
            events.extend((!events.contains(&event)).then_some(event));
        }
        self.write(events, move |tables| {
            let import = |(new, writes): &(NewCheckpoint, Vec<TaskWrite>)| {
                permit_parent(&rights, tables, new)?;
                tables.import(new, writes).map(usize::from)
            };
            checkpoints.iter().map(import).sum()
        })
    }

    pub fn delete_threads(&self, threads: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::DeleteThreads { branch: self.branch.named(), threads });
        let doomed = threads.clone();
        self.write(self.permit_deletions(&threads)?, move |tables| {
            doomed.iter().try_for_each(|thread| tables.delete_thread(thread))
        })?;
        delete_effects_of(&self.branch.db.engine()?.context, &threads)
    }

    pub fn add_attempt(&self, attempt: FailedAttempt) -> Result<()> {
        forward!(self.branch.db, calls::AddAttempt { branch: self.branch.named(), attempt });
        let (_, event) = self.permit(&attempt.checkpoint.thread, "agent.attempts")?;
        self.write(vec![event], move |tables| tables.add_attempt(&attempt))
    }

    /// Deletes all but the newest checkpoint of each namespace, whose state stays whole.
    pub fn keep_latest(&self, threads: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::KeepLatest { branch: self.branch.named(), threads });
        self.write(self.permit_deletions(&threads)?, move |tables| {
            threads.iter().try_for_each(|thread| tables.keep_latest(thread))
        })
    }

    /// Deletes the checkpoints of these runs. The state of every other checkpoint stays whole.
    pub fn delete_runs(&self, runs: Vec<String>) -> Result<()> {
        forward!(self.branch.db, calls::DeleteRuns { branch: self.branch.named(), runs });
        let (rights, branch) = (self.branch.rights()?, self.branch.named());
        rights.require(Privilege::Write, Object::part_of(CHECKPOINTS))?;
        self.write(Vec::new(), move |tables| {
            for thread in tables.threads_of_runs(&runs)? {
                // Its name is shown only to who may write it.
                let is_own = rights.allows(Privilege::Write, Object::thread(&thread));
                (!is_own)
                    .then(|| rights.require(Privilege::Write, Object::table(CHECKPOINTS)))
                    .transpose()?;
                // An older checkpoint may become the newest.
                rights.require(Privilege::TimeTravel, Object::thread(&thread))?;
                tables.record(permit_deletion(&rights, &branch, &thread)?);
            }
            tables.delete_runs(&runs)
        })
    }

    pub fn copy_thread(&self, source: String, target: String) -> Result<()> {
        forward!(self.branch.db, calls::CopyThread { branch: self.branch.named(), source, target });
        let (rights, event) = self.permit(&target, CHECKPOINTS)?;
        rights.read(self.branch.name(), Object::thread(&source))?;
        if rights.allows(Privilege::TimeTravel, Object::thread(&target)) {
            rights.require(Privilege::TimeTravel, Object::thread(&source))?;
        }
        self.write(vec![event], move |tables| tables.copy_thread(&source, &target))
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
        self.permit(thread, CHECKPOINTS)?;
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
        self.reader()?.read_thread(&thread.clone(), |tables, rights| {
            let key = match id {
                Some(id) => Some(CheckpointKey { thread, namespace, id }),
                None => tables.latest(&thread, &namespace)?,
            };
            key.map_or(Ok(None), |key| {
                permit_past(rights, tables, &key).and_then(|()| tables.checkpoint(&key))
            })
        })
    }

    /// The lock on the thread that a client holds, so that the server can tell if it was lost.
    fn held_lock(&self, key: &CheckpointKey) -> Option<u64> {
        self.branch.db.client()?.thread_lock(self.branch.name(), &key.thread)
    }
}
