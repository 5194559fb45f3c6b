//! A step of a thread without a framework: SQL and a checkpoint that commit together.

use std::fmt::Display;

use anabranch_store::{Origin, Result, Update};

use super::deferring::defer;
use super::operations::BranchPermit;
use super::remote::mixed_local_and_remote;
use super::thread::{Position, State, StoredState, Thread, ThreadCheckpoint, append};
use super::transaction::Transaction;
use crate::agent::{Checkpoint, Writer, new_checkpoint_id};
use crate::effects::{EffectStep, Staging};
use crate::rights::{CHECKPOINTS, Rights};
use crate::sql::{Params, Rows};

/// A transaction that ends in a checkpoint. Dropping it undoes both.
pub struct Step {
    pub(super) thread: Thread,
    pub(super) transaction: Transaction,
    /// Of its checkpoint.
    pub(super) id: String,
    /// Where the thread must still be when it commits. A server keeps its own.
    pub(super) position: Option<Position>,
    pub(super) start: Option<Checkpoint>,
}

impl Step {
    pub(super) fn begin(thread: &Thread, rights: &Rights, message: Option<&str>) -> Result<Self> {
        let mut transaction = match rights.may_lock(thread.branch.name()) {
            true => thread.branch.transaction(message)?,
            false => Transaction::begin_reading(&thread.branch)?,
        };
        let rewound = thread.position().filter(|at| at.loaded != at.newest);
        let at = rewound.as_ref().and_then(|position| position.loaded.as_deref());
        let start = thread
            .branch
            .checkpoints()
            .reader()?
            .read_thread(thread.id(), |tables, rights| thread.find(tables, rights, at))?;
        let loaded = start.as_ref().map(|start| start.key.id.clone());
        let newest = rewound.map_or_else(|| loaded.clone(), |position| position.newest);
        let id = new_checkpoint_id(thread.branch.db.engine()?.store.now(), newest.as_deref());
        let origin = &mut transaction.0.session()?.info.origin;
        (origin.thread, origin.checkpoint) = (Some(thread.id().to_owned()), Some(id.clone()));
        let position = Some(Position { loaded, newest });
        Ok(Self { thread: thread.clone(), transaction, id, position, start })
    }

    /// The state that the step starts from; empty in a new thread.
    pub fn state(&self) -> State {
        self.start.clone().map(|start| ThreadCheckpoint::from(start).state).unwrap_or_default()
    }

    pub fn stored_state(&self) -> Option<&Checkpoint> {
        self.start.as_ref()
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.transaction.execute(sql, params)
    }

    fn origin(&self) -> Origin {
        let (thread, checkpoint) = (Some(self.thread.id().to_owned()), Some(self.id.clone()));
        Origin { thread, checkpoint, node: None }
    }

    /// See [`super::Branch::defer`].
    pub fn defer(&mut self, queue: &str, payload: impl Display) -> Result<()> {
        let origin = self.origin();
        defer(|sql, params| self.execute(sql, params), &origin, queue, payload)
    }

    /// For the options of an effect that this step makes.
    pub fn effect_step(&self) -> EffectStep {
        EffectStep { origin: self.origin(), staging: Staging::Transaction }
    }

    pub fn transaction(&mut self) -> &mut Transaction {
        &mut self.transaction
    }

    /// Commits the SQL with a checkpoint of `state`, and returns the checkpoint's id.
    pub fn commit(self, state: &State, metadata: &State) -> Result<String> {
        self.commit_stored(StoredState::from_json(state, metadata)?)
    }

    pub fn commit_stored(self, state: StoredState) -> Result<String> {
        let thread = self.thread.clone();
        thread.commit_step(self, state).inspect(|id| thread.move_to(Position::after_saving(id)))
    }

    pub(super) fn commit_here(self, permit: &BranchPermit, state: StoredState) -> Result<String> {
        let Self { thread, mut transaction, id, position, .. } = self;
        let state = thread.admit(permit, state)?;
        let (position, agents) =
            (position.ok_or_else(mixed_local_and_remote)?, &permit.context.agents);
        if !transaction.0.session()?.has_lock() {
            transaction.commit()?;
            let name = thread.id().to_owned();
            let events = vec![permit.write_event(CHECKPOINTS, &name)];
            return thread.branch.checkpoints().write(events, move |tables| {
                append(tables, &name, Some(&position), Some(&id), &state, tables.data_head)
            });
        }
        transaction.0.session()?.commit_with(|mut update: Update| {
            let _lock = agents.lock(thread.branch.name())?;
            let view = thread.branch.view()?;
            let (_, draft) = agents.edit(view.agent()?, Writer::of(&view), |tables| {
                append(tables, thread.id(), Some(&position), Some(&id), &state, update.head())
            })?;
            draft.map(|draft| update.set_agent(draft)).transpose()?;
            update.record(permit.write_event(CHECKPOINTS, thread.id()));
            update.publish()
        })?;
        Ok(id)
    }
}
