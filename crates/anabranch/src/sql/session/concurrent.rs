//! A transaction that locks rows instead of the branch.
//!
//! It writes to a draft of its own, and keeps its changes in a journal. A statement runs first and
//! locks what it changed afterwards. If another transaction has one of those locks, or has just
//! committed to one of those rows, the statement is undone, waits, and runs again.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result, interrupt};
use foldhash::HashSet;

use super::journal::{Entry, Journal};
use super::transaction::BEGIN_WRITING;
use super::{Mode, Session};
use crate::rights::{Holding, Rights};
use crate::sql::changes::ARE_REPORTED;
use crate::sql::compiler::Plan;
use crate::sql::locks::{Claim, LockFailure, LockMode, Role, RowLocks, Shapes, Since};
use crate::sql::syntax::{StatementKind, mentions};
use crate::sql::value::{Params, RowSink, Rows};

/// Each further run follows a wait for another row.
const MAX_RUNS: usize = 10_000;
/// After so many clashes, a statement that commits by itself takes the whole branch.
const MAX_CLASHES_ALONE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement sees the newest commit.
    ReadCommitted,
    /// All see one snapshot, and a row that has changed since cannot be written.
    RepeatableRead,
    /// The same, and at the commit each must still give what it gave.
    Serializable,
}

pub(super) struct Concurrent {
    pub isolation: Isolation,
    pub locks: RowLocks,
    pub journal: Journal,
    pub shapes: Shapes,
    /// `None` for a snapshot that will not be written to.
    pub since: Option<Since>,
    /// Set once it may lock rows.
    writer: Option<Holding>,
    /// What the statement that has just run needs.
    pub next: Option<Next>,
}

impl Concurrent {
    /// Frees the rows, once their commit can be read.
    pub fn end(mut self) {
        self.since = None;
        self.locks.note_commit(self.journal.claims());
    }
}

pub(super) enum Next {
    Keep(Entry),
    /// The others undo it.
    WaitFor(Claim),
    CatchUp,
    TakeBranch,
    Fail,
}

pub(super) fn clash(table: &str) -> Error {
    LockFailure::Serialization.error(format!(
        "could not serialize access due to concurrent update of table {table:?}; roll back and retry"
    ))
}

impl Session {
    fn can_lock_rows(&self) -> bool {
        ARE_REPORTED && self.target.past.is_none() && self.target.private_fork.is_none()
    }

    /// Whether a transaction is open that locks rows, and has not taken the whole branch.
    pub(super) fn locks_rows(&self) -> bool {
        self.concurrent.is_some() && !self.has_lock()
    }

    /// `will_write` is false only if it is read-only for good.
    pub fn begin_concurrent(&mut self, isolation: Isolation, will_write: bool) -> Result<()> {
        if !self.can_lock_rows() {
            if isolation == Isolation::ReadCommitted {
                return self.begin_by(BEGIN_WRITING);
            }
            self.begin_reading()?;
            return self.execute("SELECT 1 FROM main.sqlite_schema LIMIT 1", &().into()).map(drop);
        }
        let (mut locks, mut writer) = (RowLocks::new(&self.owner, &self.target.branch), None);
        if isolation == Isolation::ReadCommitted {
            writer = Some(self.join_writers(&mut locks)?);
        } else if will_write {
            locks.try_branch(LockMode::Snapshot);
        }
        let since = will_write.then(|| Since::now(&self.owner));
        self.open = None;
        self.start(None)?;
        let shapes = Shapes::of(&self.owner, &self.open.as_ref().expect("started above").volume);
        let journal = Journal::on(self.parts().1);
        self.concurrent =
            Some(Concurrent { isolation, locks, journal, shapes, since, writer, next: None });
        self.begin_on_draft().inspect_err(|_| self.rollback())
    }

    pub(super) fn require_writer(&self) -> Result<()> {
        if self.may_lock()? { Ok(()) } else { self.rights()?.require_lock(&self.target.branch) }
    }

    fn join_writers(&self, locks: &mut RowLocks) -> Result<Holding> {
        self.require_writer()?;
        let taken = locks.take_branch(LockMode::Shared, self.lock_timeout);
        self.caller.hold_rows(&self.target.branch, taken)
    }

    /// Call it before a statement that locks rows. Where rows cannot be locked, it takes the branch.
    pub fn prepare_to_lock_rows(&mut self) -> Result<()> {
        if !self.locks_rows() {
            return self.take_lock().map(drop);
        }
        let mut state = self.concurrent.take().expect("it locks rows");
        let joined =
            state.writer.is_none().then(|| self.join_writers(&mut state.locks)).transpose();
        let state = self.concurrent.insert(state);
        state.writer = joined?.or(state.writer.take());
        Ok(())
    }

    pub(super) fn state(&mut self) -> &mut Concurrent {
        self.concurrent.as_mut().expect("the transaction locks rows")
    }

