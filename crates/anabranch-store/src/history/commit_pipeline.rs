//! Writers of one branch in one process pass its lock on without waiting for the disk.
//!
//! A writer gives up its [`Turn`] once its commit is queued, and the next builds on that commit.
//! Those that queue up during one sync are stored with the next, by one swap. Each writer still
//! returns only when its own is durable, and readers see none of them before. If one fails, so do
//! all that were built on it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::{BranchView, CommitId, Head, HeadLock, Update};
use crate::backend::locks::{Deadline, LockTable, Ticket};
use crate::group::{BatchTarget, Group};
use crate::process::Process;
use crate::{Error, Result, Store, Timestamp, Unpoisoned};

/// After this, writers queue for the lock anew, so that merges and other processes get it too.
const LONGEST_PIPELINE: Duration = Duration::from_millis(25);
/// How long a commit waits for the writers queued behind it, to share its sync with them.
const LONGEST_GATHERING: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(crate) struct Pipelines {
    turns: Arc<LockTable>,
    by_branch: Mutex<HashMap<String, Weak<Pipeline>>>,
}

/// One holding of a branch's lock, which lasts until its last writer has returned.
struct Pipeline {
    store: Store,
    branch: String,
    started: Timestamp,
    /// The branch's id, and the last commit that was queued for it.
    tip: Mutex<Option<(u64, CommitId)>>,
    /// `None` only waits for those before it.
    queue: Group<Option<Update>, ()>,
    has_failed: AtomicBool,
    previewed_batches: Mutex<Vec<u64>>,
    process: Process,
    _lock: HeadLock,
}

/// The right to make the next commit of a branch.
pub struct Turn {
    pipeline: Arc<Pipeline>,
    /// `None` once it has been passed on.
    ticket: Option<Ticket>,
}

/// Several commits that are made in one turn, each on the one before, and stored together.
pub struct Series {
    turn: Turn,
    branch: BranchView,
    all: Option<Update>,
}

impl Store {
    /// Like the lock of the main head, for a writer that reads the branch through the result.
    pub fn take_turn(&self, branch: &str, wait: Duration) -> Result<Turn> {
        let deadline = Deadline::after(wait.saturating_sub(crate::interrupt::time_queued()));
        let taken = || self.lock_is_taken(branch, Head::Main, wait);
        let ticket = Some(self.pipelines.turns.acquire(branch, deadline)?.ok_or_else(taken)?);
        let known =
            self.pipelines.by_branch.lock().unpoisoned().get(branch).and_then(Weak::upgrade);
        if let Some(pipeline) = known.filter(|pipeline| pipeline.can_be_joined()) {
            return Ok(Turn { pipeline, ticket });
        }
        let lock = self.try_lock_head(branch, Head::Main, deadline.remaining())?;
        let pipeline = Arc::new(Pipeline {
            _lock: lock.ok_or_else(taken)?,
            store: self.clone(),
            branch: branch.to_owned(),
            started: self.now(),
            tip: Mutex::default(),
            queue: Group::default(),
            has_failed: AtomicBool::new(false),
            previewed_batches: Mutex::default(),
            process: Process::current(),
        });
        self.pipelines
            .by_branch
            .lock()
            .unpoisoned()
            .insert(branch.to_owned(), Arc::downgrade(&pipeline));
        Ok(Turn { pipeline, ticket })
    }
}

impl Pipeline {
    fn time_left(&self) -> Duration {
        let age = Duration::from_micros(self.store.now().micros().abs_diff(self.started.micros()));
        LONGEST_PIPELINE.saturating_sub(age)
    }

    fn can_be_joined(&self) -> bool {
        !self.time_left().is_zero() && !self.has_failed.load(Ordering::Acquire)
    }

    fn preview(&self, update: &Update) {
        let batches = self.store.objects.preview(update.objects());
        self.previewed_batches.lock().unpoisoned().extend(batches);
    }

    fn broken(&self) -> Error {
        Error::stale(format!(
            "the commit before this one on branch {:?} failed; nothing was changed, retry",
            self.branch
        ))
    }

