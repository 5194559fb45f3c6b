//! A handle on a branch.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{BranchView, CommitId, Draft, NewBranch, Point, Result, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::checkpoints::Checkpoints;
use super::connection::Connection;
use super::database::Database;
use super::remote::Located::{Here, There};
use super::remote::{self, BranchName, Place};
use super::snapshot::Snapshot;
use super::statements::Statements;
use super::thread::Thread;
use crate::branching::Branches;
use crate::context::Context;
use crate::points::{Points, SnapshotWithRights};
use crate::rights::{Rights, RightsSource};
use crate::sql::script::Watcher;
use crate::sql::{Confinement, ImportedTable, Mode, Params, Recorder, Rows, Target};

/// A handle on whichever branch has this name. On a fork, what it and its clones read is checked when
/// the fork is merged, if they have also written to it.
#[derive(Clone)]
pub struct Branch {
    pub(super) db: Database,
    name: Arc<str>,
    pub(super) watcher: Watcher,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BranchInfo {
    pub name: String,
    /// The branch that it was forked from, while that exists.
    pub parent: Option<String>,
    pub head: CommitId,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl BranchInfo {
    pub(super) fn of(view: &BranchView) -> Result<Self> {
        Ok(Self {
            name: view.name.clone(),
            parent: view.parent()?.map(|parent| parent.name),
            head: view.record.head,
            created_at: view.record.created_at,
            expires_at: view.record.expires_at,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ForkOptions {
    /// Default: a new name that starts with `fork-`.
    pub name: Option<String>,
    /// Where the data starts. Default: the head. Checkpoints always start as they are now.
    pub at: Option<Point>,
    /// After this long the fork is discarded.
    pub ttl: Option<Duration>,
}

impl Branch {
    pub(super) fn new(db: &Database, name: &str) -> Self {
        Self { db: db.clone(), name: name.into(), watcher: db.watcher(None) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn waits_for_a_network(&self) -> bool {
        self.db.is_remote()
    }

    pub(super) fn is_on_a_server(&self) -> bool {
        self.db.client().is_some()
    }

    pub(super) fn named(&self) -> String {
        self.name().to_owned()
    }

    pub(super) fn view(&self) -> Result<BranchView> {
        self.db.on_current_storage(|engine| engine.store.branch(&self.name))
    }

    /// Fails if the caller has no right at all on it.
    pub(super) fn open(&self) -> Result<(BranchView, Rights)> {
        self.db.on_current_storage(|engine| {
            let view = engine.store.branch(&self.name)?;
            let rights = self.db.caller_in(engine).on(&view)?;
            Ok((view, rights))
        })
    }

    pub(super) fn target(&self) -> Target {
        Target {
            branch: self.name.clone(),
            past: None,
            private_fork: None,
            rights_source: RightsSource::default(),
            recorder: Recorder::Caller(self.watcher.clone()),
        }
    }

    pub(super) fn statements(&self) -> Statements {
        let target = match self.is_on_a_server() {
            true => There(Place::Branch(BranchName::of(self))),
            false => Here(self.target()),
        };
        Statements { db: self.db.clone(), target, is_postgres: false }
    }

    /// Runs SQL in PostgreSQL's dialect. Where the database is open, the program must have called
    /// `anabranch_pgsql::install()`.
    pub fn in_postgres(&self) -> Statements {
        Statements { is_postgres: true, ..self.statements() }
    }

    pub(super) fn snapshot_of(&self, data: SnapshotWithRights) -> Snapshot {
        Snapshot {
            branch: self.clone(),
            past: Here(data),
            is_committed: true,
            recorder: Recorder::None,
        }
    }

    /// Runs one statement. If it writes, it is a commit.
    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute(sql, params.into())
    }

    /// [`Self::execute`], for a query that nothing depends on. A merge does not check it.
    pub fn execute_unwatched(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute_unwatched(sql, params.into())
    }

    /// [`Self::execute`] for SQL that a model wrote. It commits at once, so `max_changes` is unused.
    #[doc(hidden)]
    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        let limits = Confinement { max_changes: u64::MAX, ..limits };
        self.statements().execute_confined(sql, params.into(), limits)
    }

    /// Runs one statement for each row, in one commit.
    pub fn execute_many(
        &self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.statements().execute_many(sql, rows.into_iter())
    }

    /// Runs several statements in one commit, unless they begin transactions of their own.
    pub fn execute_script(&self, script: &str) -> Result<()> {
        self.statements().execute_script(script)
    }

    /// A connection that keeps its settings and temporary tables, and obeys `BEGIN` and `COMMIT`.
    pub fn connect(&self) -> Result<Connection> {
        if !self.is_on_a_server() {
            self.open()?;
        }
        self.statements().connect()
    }

    /// Copies the tables, indexes, views and triggers of a SQLite file, in one commit.
    pub fn import_sqlite(&self, path: impl AsRef<Path>) -> Result<Vec<ImportedTable>> {
        let path = path.as_ref();
        let message = format!("import {}", path.file_name().unwrap_or_default().display());
        match self.db.client() {
            Some(client) => remote::upload_sqlite(client, self.named(), path, message),
            None => self.import_with_message(path, &message),
        }
    }

    pub(super) fn import_with_message(
        &self,
        path: &Path,
        message: &str,
    ) -> Result<Vec<ImportedTable>> {
        self.db.session(self.target(), Mode::Autocommit, Some(message))?.import_sqlite(path)
    }

    pub fn fork(&self, name: &str) -> Result<Self> {
        self.fork_with(ForkOptions { name: Some(name.to_owned()), ..ForkOptions::default() })
    }

    /// The data at a point. What is read there is watched if it is a fork's head.
    pub(super) fn snapshot_at(&self, context: &Context, point: &Point) -> Result<Snapshot> {
        let view = self.view()?;
        let mut snapshot = self.snapshot_of(Points(context).resolve(&view, point)?);
        if view.record.fork_commit().is_some() && snapshot.commit().id == view.record.head {
            snapshot.recorder = Recorder::CallerOn(self.watcher.clone(), view.record.id);
        }
        Ok(snapshot)
    }

    pub(super) fn fork_view(
        &self,
        context: &Context,
        view: &BranchView,
        (start, rights_source): SnapshotWithRights,
        ForkOptions { name, ttl, .. }: ForkOptions,
        id: u64,
        agent: Option<Draft>,
    ) -> Result<Self> {
        let new = NewBranch { name: name.as_deref(), id, start: &start, ttl, agent };
        Ok(Self::new(&self.db, &Branches(context).fork(view, new, &rights_source)?))
    }

    /// An OpenLineage event for each commit after `since`, oldest first.
    pub fn lineage_events(&self, since: Option<CommitId>, namespace: &str) -> Result<Vec<Json>> {
        Ok(self.list_lineage_events(since, namespace)?.0)
    }

    /// A thread of checkpoints, for an agent without a framework.
    pub fn thread(&self, id: &str) -> Result<Thread> {
        Thread::new(self, id)
    }

    pub fn checkpoints(&self) -> Checkpoints {
        Checkpoints { branch: self.clone() }
    }
}
