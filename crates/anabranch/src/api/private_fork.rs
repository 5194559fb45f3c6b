//! A fork without a name, on which one task of a graph works.

use std::sync::{Arc, Mutex};

use anabranch_store::{CommitInfo, Origin, Result, Unpoisoned, VersionId, Volume};

use super::branch::Branch;
use super::connection::Connection;
use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Call, ClosePrivateFork, Place};
use super::snapshot::Snapshot;
use super::statements::Statements;
use crate::agent::PublishCall;
use crate::effects;
use crate::points::SnapshotWithRights;
use crate::protocol::Handle;
use crate::publishing::{Match, Rerun};
use crate::rights::{Privilege, RightsSource};
use crate::sql::{Access, Confinement, LogMark, Params, PrivateVolume, Recorder, Rows, Target};

/// It leaves nothing behind, unless a checkpoint names one of its commits.
pub struct PrivateFork {
    pub(super) branch: Branch,
    pub(super) state: Located<State, Handle>,
}

pub(super) struct State {
    volume: Arc<PrivateVolume>,
    /// The last commit, which the volume has moved on from if it has been written since.
    head: Mutex<anabranch_store::Snapshot>,
    info: CommitInfo,
    rights_source: RightsSource,
    start: Savepoint,
    rerun: Mutex<Rerun>,
    /// The marks of the effects that its work relies on.
    effects: Mutex<Vec<u64>>,
}

pub(super) struct Moment {
    head: anabranch_store::Snapshot,
    volume: Volume,
    log: LogMark,
    effects: usize,
}

/// A state of a [`PrivateFork`] to go back to.
pub struct Savepoint(pub(super) Located<Moment, Handle>);

impl State {
    pub fn present(&self, branch: &Branch) -> Result<Snapshot> {
        let commit = self.head.lock().unpoisoned().commit.clone();
        let data = anabranch_store::Snapshot { commit, volume: self.volume.volume()? };
        let recorder = Recorder::Private(self.volume.clone());
        Ok(Snapshot {
            is_committed: false,
            recorder,
            ..branch.snapshot_of((data, self.rights_source.clone()))
        })
    }

    pub fn savepoint(&self) -> Result<Savepoint> {
        let (head, volume) = (self.head.lock().unpoisoned().clone(), self.volume.volume()?);
        let (log, effects) = (self.volume.mark(), self.effects.lock().unpoisoned().len());
        Ok(Savepoint(Here(Moment { head, volume, log, effects })))
    }

    pub fn roll_back(&self, Savepoint(to): &Savepoint) -> Result<()> {
        let Moment { head, volume, log, effects } = to.here()?;
        self.volume.roll_back(volume.clone(), log)?;
        *self.head.lock().unpoisoned() = head.clone();
        self.effects.lock().unpoisoned().truncate(*effects);
        Ok(())
    }

    pub fn note_effect(&self, key: &str) -> Result<()> {
        let (mark, mut effects) = (effects::mark(key), self.effects.lock().unpoisoned());
        if !effects.contains(&mark) {
            effects.push(mark);
        }
        Ok(())
    }

    pub fn start_over(&self) -> Result<()> {
        self.roll_back(&self.start)
    }

    pub fn move_to(&self, branch: &Branch, head: &Snapshot) -> Result<()> {
        let (head, _) = branch.admit(head, &self.info.origin, Privilege::Write)?;
        self.volume.move_to(head.volume.clone())?;
        *self.head.lock().unpoisoned() = head;
        Ok(())
    }

    pub fn version(&self) -> Result<u64> {
        Ok(self.volume.volume()?.id().map_or(0, VersionId::bits))
    }

    pub fn has_idle_write(&self) -> bool {
        self.volume.has_idle_write()
    }

    pub fn commit(&self, db: &Database) -> Result<SnapshotWithRights> {
        let (caller, mut head) = (db.caller()?, self.head.lock().unpoisoned());
        let store = &caller.policies.store;
        let effects = self.effects.lock().unpoisoned().clone();
        let has_new_effects = !effects.is_empty() && effects != head.commit.info.effects;
        self.volume.commit(store, &mut |volume, footprint, script| {
            let has_written = volume.id() != head.volume.refreshed()?.id();
            if has_written || !script.blocks.is_empty() || has_new_effects {
                let info =
                    CommitInfo { effects: effects.clone(), ..footprint.added_to(&self.info) };
                let script = script.encode();
                *head = store.commit_unnamed(vec![head.commit.id], volume, info, Some(&script))?;
                caller.note_work_on(head.commit.id);
            }
            Ok(())
        })?;
        Ok((head.clone(), self.rights_source.clone()))
    }

