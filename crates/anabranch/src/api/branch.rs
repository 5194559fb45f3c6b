//! Branches, and read-only snapshots of their past.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{
    BranchView, Commit, CommitId, Draft, NewBranch, Point, Result, Timestamp, random_u64,
};
use serde::{Deserialize, Serialize};

use super::checkpoints::Checkpoints;
use super::connection::{Connection, Transaction};
use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::calls::{self, Place, RemoteSnapshot};
use super::remote::forward;
use super::statements::Statements;
use super::thread::Thread;
use crate::branching::Branches;
use crate::points::{Points, SnapshotWithRights};
use crate::rights::{Object, Privilege, Rights, RightsSource};
use crate::sql::{Confinement, ImportedTable, Mode, Params, Rows, Target};

/// A handle on whichever branch has this name.
#[derive(Clone)]
pub struct Branch {
    pub(super) db: Database,
    name: Arc<str>,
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
        Self { db: db.clone(), name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn waits_for_a_network(&self) -> bool {
        self.db.is_far()
    }

    pub(super) fn is_on_a_server(&self) -> bool {
        self.db.client().is_some()
    }

    pub(super) fn named(&self) -> String {
        self.name().to_owned()
    }

    pub(super) fn view(&self) -> Result<BranchView> {
        self.db.engine()?.store.branch(&self.name)
    }

    /// Fails if the caller has no right at all on it.
    pub(super) fn open(&self) -> Result<(BranchView, Rights)> {
        let engine = self.db.engine()?;
        let view = engine.store.branch(&self.name)?;
        let rights = self.db.caller_in(&engine).on(&view)?;
        Ok((view, rights))
    }

    pub(super) fn rights(&self) -> Result<Rights> {
        self.db.caller()?.on_named(&self.name)
    }

    pub(super) fn target(&self) -> Target {
        Target {
            branch: self.name.clone(),
            past: None,
            line: None,
            rights_source: RightsSource::default(),
        }
    }

    pub fn info(&self) -> Result<BranchInfo> {
        forward!(self.db, calls::Info { branch: self.named() });
        BranchInfo::of(&self.open()?.0)
    }

    pub fn head(&self) -> Result<CommitId> {
        forward!(self.db, calls::Head { branch: self.named() });
        Ok(self.open()?.0.record.head)
    }

    pub(super) fn statements(&self) -> Statements {
        let target = match self.is_on_a_server() {
            true => There(Place::Branch(self.named())),
            false => Here(self.target()),
        };
        Statements { db: self.db.clone(), target }
    }

    pub(super) fn snapshot_of(&self, data: SnapshotWithRights) -> Snapshot {
        Snapshot { branch: self.clone(), past: Here(data) }
    }

    /// Runs one statement. If it writes, it is a commit.
    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute(sql, params.into())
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

    /// Takes the branch's write lock until the transaction is committed or dropped.
    pub fn transaction(&self, message: Option<&str>) -> Result<Transaction> {
        Transaction::begin(self, message)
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
            Some(client) => calls::upload_sqlite(client, self.named(), path, message),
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

    /// The head and its ancestors, newest first.
    pub fn log(&self, limit: Option<usize>) -> Result<Vec<Arc<Commit>>> {
        forward!(self.db, calls::Log { branch: self.named(), limit });
        let (view, rights) = self.open()?;
        rights.require(Privilege::Read, Object::Anything)?;
        let line = self.db.engine()?.store.line(view.record.head).take(limit.unwrap_or(usize::MAX));
        line.map(|commit| Ok(rights.shown(commit?))).collect()
    }

    /// The data at a point. A time refers to this branch.
    pub fn at(&self, point: impl Into<Point>) -> Result<Snapshot> {
        let point = point.into();
        if self.is_on_a_server() {
            return self.open_snapshot(true, |snapshot| calls::At {
                snapshot,
                branch: self.named(),
                point,
            });
        }
        Ok(self.snapshot_of(Points(&self.db.context()?).resolve(&self.view()?, &point)?))
    }

    /// Names the head, or `at`, and keeps its data until the tag is deleted.
    pub fn tag(&self, name: &str, at: Option<Point>) -> Result<CommitId> {
        forward!(self.db, calls::Tag { branch: self.named(), name: name.into(), at });
        let (caller, view) = (self.db.require_admin("tag")?, self.view()?);
        let snapshot = at.map_or_else(|| view.main(), |point| view.resolve(&point))?;
        self.db.engine()?.store.tag(name, &snapshot, caller.actor())?;
        Ok(snapshot.commit.id)
    }

    /// Moves the head to `point`. The old head can be read while it is inside the history window.
    /// Checkpoints stay as they are.
    pub fn reset(&self, point: impl Into<Point>) -> Result<CommitId> {
        forward!(self.db, calls::Reset { branch: self.named(), point: point.into() });
        let (context, (_, rights)) = (self.db.context()?, self.open()?);
        rights.require(Privilege::Write, Object::Everything)?;
        rights.require(Privilege::Schema, Object::Everything)?;
        Branches(&context).reset(&self.name, &rights, &point.into())
    }

    pub fn fork(&self, name: &str) -> Result<Self> {
        self.fork_with(ForkOptions { name: Some(name.to_owned()), ..ForkOptions::default() })
    }

    pub fn fork_with(&self, options: ForkOptions) -> Result<Self> {
        forward!(self.db, calls::Fork { branch: self.named(), options }, |name| Self::new(
            &self.db, &name
        ));
        let (context, view) = (self.db.context()?, self.view()?);
        let start = options.at.as_ref().map_or_else(
            || Points(&context).present(&view),
            |point| Points(&context).resolve(&view, point),
        )?;
        self.fork_view(&view, start, options, random_u64(), None)
    }

    pub(super) fn fork_view(
        &self,
        view: &BranchView,
        (start, rights_source): SnapshotWithRights,
        ForkOptions { name, ttl, .. }: ForkOptions,
        id: u64,
        agent: Option<Draft>,
    ) -> Result<Self> {
        let new = NewBranch { name: name.as_deref(), id, start: &start, ttl, agent };
        Ok(Self::new(&self.db, &Branches(&self.db.context()?).fork(view, new, &rights_source)?))
    }

    /// Deletes the branch. Its forks keep everything.
    pub fn discard(&self) -> Result<()> {
        forward!(self.db, calls::Discard { branch: self.named() });
        Branches(&self.db.context()?).discard(&self.name)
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
    pub(super) past: Located<SnapshotWithRights, RemoteSnapshot>,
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
                ..self.branch.target()
            }),
            There(past) => There(Place::Snapshot(past.name.clone())),
        };
        Statements { db: self.branch.db.clone(), target }
    }

    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.statements().execute(sql, params.into())
    }

    pub fn connect(&self) -> Result<Connection> {
        self.statements().connect()
    }
}
