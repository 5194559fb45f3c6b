//! Read-only snapshots of a branch's past.

use std::sync::Arc;

use anabranch_store::{Commit, Result};

use super::branch::Branch;
use super::connection::Connection;
use super::remote::Located::{self, Here, There};
use super::remote::{Place, RemoteSnapshot};
use super::statements::Statements;
use crate::points::SnapshotWithRights;
use crate::sql::{Confinement, Params, Recorder, Rows, Target};

/// The data of one commit, read-only. It is safe from collection for as long as this lives.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) branch: Branch,
    pub(super) past: Located<SnapshotWithRights, RemoteSnapshot>,
    /// False if it has data that no commit has, such as a merge that is being checked.
    pub(super) is_committed: bool,
    pub(super) recorder: Recorder,
}

impl Snapshot {
    pub fn commit(&self) -> &Arc<Commit> {
        match &self.past {
            Here((past, _)) => &past.commit,
            There(past) => &past.commit,
        }
    }

    pub(super) fn current(&self) -> Result<SnapshotWithRights> {
        let (past, rights_source) = self.past.here()?;
        Ok((past.refreshed(&self.branch.db.engine()?.store)?, rights_source.clone()))
    }

    pub(super) fn statements(&self) -> Statements {
        let target = match &self.past {
            Here((past, rights_source)) => Here(Target {
                past: Some(past.clone()),
                rights_source: rights_source.clone(),
                recorder: self.recorder.clone(),
                ..self.branch.target()
            }),
            There(past) => There(Place::Snapshot(past.name(self))),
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

    pub fn connect(&self) -> Result<Connection> {
        self.statements().connect()
    }

    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        self.statements().execute_confined(sql, params.into(), limits)
    }
}
