//! A fork without a name, on which one task of a graph works.

use std::sync::{Arc, Mutex};

use anabranch_store::{CommitInfo, Origin, Result, Unpoisoned, VersionId, Volume};

use super::branch::{Branch, Snapshot};
use super::connection::Connection;
use super::remote::Located::{self, Here, There};
use super::remote::calls::{self, Place};
use super::remote::{Handle, forward};
use super::statements::Statements;
use crate::rights::{Privilege, RightsSource};
use crate::sql::{Access, Confinement, Params, PrivateVolume, Rows, Target};

/// It leaves nothing behind, unless a checkpoint names one of its commits.
pub struct PrivateFork {
    branch: Branch,
    state: Located<State, Handle>,
}

struct State {
    line: Arc<PrivateVolume>,
    /// The last commit, which the line has moved on from if it has been written since.
    head: Mutex<anabranch_store::Snapshot>,
    info: CommitInfo,
    rights_source: RightsSource,
}

/// A state of a [`PrivateFork`] to go back to.
pub struct Savepoint(Located<(anabranch_store::Snapshot, Volume), Handle>);

impl Branch {
    pub fn private_fork(&self, start: Snapshot, origin: Origin) -> Result<PrivateFork> {
        if let Some(client) = self.db.client() {
            let (fork, branch, start) = (client.new_firm_handle(), self.named(), start.name()?);
            client.call(calls::OpenFork { fork: fork.clone(), branch, start, origin })?;
            return Ok(PrivateFork { branch: self.clone(), state: There(fork) });
        }
        let (head, rights_source) = self.admit(&start, &origin, Privilege::Write)?;
        let (line, info) = (PrivateVolume::new(head.volume.clone()), self.step_info(origin, None));
        Ok(PrivateFork {
            branch: self.clone(),
            state: Here(State { line, head: Mutex::new(head), info, rights_source }),
        })
    }
}

impl PrivateFork {
    fn handle(&self) -> Result<Handle> {
        self.state.there().cloned()
    }

    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    pub(super) fn statements(&self) -> Statements {
        let target = match &self.state {
            Here(state) => Here(Target {
                line: Some(state.line.clone()),
                rights_source: state.rights_source.clone(),
                ..self.branch.target()
            }),
            There(fork) => There(Place::PrivateFork(fork.clone())),
        };
        Statements { db: self.branch.db.clone(), target }
    }

    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute(sql, params.into())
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

    /// The data as it is now, read-only.
    pub fn snapshot(&self) -> Result<Snapshot> {
        match &self.state {
            Here(state) => {
                let commit = state.head.lock().unpoisoned().commit.clone();
                let data = anabranch_store::Snapshot { commit, volume: state.line.volume()? };
                Ok(self.branch.snapshot_of((data, state.rights_source.clone())))
            }
            There(fork) => self.branch.open_snapshot(false, |snapshot| calls::SnapshotFork {
                snapshot,
                fork: fork.clone(),
            }),
        }
    }

    pub fn savepoint(&self) -> Result<Savepoint> {
        if let Some(client) = self.branch.db.client() {
            let savepoint = client.new_handle();
            client.call(calls::MarkFork { savepoint: savepoint.clone(), fork: self.handle()? })?;
            return Ok(Savepoint(There(savepoint)));
        }
        let State { line, head, .. } = self.state.here()?;
        Ok(Savepoint(Here((head.lock().unpoisoned().clone(), line.volume()?))))
    }

    pub fn roll_back(&self, Savepoint(to): &Savepoint) -> Result<()> {
        forward!(
            self.branch.db,
            calls::RollBackFork { fork: self.handle()?, savepoint: to.there()?.clone() }
        );
        let (state, (head, volume)) = (self.state.here()?, to.here()?);
        state.line.set_volume(volume.clone())?;
        *state.head.lock().unpoisoned() = head.clone();
        Ok(())
    }

    /// Goes on from another commit, and drops what has not been committed.
    pub fn move_to(&self, head: Snapshot) -> Result<()> {
        forward!(self.branch.db, calls::MoveFork { fork: self.handle()?, head: head.name()? });
        let (head, _) =
            self.branch.admit(&head, &self.state.here()?.info.origin, Privilege::Write)?;
        self.roll_back(&Savepoint(Here((head.clone(), head.volume.clone()))))
    }

    /// Equal for two moments only if the data is the same.
    pub fn version(&self) -> Result<u64> {
        forward!(self.branch.db, calls::ForkVersion { fork: self.handle()? });
        Ok(self.state.here()?.line.volume()?.id().map_or(0, VersionId::bits))
    }

    /// Makes one commit of the changes so far, if there are any, and returns the head.
    pub fn commit(&self) -> Result<Snapshot> {
        let State { line, head, info, rights_source } = match &self.state {
            Here(state) => state,
            There(fork) => {
                return self.branch.open_snapshot(true, |snapshot| calls::CommitFork {
                    snapshot,
                    fork: fork.clone(),
                });
            }
        };
        let (volume, mut head) = (line.volume()?, head.lock().unpoisoned());
        if volume.id() != head.volume.refreshed()?.id() {
            let (caller, info) = (self.branch.db.caller()?, line.take_footprint().added_to(info));
            *head = caller.policies.store.commit_unnamed(vec![head.commit.id], &volume, info)?;
            caller.note_work_on(head.commit.id);
        }
        Ok(self.branch.snapshot_of((head.clone(), rights_source.clone())))
    }

    /// After this its SQL fails, so that nothing is written where nobody will look.
    pub fn close(&self) {
        match &self.state {
            Here(state) => state.line.close(),
            There(fork) => {
                fork.set_firm(false);
                // A fork that cannot be reached is lost, which is as good as closed.
                let _ = self
                    .branch
                    .db
                    .client()
                    .map(|it| it.call_now(calls::CloseFork { fork: fork.clone() }));
            }
        }
    }
}

impl Snapshot {
    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        self.statements().execute_confined(sql, params.into(), limits)
    }
}
