//! The end of a merge that PostgreSQL has been asked to commit: its one commit here, or nothing.

use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{
    BranchView, CommitId, Error, Head, Prepared, Result, SourcePosition, Update, Volume, decode,
};
use serde::{Deserialize, Serialize};

use crate::agent::{Published, Tables, Writer};
use crate::context::Context;
use crate::diff::Diff;
use crate::merge::conflict::{ConflictHandler, ConflictPolicy};
use crate::merge::options::OnConflict;
use crate::merge::threads::merge_threads;
use crate::merge::three_way::three_way;
use crate::rights::SyncJob;

/// Opening a stream takes a while, however short the caller's timeout is.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);

/// What a prepared merge stores besides its commit.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub job: u64,
    pub transaction: String,
    /// Tells whether the job has started over since, and so may have skipped the transaction.
    pub snapshot: Option<u64>,
    /// The tables that it changes, and that are not followed.
    pub local_writes: Vec<String>,
    pub published: Vec<(String, Published)>,
}

pub(super) fn snapshot_of(view: &BranchView, job: u64) -> Option<u64> {
    view.record.source_position(job).map(|it| it.snapshot)
}

/// Works on the prepared merge of one branch.
pub(crate) struct Landing<'a> {
    pub context: &'a Context,
    pub branch: &'a str,
}

impl Landing<'_> {
    /// Makes the commit of the merge `id`, unless that is not the prepared one. `add_rows` is given the
    /// head's data, and adds what PostgreSQL's transaction has changed.
    pub fn land(
        &self,
        id: u64,
        position: Option<&SourcePosition>,
        add_rows: impl FnOnce(&Volume) -> Result<Volume>,
    ) -> Result<bool> {
        let Context { store, readers, agents, lock_timeout, .. } = self.context;
        let _main_lock = store.lock_head(self.branch, Head::Main, *lock_timeout)?;
        let view = store.branch(self.branch)?;
        let Some(prepared) = view.record.prepared.clone().filter(|it| it.terms.id == id) else {
            return Ok(false);
        };
        let (note, head): (Note, _) = (decode(&prepared.terms.note)?, view.main()?.volume);
        let mut main = add_rows(&head)?;
        if !note.local_writes.is_empty() {
            let [before, merged] = [prepared.before, prepared.commit].map(|it| store.snapshot(it));
            // Those tables have been reserved, so nothing is left to decide.
            let mut handler = ConflictHandler::new(ConflictPolicy::User(&OnConflict::Source), "");
            let volumes = [&before?.volume, &merged?.volume, &main];
            main = three_way(readers, volumes, Some(&note.local_writes), &mut handler)?;
        }
        let counts = Diff::new(readers, head, main.clone()).counts()?;

        let threads = view.prepared_agents()?;
        let has_threads = threads.is_some() || !note.published.is_empty();
        let _agent_lock = has_threads.then(|| agents.lock(self.branch)).transpose()?;
        let view = if has_threads { store.branch(self.branch)? } else { view };
        let mut update = Update::new(&view);
        update.complete(&prepared, &main, counts.into_iter().map(|it| it.table).collect())?;
        position.into_iter().for_each(|it| update.set_source_position(it.clone()));
        if has_threads {
            self.add_threads(&view, threads, note.published, &mut update)?;
        }
        update.publish().map(|()| true)
    }

    fn add_threads(
        &self,
        view: &BranchView,
        threads: Option<[Volume; 2]>,
        published: Vec<(String, Published)>,
        update: &mut Update,
    ) -> Result<()> {
        let (now, before, commit) = (view.agent()?, view.record.head, update.head());
        let agent = match threads {
            None => now,
            Some([old, merged]) if old.id() == now.id() => merged,
            Some([_, merged]) => {
                // A thread that has gone on here since is kept. The fork still has its own.
                let mut handler =
                    ConflictHandler::new(ConflictPolicy::User(&OnConflict::Source), "");
                merge_threads(self.context, &now, &merged, before, &mut handler, None)?.0
            }
        };
        update.set_agent_volume(&agent);
        let record = |tables: &Tables<'_>| {
            published.iter().try_for_each(|(thread, it)| {
                tables.add_publication(thread, &Published { commit, before, ..it.clone() })
            })
        };
        let ((), draft) = self.context.agents.edit(agent, Writer::of(view), record)?;
        draft.map_or(Ok(()), |draft| update.set_agent(draft))
    }

    /// For the merges ahead in the queue, and for the job to catch up.
    pub(super) fn wait(&self) -> Duration {
        self.context.lock_timeout.max(SHORTEST_WAIT)
    }

    fn turn_lock(&self) -> String {
        format!("write-back/{}", self.branch)
    }

    /// Its holder alone may prepare a merge, so one that it finds was left by somebody who has gone.
    pub(super) fn take_turn(&self) -> Result<Lock> {
        self.context.store.lock(&self.turn_lock(), self.wait())?.ok_or_else(|| {
            Error::busy(format!(
                "another merge into branch {:?} is still being written back; retry",
                self.branch
            ))
        })
    }

    /// Waits for the branch's prepared merge, if it has one, to be whole or absent.
    pub fn settle(&self) -> Result<()> {
        if self.context.store.branch(self.branch)?.record.prepared.is_none() {
            return Ok(());
        }
        let _turn = self.take_turn()?;
        self.settle_in_turn()
    }

    /// Whether it has a prepared merge that nobody is working on.
    pub fn is_left(&self) -> Result<bool> {
        let is_prepared =
            || self.context.store.branch(self.branch).map(|it| it.record.prepared.is_some());
        Ok(is_prepared()? && !self.context.store.is_locked(&self.turn_lock())? && is_prepared()?)
    }

    pub(super) fn settle_in_turn(&self) -> Result<()> {
        let view = self.context.store.branch(self.branch)?;
        let Some(prepared) = &view.record.prepared else { return Ok(()) };
        let note: Note = decode(&prepared.terms.note)?;
        let policy = self.context.caller.policies.policy()?;
        let Some(job) = policy.syncs.values().find(|it| it.id == note.job) else {
            return view.abandon(prepared.terms.id);
        };
        let settled = self.find_out(job, prepared, &note);
        settled.map_err(|it| it.context("finding out whether PostgreSQL has an earlier merge"))
    }

    fn find_out(&self, job: &SyncJob, prepared: &Prepared, note: &Note) -> Result<()> {
        let mut upstream = self.context.upstreams.open(job)?;
        upstream.wait_for_earlier()?;
        upstream.catch_up(self.wait())?;
        let (view, id) = (self.context.store.branch(self.branch)?, prepared.terms.id);
        if view.record.prepared.is_none() {
            return Ok(());
        }
        if snapshot_of(&view, job.id) != note.snapshot
            && upstream.has_committed(&note.transaction)?
        {
            return self.land(id, None, |rows| Ok(rows.clone())).map(drop);
        }
        view.abandon(id)
    }

    /// The commit that the merge `id` has become, if it is the last to have landed.
    pub(super) fn commit_of(&self, id: u64) -> Result<Option<CommitId>> {
        let completed = self.context.store.branch(self.branch)?.record.completed;
        Ok(completed.filter(|it| it.0 == id).map(|it| it.1))
    }
}
