//! Branches, and read-only snapshots of their past.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{BranchView, Draft, Head, NewBranch, random_u64};

use super::checkpoints::Checkpoints;
use super::connection::{Connection, Transaction};
use super::database::Database;
use super::thread::Thread;
use crate::sql::{Mode, Session, Target};
use crate::{Commit, CommitId, ImportedTable, Params, Point, Result, Rows, Timestamp};

/// A handle on whichever branch has this name.
#[derive(Clone)]
pub struct Branch {
    pub(super) db: Database,
    name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, Default)]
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
        Self { db: db.clone(), name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn view(&self) -> Result<BranchView> {
        self.db.engine()?.store.branch(&self.name)
    }

    pub(super) fn target(&self) -> Target {
        Target { branch: self.name.clone(), past: None, line: None }
    }

    pub fn info(&self) -> Result<BranchInfo> {
        BranchInfo::of(&self.view()?)
    }

    pub fn head(&self) -> Result<CommitId> {
        Ok(self.view()?.record.head)
    }

    fn session(&self, mode: Mode, message: Option<&str>) -> Result<Session> {
        self.db.session(self.target(), mode, message)
    }

    /// Runs one statement. If it writes, it is a commit.
    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.session(Mode::Single, None)?.execute(sql, &params.into())
    }

    /// Runs one statement for each row, in one commit.
    pub fn execute_many(
        &self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.session(Mode::Autocommit, None)?.execute_many(sql, rows.into_iter())
    }

    /// Runs several statements in one commit, unless they begin transactions of their own.
    pub fn execute_script(&self, script: &str) -> Result<()> {
        self.session(Mode::Single, None)?.execute_script(script, |_| Ok(()))
    }

    /// Takes the branch's write lock until the transaction is committed or dropped.
    pub fn transaction(&self, message: Option<&str>) -> Result<Transaction> {
        Transaction::begin(&self.db, self.target(), message)
    }

    /// A connection that keeps its settings and temporary tables, and obeys `BEGIN` and `COMMIT`.
    pub fn connect(&self) -> Result<Connection> {
        self.view()?;
        Connection::new(&self.db, self.target())
    }

    /// Copies the tables, indexes, views and triggers of a SQLite file, in one commit.
    pub fn import_sqlite(&self, path: impl AsRef<Path>) -> Result<Vec<ImportedTable>> {
        let path = path.as_ref();
        let message = format!("import {}", path.file_name().unwrap_or_default().display());
        self.session(Mode::Autocommit, Some(&message))?.import_sqlite(path)
    }

    /// The head and its ancestors, newest first.
    pub fn log(&self, limit: Option<usize>) -> Result<Vec<Arc<Commit>>> {
        let view = self.view()?;
        self.db.engine()?.store.line(view.record.head).take(limit.unwrap_or(usize::MAX)).collect()
    }

    /// The data at a point. A time refers to this branch.
    pub fn at(&self, point: impl Into<Point>) -> Result<Snapshot> {
        Ok(Snapshot { branch: self.clone(), past: self.view()?.resolve(&point.into())? })
    }

    /// Names the head, or `at`, and keeps its data until the tag is deleted.
    pub fn tag(&self, name: &str, at: Option<Point>) -> Result<CommitId> {
        let view = self.view()?;
        let snapshot = at.map_or_else(|| view.main(), |point| view.resolve(&point))?;
        self.db.engine()?.store.tag(name, &snapshot)?;
        Ok(snapshot.commit.id)
    }

    /// Moves the head to `point`. The old head can be read while it is inside the history window.
    /// Checkpoints stay as they are.
    pub fn reset(&self, point: impl Into<Point>) -> Result<CommitId> {
        let _lock =
            self.db.engine()?.store.lock_head(&self.name, Head::Main, self.db.options().timeout)?;
        let view = self.view()?;
        let target = view.resolve(&point.into())?;
        view.reset(&target)?;
        Ok(target.commit.id)
    }

    pub fn fork(&self, name: &str) -> Result<Self> {
        self.fork_with(ForkOptions { name: Some(name.to_owned()), ..ForkOptions::default() })
    }

    pub fn fork_with(&self, options: ForkOptions) -> Result<Self> {
        self.fork_view(&self.view()?, options, random_u64(), None)
    }

    pub(super) fn fork_view(
        &self,
        view: &BranchView,
        options: ForkOptions,
        id: u64,
        agent: Option<Draft>,
    ) -> Result<Self> {
        let ForkOptions { name, at, ttl } = options;
        let start = at.map_or_else(|| view.main(), |point| view.resolve(&point))?;
        let name = view.fork(NewBranch { name: name.as_deref(), id, start: &start, ttl, agent })?;
        Ok(Self::new(&self.db, &name))
    }

    /// Deletes the branch. Its forks keep everything.
    pub fn discard(&self) -> Result<()> {
        self.db.engine()?.store.discard(&self.name)
    }

    /// A thread of checkpoints, for an agent without a framework.
    pub fn thread(&self, id: &str) -> Result<Thread> {
        Thread::new(self, id)
    }

    pub fn checkpoints(&self) -> Checkpoints {
        Checkpoints { branch: self.clone() }
    }
}

/// The data of one commit, read-only. It is safe from collection for as long as this lives.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) branch: Branch,
    pub(super) past: anabranch_store::Snapshot,
}

impl Snapshot {
    pub fn commit(&self) -> &Arc<Commit> {
        &self.past.commit
    }

    /// Its data as this process's engine holds it, should it have been inherited through `fork()`.
    pub(super) fn current(&self) -> Result<anabranch_store::Snapshot> {
        let store = &self.branch.db.engine()?.store;
        if self.past.is_from(store) {
            Ok(self.past.clone())
        } else {
            store.snapshot(self.past.commit.id)
        }
    }

    pub(super) fn target(&self) -> Target {
        Target { past: Some(self.past.clone()), ..self.branch.target() }
    }

    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.branch.db.session(self.target(), Mode::Single, None)?.execute(sql, &params.into())
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::new(&self.branch.db, self.target())
    }
}