    fn store_all(&self, updates: Vec<Option<Update>>) -> Result<Vec<Result<()>>> {
        if self.has_failed.load(Ordering::Acquire) {
            return Err(self.broken());
        }
        let count = updates.len();
        if let Some(all) = updates.into_iter().flatten().map(Ok).reduce(|a, b| a?.followed_by(b?)) {
            let stored = all.and_then(Update::publish);
            stored.inspect_err(|_| self.has_failed.store(true, Ordering::Release))?;
        }
        Ok(vec![Ok(()); count])
    }

    /// Waits for the commits that are queued, and calls `then` once no later one can be among them.
    fn wait(&self, then: impl FnOnce()) -> Result<()> {
        let stored =
            self.queue.submit_with(None, then, BatchTarget::default(), |all| self.store_all(all));
        stored.map_err(|_| self.broken())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // The lock is still held, so the branch has no other pipeline.
        if self.process.is_current() {
            self.store.pipelines.by_branch.lock().unpoisoned().remove(&self.branch);
            self.store.objects.end_preview(&self.previewed_batches.lock().unpoisoned());
        }
    }
}

impl Turn {
    /// The branch, with the commits that are on their way to the disk.
    pub fn branch(&self) -> Result<BranchView> {
        let Pipeline { store, branch, tip, .. } = &*self.pipeline;
        let mut view = store.branch(branch)?;
        if let Some((id, head)) = *tip.lock().unpoisoned()
            && id == view.record.id
            && head != view.record.head
        {
            // Until the head is stored, the holds of its own update keep what it is made of.
            view.record.head = head;
            let roots = view.record.roots();
            view.hold = store.lease.hold_derived(&view.hold, roots);
        }
        Ok(view)
    }

    /// For an update of the main head alone.
    pub fn publish(self, update: Update) -> Result<()> {
        self.pipeline.preview(&update);
        self.queue(Some(update), || ())
    }

    pub fn series(self) -> Result<Series> {
        Ok(Series { branch: self.branch()?, turn: self, all: None })
    }

    fn queue(mut self, update: Option<Update>, passed_on: impl FnOnce()) -> Result<()> {
        let (pipeline, ticket) = (&self.pipeline, self.ticket.take());
        let count = ticket.as_ref().map_or(0, Ticket::queue_length);
        let pass_on = || {
            drop(ticket);
            passed_on();
        };
        let Some(tip) = update.as_ref().and_then(Update::tip) else {
            return pipeline.wait(pass_on);
        };
        *pipeline.tip.lock().unpoisoned() = Some(tip);
        let batch_target =
            BatchTarget { count, longest_wait: pipeline.time_left().min(LONGEST_GATHERING) };
        pipeline.queue.submit_with(update, pass_on, batch_target, |all| pipeline.store_all(all))
    }

    /// Runs `work`, which may move the branch by itself, once all earlier commits are stored.
    pub fn alone<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.pipeline.wait(|| ())?;
        *self.pipeline.tip.lock().unpoisoned() = None;
        work()
    }
}

impl Series {
    /// The branch, with the commits that have been added. Their updates keep them from collection.
    pub fn branch(&self) -> &BranchView {
        &self.branch
    }

    /// For an update of the main head alone, which was built on [`Self::branch`].
    pub fn add(&mut self, update: Update) {
        let Some((_, head)) = update.tip() else { return };
        self.turn.pipeline.preview(&update);
        self.branch.record.head = head;
        self.all = Some(match self.all.take() {
            Some(all) => all.followed_by(update).expect("it was built on the last one"),
            None => update,
        });
    }

    /// Calls `passed_on` once the next writer can have its turn.
    pub fn publish(self, passed_on: impl FnOnce()) -> Result<()> {
        self.turn.queue(self.all, passed_on)
    }
}

impl Drop for Turn {
    /// A refusal, such as a duplicate key, must not come before the commit that caused it is stored.
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take().filter(|_| self.pipeline.process.is_current()) {
            let _ = self.pipeline.wait(|| drop(ticket));
        }
    }
}