    pub fn expect_repeats(&self, branch: &Branch, path: &[(String, String)]) -> Result<bool> {
        let (context, thread) =
            (branch.db.context()?, self.info.origin.thread.as_deref().unwrap_or_default());
        let rerun = Rerun::of(&context, &branch.view()?, thread, path)?;
        let head = self.head.lock().unpoisoned().commit.id;
        self.volume.expect_again(rerun.writes_beyond(&context, head)?);
        let has_published = !rerun.is_empty();
        *self.rerun.lock().unpoisoned() = rerun;
        Ok(has_published)
    }

    pub fn match_call(&self, branch: &Branch, call: &PublishCall) -> Result<Match> {
        let (context, (view, rights)) = (branch.db.context()?, branch.open()?);
        let mut head = self.head.lock().unpoisoned();
        let found = self.rerun.lock().unpoisoned().settle(
            (&context, &view, &rights),
            call,
            &mut head,
            &self.info,
        )?;
        context.caller.note_work_on(head.commit.id);
        self.volume.move_to(head.volume.clone()).map(|()| found)
    }
}

impl PrivateFork {
    pub(super) fn open(branch: &Branch, start: &Snapshot, origin: Origin) -> Result<Self> {
        let (head, rights_source) = branch.admit(start, &origin, Privilege::Write)?;
        let (volume, info) =
            (PrivateVolume::new(head.volume.clone()), branch.step_info(origin, None));
        let start = Moment {
            head: head.clone(),
            volume: head.volume.clone(),
            log: volume.mark(),
            effects: 0,
        };
        let state = State {
            volume,
            head: Mutex::new(head),
            info,
            rights_source,
            start: Savepoint(Here(start)),
            rerun: Mutex::default(),
            effects: Mutex::default(),
        };
        Ok(Self { branch: branch.clone(), state: Here(state) })
    }

    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    pub(super) fn statements(&self) -> Statements {
        let target = match &self.state {
            Here(state) => Here(Target {
                private_fork: Some(state.volume.clone()),
                rights_source: state.rights_source.clone(),
                recorder: Recorder::Private(state.volume.clone()),
                ..self.branch.target()
            }),
            There(fork) => There(Place::PrivateFork(fork.clone())),
        };
        Statements { db: self.branch.db.clone(), target, is_postgres: false }
    }

    /// See [`Branch::in_postgres`].
    pub fn in_postgres(&self) -> Statements {
        Statements { is_postgres: true, ..self.statements() }
    }

    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute(sql, params.into())
    }

    /// [`Self::execute`], for a query that nothing depends on. A merge does not check it.
    pub fn execute_unwatched(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute_unwatched(sql, params.into())
    }

    pub fn execute_many(
        &self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.statements().execute_many(sql, rows.into_iter())
    }

    pub fn execute_script(&self, script: &str) -> Result<()> {
        self.statements().execute_script(script)
    }

    pub fn connect(&self) -> Result<Connection> {
        self.statements().connect()
    }

    /// Runs one statement within limits. If it fails, it has changed nothing.
    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        let must_undo = limits.access != Access::Read && !self.branch.is_on_a_server();
        let before = must_undo.then(|| self.savepoint()).transpose()?;
        let result = self.statements().execute_confined(sql, params.into(), limits);
        if let (Err(_), Some(before)) = (&result, before) {
            self.roll_back(&before)?;
        }
        result
    }

    /// After this its SQL fails, so that nothing is written where nobody will look.
    pub fn close(&self) {
        match &self.state {
            Here(state) => state.volume.close(),
            There(fork) => {
                fork.set_needs_heartbeat(false);
                // A fork that cannot be reached is lost, which is as good as closed.
                let close = ClosePrivateFork { fork: fork.clone() };
                let _ = self.branch.db.client().map(|client| close.send_now(client));
            }
        }
    }
}
