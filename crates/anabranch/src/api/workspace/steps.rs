//! The workspace for a thread without a framework: steps whose SQL stays with the thread.

use std::sync::Arc;

use anabranch_store::{Error, Origin, Result};

use super::{Attempt, Ref, Workspace};
use crate::agent::Checkpoint;
use crate::api::thread::Position;
use crate::api::{State, StoredState, Thread, ThreadCheckpoint};

/// Work on a private fork, which ends in a checkpoint. It holds no lock, and dropping it undoes both.
pub struct WorkspaceStep {
    attempt: Arc<Attempt>,
    thread: Thread,
    /// The thread as this step found it, whatever else is done through the caller's handle.
    found: Thread,
    start: Option<Checkpoint>,
}

impl Workspace {
    /// Begins at the thread's newest checkpoint, unless an earlier one was just loaded. `node` names
    /// the step in its commit.
    pub fn step(&self, thread: &Thread, node: Option<&str>) -> Result<WorkspaceStep> {
        let (found, start) = self.admit(thread)?.for_step()?;
        let last = start.as_ref().and_then(|it| it.data.clone()).map(Ref::from);
        let origin = Origin {
            thread: Some(thread.id().to_owned()),
            checkpoint: start.as_ref().map(|it| it.key.id.clone()),
            node: node.map(str::to_owned),
        };
        let attempt = self.begin(&self.for_next_step(last.as_ref(), thread.id())?, origin)?;
        Ok(WorkspaceStep { attempt: Arc::new(attempt), thread: thread.clone(), found, start })
    }

    fn admit<'a>(&self, thread: &'a Thread) -> Result<&'a Thread> {
        if !thread.branch.db.is_same_as(&self.branch().db) {
            return Err(Error::invalid("the thread is on another database than the workspace"));
        }
        self.add_saver(thread.branch.name());
        Ok(thread)
    }

    /// The data of a thread's checkpoint, or of its newest, with the origin to publish it under.
    pub fn data_of(&self, thread: &Thread, at: Option<&str>) -> Result<(Ref, Origin)> {
        let missing = || Error::not_found(format!("thread {:?} has no checkpoints", thread.id()));
        let Checkpoint { key, data, data_commit, .. } =
            self.admit(thread)?.read_state(at)?.0.ok_or_else(missing)?;
        let data = match (data, data_commit) {
            (Some(data), _) => data.into(),
            (None, Some(commit)) => {
                Ref::on_branch(self.at(self.branch(), commit.into())?, self.branch().name(), false)
            }
            (None, None) => self.fresh(None, None)?,
        };
        Ok((data, Origin { thread: Some(key.thread), checkpoint: Some(key.id), node: None }))
    }

    /// What a step begins on. A thread's reads and writes are one transaction, which a publication
    /// ends. Until the next has begun, the thread follows its branch.
    pub fn for_next_step(&self, last: Option<&Ref>, thread: &str) -> Result<Ref> {
        let Some(last) = last else { return self.fresh(None, None) };
        let origin = Origin { thread: Some(thread.to_owned()), ..Origin::default() };
        let has_ended = match last.name.is_dirty {
            true => self.is_published(last)?,
            false => !self.head(last, &origin)?.commit().branch.is_empty(),
        };
        match has_ended && self.follows_last_publication(last, &origin)? {
            true => self.fresh(None, Some(last)),
            false => Ok(last.clone()),
        }
    }

    /// What to store when a run ends. If it has only read, that is no longer watched.
    pub fn at_end_of_run(&self, data: &Ref, thread: &str) -> Result<Ref> {
        match data.name.is_dirty {
            true => Ok(data.clone()),
            false => self.continued(None, Some(data), thread),
        }
    }

    /// Adds a copy of the thread's newest checkpoint that has other data, and returns its id.
    pub fn move_thread(
        &self,
        thread: &Thread,
        change: impl FnOnce(&Ref, &Origin) -> Result<Ref>,
    ) -> Result<String> {
        let (data, origin) = self.data_of(thread, None)?;
        let position = origin.checkpoint.as_deref().map(Position::after_saving);
        let moved = change(&data, &origin)?;
        let id = thread.clone().at_position(position).copy_with_data(moved.name.clone())?;
        thread.move_to(Position::after_saving(&id));
        Ok(id)
    }

    /// Drops the thread's unpublished work. It goes on from the branch's current data.
    pub fn reset(&self, thread: &Thread) -> Result<String> {
        self.move_thread(thread, |data, _| self.fresh(None, Some(data)))
    }
}

impl WorkspaceStep {
    /// It runs the step's SQL, defers its effects and refreshes its data.
    pub fn attempt(&self) -> &Arc<Attempt> {
        &self.attempt
    }

    /// The state that the step starts from; empty in a new thread.
    pub fn state(&self) -> State {
        self.start.clone().map(|start| ThreadCheckpoint::from(start).state).unwrap_or_default()
    }

    pub fn stored_state(&self) -> Option<&Checkpoint> {
        self.start.as_ref()
    }

    /// Saves a checkpoint of `state` with the step's data, and returns its id. Fails as `Busy` if
    /// another writer has moved the thread meanwhile.
    pub fn commit(&self, mut state: StoredState) -> Result<String> {
        let mut data = self.attempt.commit()?;
        self.attempt.fork().close();
        if state.ends_run() {
            data = self.attempt.workspace.at_end_of_run(&data, self.thread.id())?;
        }
        state.data = Some(data.name.clone());
        let id = self.found.save_stored(state)?;
        self.thread.move_to(Position::after_saving(&id));
        Ok(id)
    }
}
