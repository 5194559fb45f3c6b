//! One attempt of one task, on a private fork of its thread's data.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard};

use anabranch_store::{Origin, Result, Unpoisoned};

use super::{Ref, Workspace};
use crate::agent::{CallSite, PublishCall};
use crate::api::deferring::defer;
use crate::api::{MergeCheck, PrivateFork, Publication, Snapshot};
use crate::effects::{EffectStep, Staging};
use crate::merge::{Conflict, Joining, MergeOptions, MergeResult};
use crate::publishing::Match;

/// Its SQL and savepoints are those of its fork. Dropping it drops what no stored ref names.
pub struct Attempt {
    pub(super) workspace: Workspace,
    pub(super) origin: Origin,
    fork: PrivateFork,
    /// The data before any attempt.
    pub(super) start: Snapshot,
    start_version: u64,
    state: Mutex<State>,
}

pub(super) struct State {
    pub data: Ref,
    /// The data that the run began with or last published, while it has written nothing since.
    pub clean: Option<Snapshot>,
    /// The last commit that it has gone on from after publishing.
    after_publishing: Option<Snapshot>,
    calls: u32,
    /// Whether an earlier attempt has published.
    is_rerun: bool,
    /// What it has had from subgraphs.
    pub from_subgraphs: Vec<Snapshot>,
    /// Whether a subgraph without checkpoints has written, as it does in every attempt.
    pub has_unsaved_work: bool,
}

pub struct Published {
    pub result: MergeResult,
    /// Whether an earlier attempt had made this publication with other writes, which are the ones kept.
    pub has_kept_earlier: bool,
}

impl Workspace {
    pub fn begin(&self, data: &Ref, origin: Origin) -> Result<Attempt> {
        let start = self.head(data, &origin)?;
        let fork = self.branch_of(data)?.private_fork(start.clone(), origin.clone())?;
        let state = Mutex::new(State {
            data: data.clone(),
            clean: (!data.name.is_dirty).then(|| start.clone()),
            after_publishing: None,
            calls: 0,
            is_rerun: false,
            from_subgraphs: Vec::new(),
            has_unsaved_work: false,
        });
        Ok(Attempt {
            workspace: self.clone(),
            origin,
            start_version: fork.version()?,
            fork,
            start,
            state,
        })
    }
}

impl Attempt {
    pub fn fork(&self) -> &PrivateFork {
        &self.fork
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unpoisoned()
    }

    pub fn has_written(&self) -> Result<bool> {
        Ok(self.fork.version()? != self.start_version)
    }

    /// See [`crate::Branch::defer`].
    pub fn defer(&self, queue: &str, payload: impl Display) -> Result<()> {
        defer(|sql, params| self.fork.execute(sql, params), &self.origin, queue, payload)
    }

    /// For the options of the effect with this key. That counts as published once this attempt is.
    pub fn effect_step(&self, key: &str) -> Result<EffectStep> {
        self.fork.note_effect(key)?;
        Ok(EffectStep { origin: self.origin.clone(), staging: Staging::Workspace })
    }

    /// Call it before any SQL if the task may have run before. `path` is that of its calls of `publish`.
    pub fn expect_repeats(&self, path: Vec<(String, String)>) -> Result<()> {
        self.state().is_rerun = self.fork.expect_repeats(path)?;
        Ok(())
    }

    /// Commits what it has written and read so far, and gives the ref to store.
    pub fn commit(&self) -> Result<Ref> {
        let (head, state) = (self.fork.commit()?, self.state());
        let is_clean =
            state.clean.as_ref().is_some_and(|it| it.commit().has_data_of(head.commit()));
        let mut data = state.data.moved(head, !is_clean);
        // Its start is the base of a merge with the tasks beside it.
        data.held.push(self.start.clone());
        Ok(data)
    }

    /// Goes on from a ref with one head, and drops what has not been committed.
    pub(super) fn move_to(&self, data: Ref) -> Result<()> {
        let head = data.held[0].clone();
        self.fork.move_to(head.clone())?;
        let mut state = self.state();
        (state.clean, state.data) = ((!data.name.is_dirty).then_some(head), data);
        Ok(())
    }

    /// Takes in what the branch has gained. With nothing unpublished, its reads are no longer watched.
    pub fn refresh(&self, options: &MergeOptions) -> Result<()> {
        self.move_to(self.workspace.refreshed(
            &self.commit()?,
            &self.origin,
            options,
            (Joining::Refresh, false),
        )?)
    }

    /// See [`Workspace::caught_up`].
    pub fn catch_up(&self) -> Result<()> {
        self.move_to(self.workspace.caught_up(&self.commit()?, &self.origin)?)
    }

    /// See [`Workspace::restarted`].
    pub fn restart(&self) -> Result<Vec<Conflict>> {
        let (data, stale) = self.workspace.restarted(&self.commit()?, &self.origin)?;
        self.move_to(data).map(|()| stale)
    }

    /// Merges its data into the branch, once however often the task runs, and goes on from the result.
    /// `is_replay` says that its step has been completed before, so that this is no recovery.
    pub fn publish(
        &self,
        (path, site): (Vec<(String, String)>, Option<CallSite>),
        (is_replay, replace): (bool, bool),
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<Published> {
        let (mut data, options) = (self.commit()?, self.workspace.options(options, None)?);
        let (number, is_rerun) = {
            let state = self.state();
            (state.calls, state.is_rerun)
        };
        let mut call = PublishCall { path, number, site };
        let found = (is_rerun && !options.dry_run)
            .then(|| self.fork.match_call(call.clone()))
            .transpose()?;
        if let Some(Match::New(number)) = found {
            (call.number, data) = (number, self.commit()?);
        }
        self.state().calls = call.number + u32::from(!options.dry_run);
        let published = match found {
            Some(Match::Repeats(commit, has_kept_earlier)) => Published {
                result: MergeResult { commit: Some(commit), ..MergeResult::default() },
                has_kept_earlier,
            },
            _ => {
                let (thread, head) =
                    (self.origin.thread.clone().unwrap_or_default(), data.held[0].clone());
                let (branch, offer) = (
                    self.fork.branch(),
                    Publication { thread, data: head, call: Some(call), is_replay, replace },
                );
                let result = branch.publish(vec![offer], self.origin.clone(), &options, check)?;
                // Another worker may have run the task at the same time.
                let lacks_it =
                    |commit| branch.has_writes_of(commit, &data.name.heads).map(|has| !has);
                Published { has_kept_earlier: result.commit.map_or(Ok(false), lacks_it)?, result }
            }
        };
        if !options.dry_run {
            self.go_on_after(&data, &published.result)?;
        }
        Ok(published)
    }

    fn go_on_after(&self, data: &Ref, result: &MergeResult) -> Result<()> {
        let Some(commit) = result.commit else {
            return self.move_to(self.workspace.caught_up(data, &self.origin)?.cleaned());
        };
        let (branch, last) = (self.fork.branch(), self.state().after_publishing.clone());
        // A rerun may have got further than what it published before, as after a reset.
        let own = last.unwrap_or_else(|| self.start.clone());
        let is_ahead = self.state().is_rerun && branch.has_writes_of(own.commit().id, &[commit])?;
        let base = if is_ahead { own } else { self.workspace.at(branch, commit.into())? };
        let head = branch.with_reads_of(&data.held[0], &base, Some(commit), self.origin.clone())?;
        self.state().after_publishing = Some(base.clone());
        self.move_to(Ref { bases: vec![base], ..data.moved(head, false) })
    }
}