    /// Whether this statement, which commits by itself, had better lock rows than wait for the branch.
    pub(super) fn joins_row_writers(&mut self, sql: &str) -> bool {
        let may_join = matches!(self.mode, Mode::Single | Mode::Autocommit)
            && self.can_lock_rows()
            && self.confinement.is_none()
            && !self.in_transaction()
            && StatementKind::of(sql).changes_rows();
        if !may_join {
            return false;
        }
        let mut locks = RowLocks::new(&self.owner, &self.target.branch);
        if locks.try_turn() {
            self.reserved_turn = Some(locks);
            return false;
        }
        // `OR FAIL` keeps a part of a statement that fails.
        (self.extension.is_some() || !self.has_session_state())
            && !mentions(sql, &["fail"])
            && self.may_lock().unwrap_or(false)
    }

    /// `None` if it kept clashing with others.
    pub(super) fn run_alone_among_writers(
        &mut self,
        sql: &str,
        runs: &[Params],
    ) -> Option<Result<Rows>> {
        let is_clash = |error: &Error| error.detail() == Some(&LockFailure::Serialization);
        let last_rowid = self.last_rowid;
        for _ in 0..MAX_CLASHES_ALONE {
            self.last_rowid = last_rowid;
            let result = (self.begin_concurrent(self.isolation_alone, true))
                .and_then(|()| self.attempt(sql, runs, None))
                .and_then(|rows| self.commit().map(|()| rows));
            if result.is_err() {
                self.rollback();
            }
            if !result.as_ref().is_err_and(is_clash) {
                return Some(result);
            }
        }
        None
    }

    pub(super) fn run_concurrently(
        &mut self,
        sql: &str,
        runs: &[Params],
        mut sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        let (plan, rights) = self.compile_on_recent_head(sql)?;
        let writes = plan.writes && plan.kind.changes_rows();
        if plan.kind.controls_transaction() && plan.savepoint.is_some() {
            let rows = self.run(&plan, &rights, runs, None)?;
            let Concurrent { journal, locks, .. } = self.state();
            journal.follow_savepoint(&plan, locks);
            return Ok(rows);
        }
        if plan.kind == StatementKind::Define && !plan.writes_branch {
            let rows = self.run(&plan, &rights, runs, None)?;
            self.state().next = None;
            self.state()
                .journal
                .add(Entry { definition: Some(sql.to_owned()), ..Entry::default() });
            return Ok(rows);
        }
        if (plan.has_effect() && !writes) || self.writes_what_needs_the_branch(&plan)? {
            self.take_whole_branch()?;
        }
        if !self.locks_rows() || !(writes || self.noting.locks_rows) {
            let (plan, rights) =
                if self.locks_rows() { (plan, rights) } else { self.compile(sql)? };
            let result = self.run(&plan, &rights, runs, sink);
            if let Some(state) = &mut self.concurrent
                && let Some(Next::Keep(entry)) = state.next.take()
            {
                state.journal.add(entry);
            }
            return result;
        }
        self.prepare_to_lock_rows()?;
        let count = self.state().locks.count();
        let result = self.run_until_locked(sql, (plan, rights), runs, count);
        if let Some(state) = self.concurrent.as_mut().filter(|_| result.is_err()) {
            state.locks.truncate(count);
        }
        // Rows are sent only once they are locked.
        match sink.as_mut().filter(|_| !writes) {
            Some(sink) => result?.write_to(sink),
            None => result,
        }
    }

    fn writes_what_needs_the_branch(&mut self, plan: &Plan) -> Result<bool> {
        let (shapes, connection) = (self.state().shapes.clone(), self.parts().0);
        for table in &plan.footprint.writes {
            if shapes.get(connection, table, false)?.needs_whole_branch {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `count` is how many locks the transaction had before.
    fn run_until_locked(
        &mut self,
        sql: &str,
        (mut plan, mut rights): (Arc<Plan>, Rights),
        runs: &[Params],
        count: usize,
    ) -> Result<Rows> {
        let (wait, last_rowid, mut awaited) =
            (self.lock_timeout, self.last_rowid, HashSet::default());
        for run in 0..MAX_RUNS {
            self.state().journal.locks_before_statement = count;
            let result = self.run(&plan, &rights, runs, None);
            if !self.in_transaction() || !self.locks_rows() {
                return result;
            }
            let next = self.state().next.take().unwrap_or(Next::Fail);
            if let Next::Keep(entry) = next {
                let Concurrent { journal, locks, .. } = self.state();
                if run > 0 {
                    // As in PostgreSQL, a row that it waited for stays locked even if it no longer matches.
                    awaited.extend(entry.claims.iter().map(|it| (it.key, it.mode)));
                    locks.release_after(count, |lock| !awaited.contains(&lock));
                }
                journal.add(entry);
                return result;
            }
            self.last_rowid = last_rowid;
            match next {
                Next::WaitFor(claim) => {
                    let waited = self.state().locks.wait_for(&claim, wait);
                    waited.or_else(|error| self.undo_statement().and(Err(error)))?;
                    let is_of_row = matches!(claim.role, Role::Changed | Role::Locked);
                    awaited.extend(is_of_row.then_some((claim.key, claim.mode)));
                    self.catch_up()?;
                }
                Next::CatchUp => self.catch_up()?,
                Next::TakeBranch => {
                    self.undo_statement().and_then(|()| self.take_whole_branch())?
                }
                _ => return self.undo_statement().and(result),
            }
            interrupt::check()?;
            (plan, rights) = self.compile(sql)?;
        }
        Err(Error::new(ErrorKind::Busy, "the rows of this statement keep changing; retry"))
    }
}
