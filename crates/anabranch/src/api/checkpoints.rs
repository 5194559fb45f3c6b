//! A branch's checkpoints, as the adapter of an agent framework needs them.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{BranchView, Error, ErrorKind, Event, Result};

use super::branch::Branch;
use super::database::Database;
use super::operations::BranchPermit;
use super::reader::{Reader, permit_past};
use super::remote::Located::{Here, There};
use super::remote::LockName;
use crate::agent::{
    Checkpoint, CheckpointKey, DataRef, Deferrable, NewCheckpoint, Tables, TaskWrite,
};
use crate::protocol::Keep;
use crate::rights::{CHECKPOINTS, Object, Privilege, Rights};
use crate::workers::WorkerLock;

/// Each write returns once it is durable. Writes that arrive together share one commit.
#[derive(Clone)]
pub struct Checkpoints {
    pub(super) branch: Branch,
}

/// Held until it is dropped, or its process dies.
pub struct ThreadLock {
    pub(super) thread: String,
    pub(super) _lock: Lock,
    pub(super) _db: Database,
}

/// Keeps other runs off a thread while one that may publish is going. It is apart from the
/// [`ThreadLock`], which the run's caller may hold.
pub struct RunClaim {
    /// What the server calls it.
    pub(super) id: Option<u64>,
    pub(super) _lock: Lock,
    pub(super) _db: Database,
}

impl RunClaim {
    pub(super) fn take(db: &Database, branch: &BranchView, thread: &str) -> Result<Self> {
        Self::take_lock(db, branch, thread, WorkerLock::Claim)
    }

    pub(super) fn take_lock(
        db: &Database,
        branch: &BranchView,
        thread: &str,
        lock: WorkerLock,
    ) -> Result<Self> {
        match db.engine()?.store.lock(&lock.name(branch, thread), Duration::ZERO)? {
            Some(_lock) => Ok(Self { id: None, _lock, _db: db.clone() }),
            None => Err(Error::busy(format!(
                "another run of thread {thread:?} is under way; retry when it has ended, or have \
                 runs wait for the thread's lock"
            ))),
        }
    }
}

/// The lock on a thread that a client holds, if any, so that the server can tell if it was lost.
pub(super) struct RunLock(pub Option<LockName>);

impl ThreadLock {
    pub(super) fn take(
        db: &Database,
        branch: &BranchView,
        thread: &str,
        wait: Duration,
    ) -> Result<Self> {
        let lock = db.engine()?.store.lock(&WorkerLock::Thread.name(branch, thread), wait)?;
        let busy = || {
            Error::busy(format!(
                "another run holds the lock on thread {thread:?}; retry when it has ended"
            ))
        };
        Ok(Self { thread: thread.to_owned(), _lock: lock.ok_or_else(busy)?, _db: db.clone() })
    }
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

    pub(super) fn permit_deletions(
        &self,
        rights: &Rights,
        threads: &[String],
    ) -> Result<Vec<Event>> {
        threads.iter().map(|thread| permit_deletion(rights, self.branch.name(), thread)).collect()
    }

    /// Naming a commit in a checkpoint must not be a way to read it.
    pub(super) fn permit_data<'a>(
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

    /// The checkpoint with this id, or the newest.
    pub fn get(
        &self,
        thread: String,
        namespace: String,
        id: Option<String>,
    ) -> Result<Option<Checkpoint>> {
        Ok(self.load(thread, namespace, id)?.0)
    }

    /// Fails as `NotFound` if it comes from a run whose thread has since been deleted, as `Busy` if
    /// another run has overtaken it, and as `AlreadyExists` if one has appended to its transcript.
    pub fn put(&self, checkpoint: NewCheckpoint) -> Result<()> {
        self.put_under(self.run_lock(&checkpoint.key.thread), checkpoint)
    }

    pub(super) fn store_checkpoint(&self, permit: BranchPermit, new: NewCheckpoint) -> Result<()> {
        self.permit_data(&permit.rights, [&new.data].into_iter())?;
        let events = vec![permit.write_event(CHECKPOINTS, &new.key.thread)];
        let (new, rights) = (Arc::new(new), permit.rights);
        let may_time_travel = rights.allows(Privilege::TimeTravel, Object::thread(&new.key.thread));
        let write = Deferrable::Checkpoint { new: new.clone(), may_time_travel };
        permit.context.agents.write_or_defer(self.branch.name(), write, events, move |tables| {
            permit_parent(&rights, tables, &new).and_then(|()| tables.put(&new))
        })
    }

    pub fn put_writes(&self, key: CheckpointKey, writes: Vec<TaskWrite>) -> Result<()> {
        self.put_writes_under(self.run_lock(&key.thread), key, writes)
    }

    pub(super) fn store_writes(
        &self,
        permit: &BranchPermit,
        key: CheckpointKey,
        writes: Vec<TaskWrite>,
    ) -> Result<()> {
        self.permit_data(&permit.rights, writes.iter().map(|write| &write.data))?;
        let events = vec![permit.write_event("agent.writes", &key.thread)];
        let all = Arc::new((key, writes));
        let write = Deferrable::TaskWrites(all.clone());
        permit.context.agents.write_or_defer(self.branch.name(), write, events, move |tables| {
            tables.put_writes(&all.0, &all.1).map(Ok)
        })
    }

    pub(super) fn store_imported(
        &self,
        rights: Rights,
        checkpoints: Vec<(NewCheckpoint, Vec<TaskWrite>)>,
    ) -> Result<usize> {
        let mut events = Vec::new();
        for (new, writes) in &checkpoints {
            rights.require(Privilege::Write, Object::thread(&new.key.thread))?;
            let event =
                rights.caller.event("write").about(CHECKPOINTS).in_thread(Some(&new.key.thread));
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

    pub(super) fn delete_checkpoints_of(&self, rights: Rights, runs: Vec<String>) -> Result<()> {
        let branch = self.branch.named();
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

    /// For a run that is about to publish from the step at `key`. Fails as `Busy` if its claim was
    /// lost and another run has it now, or if one has gone on with the thread.
    pub fn confirm_claim(&self, claim: &RunClaim, key: CheckpointKey) -> Result<()> {
        let (branch, thread) = (self.branch.named(), key.thread.clone());
        let name = claim.id.map(|id| LockName { id, branch, thread, is_claim: true });
        self.require_current(RunLock(name), key)
    }

    pub fn reader(&self) -> Result<Reader> {
        let view = match self.branch.db.client() {
            Some(client) => There(client.new_handle(Keep::WhileConnected)),
            None => Here(self.branch.view()?),
        };
        Ok(Reader { branch: self.branch.clone(), view })
    }

    fn run_lock(&self, thread: &str) -> RunLock {
        let id = self.branch.db.client().and_then(|it| it.thread_lock(self.branch.name(), thread));
        RunLock(id.map(|id| LockName {
            id,
            branch: self.branch.named(),
            thread: thread.to_owned(),
            is_claim: false,
        }))
    }
}
