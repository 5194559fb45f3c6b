//! The volume of a private fork, which has no name and lives in memory. Its transactions are stored
//! as versions that nothing names, so dropping it leaves nothing behind.

use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use anabranch_store::backend::locks::Deadline;
use anabranch_store::{Error, ErrorKind, Result, Store, Unpoisoned, Volume, interrupt};

use crate::sql::compiler::{Footprint, Footprints};
use crate::sql::inputs::Inputs;
use crate::sql::script::{Block, Log, Run, Script};

const INTERRUPT_POLL: Duration = Duration::from_millis(50);

pub(crate) struct PrivateVolume {
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    /// `None` once closed.
    volume: Option<Volume>,
    has_writer: bool,
    /// Whether it has run a write that changed nothing.
    has_idle_write: bool,
    footprints: Footprints,
    /// What has run since the last commit.
    log: Log,
    /// A commit leaves the log here, for the marks that were made in it.
    ended_log: Arc<OnceLock<Log>>,
    /// The writes that an earlier attempt published, and that this one has not made yet.
    earlier_writes: Vec<Run>,
}

/// A moment to roll back to.
pub(crate) struct LogMark(u64, Arc<OnceLock<Log>>);

/// The write lock.
pub(crate) struct PrivateVolumeLock(Arc<PrivateVolume>);

fn closed() -> Error {
    let message = "the node that this belongs to has ended, so its workspace is closed; finish \
                   all SQL before the node returns";
    Error::new(ErrorKind::Workspace, message)
}

impl State {
    fn end_log(&mut self) {
        let _ = std::mem::take(&mut self.ended_log).set(std::mem::take(&mut self.log));
    }
}

impl PrivateVolume {
    pub fn new(volume: Volume) -> Arc<Self> {
        let state = Mutex::new(State {
            volume: Some(volume),
            has_writer: false,
            has_idle_write: false,
            footprints: Footprints::default(),
            log: Log::default(),
            ended_log: Arc::default(),
            earlier_writes: Vec::new(),
        });
        Arc::new(Self { state, freed: Condvar::new() })
    }

    pub fn volume(&self) -> Result<Volume> {
        let mut state = self.state.lock().unpoisoned();
        let volume = state.volume.as_mut().ok_or_else(closed)?;
        *volume = volume.refreshed()?;
        Ok(volume.clone())
    }

    pub(super) fn note(&self, footprint: &Arc<Footprint>) {
        self.state.lock().unpoisoned().footprints.add(footprint);
    }

    /// For a transaction that began on `from`, and changed nothing.
    pub(super) fn note_block(&self, from: &Volume, block: Block) {
        let mut state = self.state.lock().unpoisoned();
        state.has_idle_write |= block.writes();
        match state.volume.as_ref().map(|volume| volume.id() == from.id()) {
            Some(true) => state.log.add(block),
            Some(false) => state.log.add_late(block),
            None => {}
        }
    }

    pub fn has_idle_write(&self) -> bool {
        self.state.lock().unpoisoned().has_idle_write
    }

    /// Gives `commit` the data, with what has been run and touched since the last time.
    pub fn commit(
        &self,
        store: &Store,
        commit: &mut dyn FnMut(&Volume, Footprint, Script) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock().unpoisoned();
        let volume = state.volume.as_ref().ok_or_else(closed)?.refreshed()?;
        let script = Script::of(state.log.clone().take(store));
        let mut footprint = state.footprints.take();
        script.footprints().for_each(|it| footprint.add(it));
        commit(&volume, footprint, script)?;
        state.end_log();
        Ok(())
    }

    /// Goes on from other data, and drops what has not been committed.
    pub fn move_to(&self, volume: Volume) -> Result<()> {
        let mut state = self.state.lock().unpoisoned();
        *state.volume.as_mut().ok_or_else(closed)? = volume;
        state.end_log();
        Ok(())
    }

    pub fn mark(&self) -> LogMark {
        let state = self.state.lock().unpoisoned();
        LogMark(state.log.mark(), state.ended_log.clone())
    }

    /// Goes back to `volume`, which it had at the mark. What was read since stays watched.
    pub fn roll_back(&self, volume: Volume, LogMark(mark, log): &LogMark) -> Result<()> {
        let mut state = self.state.lock().unpoisoned();
        *state.volume.as_mut().ok_or_else(closed)? = volume;
        if let Some(ended) = log.get() {
            state.end_log();
            state.log = ended.clone();
        }
        state.log.undo_since(*mark);
        Ok(())
    }

    /// Commits a transaction that began on `from`.
    pub(super) fn advance(&self, from: &Volume, to: Volume, block: Option<Block>) -> Result<()> {
        let mut state = self.state.lock().unpoisoned();
        let volume = state.volume.as_mut().ok_or_else(closed)?;
        if volume.id() != from.id() {
            return Err(Error::busy(
                "the workspace moved while this transaction was open, so it was rolled back",
            ));
        }
        *volume = to;
        block.into_iter().for_each(|block| state.log.add(block));
        Ok(())
    }

    /// Each of these statements will get the ids, time and random numbers that it had.
    pub fn expect_again(&self, writes: Vec<Run>) {
        self.state.lock().unpoisoned().earlier_writes = writes;
    }

    pub(super) fn take_earlier_inputs(&self, sql: &str) -> Option<Inputs> {
        let writes = &mut self.state.lock().unpoisoned().earlier_writes;
        let first = writes.iter().position(|run| run.statement.sql == sql)?;
        let mut inputs = *writes.remove(first).inputs?;
        inputs.is_repeated = true;
        Some(inputs)
    }

    pub fn close(&self) {
        self.state.lock().unpoisoned().volume = None;
    }

    pub fn lock(self: &Arc<Self>, wait: Duration) -> Result<PrivateVolumeLock> {
        let deadline = Deadline::after(wait.saturating_sub(interrupt::time_queued()));
        let mut state = self.state.lock().unpoisoned();
        while state.has_writer && !deadline.remaining().is_zero() {
            drop(self.freed.wait_timeout(state, deadline.remaining().min(INTERRUPT_POLL)));
            // Without the state, since a signal handler may run.
            interrupt::check().inspect_err(|_| self.freed.notify_one())?;
            state = self.state.lock().unpoisoned();
        }
        if std::mem::replace(&mut state.has_writer, true) {
            return Err(Error::busy(
                "another connection of this node has a transaction open; commit it first",
            ));
        }
        Ok(PrivateVolumeLock(self.clone()))
    }
}

impl Drop for PrivateVolumeLock {
    fn drop(&mut self) {
        self.0.state.lock().unpoisoned().has_writer = false;
        self.0.freed.notify_one();
    }
}
