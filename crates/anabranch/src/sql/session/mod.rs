//! A session: SQLite's transactions, carried out on a branch.
//!
//! Between transactions a session holds nothing. A transaction starts on the branch's current
//! head and takes the head's lock before its first write. When SQLite has finished the statement
//! that commits, the staged pages are published; only then does the caller see any result.

mod administration;
mod catching_up;
mod compile;
mod concurrent;
mod dialect;
mod engine;
mod group_commit;
mod import;
mod journal;
mod many_statements;
mod noting;
mod private_volume;
mod recording;
mod rereading;
mod rights;
mod sequences;
mod table_source;
mod transaction;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::budget::{self, Purpose};
use anabranch_store::{CommitInfo, Error, ErrorKind, Result, Snapshot, Turn};
use rusqlite::functions::FunctionFlags;

use self::concurrent::Concurrent;
pub use self::concurrent::Isolation;
pub use self::dialect::{SchemaChanged, SchemaId};
pub(crate) use self::engine::SqlEngine;
pub use self::import::ImportedTable;
pub(crate) use self::import::copy_source;
pub use self::noting::Noting;
use self::noting::Once;
pub(crate) use self::private_volume::{LogMark, PrivateVolume};
pub(crate) use self::recording::Recorder;
use self::recording::Recording;
pub(crate) use self::table_source::TableSource;
use self::transaction::{BEGIN_WRITING, OpenTransaction, rolled_back};
use crate::rights::{Caller, Rights, RightsSource};
use crate::sql::compiler::{Footprints, Plan, UserConnection};
use crate::sql::executor::{Execution, StatementRunner, TransactionMetadata};
use crate::sql::external::Extension;
use crate::sql::ids::Drawing;
use crate::sql::inputs::{self, GeneratedIds, QueryInputs};
use crate::sql::locks::{LockOwner, RowLocks};
use crate::sql::permissions::{Confinement, avoid_hidden_indexes};
use crate::sql::script::Observer;
use crate::sql::syntax::{StatementKind, is_administration};
use crate::sql::value::{Params, ROW_OVERHEAD_BYTES, RowSink, Rows, Value};

#[derive(Clone)]
pub(crate) struct Target {
    pub branch: Arc<str>,
    /// If set, this is read instead of the branch's head.
    pub past: Option<Snapshot>,
    /// If set, this is read and written instead.
    pub private_fork: Option<Arc<PrivateVolume>>,
    /// Whose rights apply to either of those.
    pub rights_source: RightsSource,
    pub recorder: Recorder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// One statement, after which the connection serves someone else.
    Single,
    /// SQLite's own rules: each statement commits, unless the SQL has begun a transaction.
    Autocommit,
    /// The first change of rows begins a transaction, as in Python's `sqlite3`.
    Implicit,
    /// The first write of any kind begins a transaction.
    Script,
    /// Inside one transaction that only the owner of the session may end.
    Managed,
}

pub(crate) struct Session {
    engine: Arc<SqlEngine>,
    target: Target,
    caller: Caller,
    /// Of the statements that the next commit will stand for.
    pub footprints: Footprints,
    pub mode: Mode,
    /// Recorded with each commit.
    pub info: CommitInfo,
    pub confinement: Option<Confinement>,
    pub extension: Option<&'static Extension>,
    pub expected_schema: Option<SchemaId>,
    pub lock_timeout: Duration,
    /// Whether the caller has said that nothing depends on what it reads.
    pub is_unwatched: bool,
    /// What the caller sent, if a dialect has translated that into the next statement.
    pub original: Option<Arc<(String, Params)>>,
    pub noting: Noting,
    /// Of a statement that commits by itself, while others lock rows.
    pub isolation_alone: Isolation,
    pub owner: LockOwner,
    concurrent: Option<Concurrent>,
    /// The branch, taken for a statement that is about to ask for it.
    reserved_turn: Option<RowLocks>,
    /// If set, each statement is given these.
    fixed_inputs: Option<QueryInputs>,
    hides_results: bool,
    recording: Recording,
    connection: Option<UserConnection>,
    open: Option<OpenTransaction>,
    metadata: TransactionMetadata,
    last_rowid: i64,
}

impl Session {
    pub fn new(
        engine: Arc<SqlEngine>,
        target: Target,
        caller: Caller,
        mode: Mode,
        info: CommitInfo,
        lock_timeout: Duration,
    ) -> Self {
        let metadata = TransactionMetadata::default();
        Self {
            owner: engine.locks.new_owner(),
            noting: Noting::default(),
            isolation_alone: Isolation::Serializable,
            concurrent: None,
            reserved_turn: None,
            engine,
            target,
            caller,
            footprints: Footprints::default(),
            mode,
            info,
            confinement: None,
            extension: None,
            expected_schema: None,
            lock_timeout,
            is_unwatched: false,
            original: None,
            fixed_inputs: None,
            hides_results: false,
            recording: Recording::default(),
            connection: None,
            open: None,
            metadata,
            last_rowid: 0,
        }
    }

    pub fn fix_inputs(&mut self, earlier: Option<QueryInputs>) -> QueryInputs {
        let inputs = earlier.unwrap_or_else(|| QueryInputs::new(self.engine.store.now()));
        *self.fixed_inputs.insert(inputs)
    }

    pub fn in_transaction(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_autocommit())
    }

    pub fn is_on(&self, engine: &Arc<SqlEngine>) -> bool {
        Arc::ptr_eq(&self.engine, engine)
    }

    /// Goes on where `fresh` is, after a restore of the storage. It keeps its settings, its functions
    /// and its temporary tables.
    pub fn move_to(&mut self, fresh: &Self) {
        self.rollback();
        self.connection.iter().for_each(|connection| connection.pager().forget_caches());
        (self.engine, self.owner) = (fresh.engine.clone(), fresh.owner.clone());
        (self.target, self.caller) = (fresh.target.clone(), fresh.caller.clone());
    }

    pub fn execute(&mut self, sql: &str, params: &Params) -> Result<Rows> {
        self.execute_each(sql, std::slice::from_ref(params))
    }

    /// A query's rows go to `sink` as they are found, and those of a write once it has taken effect.
    pub fn stream(&mut self, sql: &str, params: &Params, sink: &mut RowSink<'_>) -> Result<Rows> {
        self.execute_into(sql, std::slice::from_ref(params), Some(sink))?.write_to(sink)
    }

    /// Fails once the rows of a statement without an effect pass `max_bytes`. One with an effect has
    /// happened by the time that its rows come, so it is never cut off.
    pub fn execute_bounded(
        &mut self,
        sql: &str,
        params: &Params,
        max_bytes: usize,
        too_large: impl Fn() -> Error,
    ) -> Result<Rows> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut gather = |row: Vec<Value>| {
            bytes += row.iter().map(Value::bytes).sum::<usize>();
            rows.push(row);
            if bytes > max_bytes {
                return Err(too_large());
            }
            // The message that they are encoded into grows by doubling.
            budget::require(Purpose::Result, 3 * bytes + rows.len() * ROW_OVERHEAD_BYTES)
                .map(|()| true)
        };
        let mut result = self.execute_into(sql, std::slice::from_ref(params), Some(&mut gather))?;
        result.rows.append(&mut rows);
        Ok(result)
    }

    fn execute_each(&mut self, sql: &str, runs: &[Params]) -> Result<Rows> {
        self.execute_into(sql, runs, None)
    }

    /// Only a statement without an effect gives its rows to `sink`. Those of others are returned.
    fn execute_into(
        &mut self,
        sql: &str,
        runs: &[Params],
        sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        if self.mode == Mode::Managed && !self.in_transaction() {
            return Err(rolled_back());
        }
        // The transaction stays open until it is ended, or its later statements would each commit.
        if self.engine.store.is_superseded() && StatementKind::of(sql) != StatementKind::End {
            return Err(Error::restored());
        }
        if is_administration(sql) {
            return self.administer(sql);
        }
        let (alone, last_rowid) = (!self.in_transaction(), self.last_rowid);
        if self.joins_row_writers(sql)
            && let Some(result) = self.run_alone_among_writers(sql, runs)
        {
            return result;
        }
        let has_sent = Cell::new(false);
        let mut sink = sink.map(|sink| {
            |row| {
                has_sent.set(true);
                sink(row)
            }
        });
        match self.attempt(sql, runs, sink.as_mut().map(|sink| sink as _)) {
            // A rerun would repeat writes to temporary tables, which SQLite has committed.
            Err(error)
                if error.is_stale() && alone && !self.has_session_state() && !has_sent.get() =>
            {
                self.last_rowid = last_rowid;
                self.attempt(sql, runs, sink.as_mut().map(|sink| sink as _))
            }
            result => result,
        }
    }

    fn has_session_state(&self) -> bool {
        self.connection.as_ref().is_some_and(UserConnection::has_session_state)
    }

    pub fn create_function(
        &mut self,
        name: &str,
        arguments: i32,
        deterministic: bool,
        function: impl Fn(Vec<Value>) -> Result<Value> + Send + 'static,
    ) -> Result<()> {
        self.with_own_connection(|connection| {
            let mut flags = FunctionFlags::SQLITE_UTF8;
            flags.set(FunctionFlags::SQLITE_DETERMINISTIC, deterministic);
            Ok(connection.create_scalar_function(name, arguments, flags, move |call| {
                let result = budget::exempt(|| Value::arguments(call).and_then(&function));
                result.map_err(|error| rusqlite::Error::UserFunctionError(error.into()))
            })?)
        })?;
        self.connection.iter_mut().for_each(|connection| connection.note_function(name));
        Ok(())
    }

    /// Runs `work` on the connection itself, which from then on serves this session alone.
    fn with_own_connection<T>(
        &mut self,
        work: impl FnOnce(&UserConnection) -> Result<T>,
    ) -> Result<T> {
        if self.connection.is_none() {
            self.start(None)?;
            self.rollback();
        }
        let connection = self.connection.as_ref().expect("started above");
        connection.note_session_state();
        work(connection).map_err(|error| connection.explain(error))
    }

    fn attempt(
        &mut self,
        sql: &str,
        runs: &[Params],
        sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        let result = budget::statement(self.engine.budget, sql.len(), || {
            if self.locks_rows() {
                return self.run_concurrently(sql, runs, sink);
            }
            self.plan(sql).and_then(|(plan, rights)| self.run(&plan, &rights, runs, sink))
        });
        self.reserved_turn = None;
        let Some(connection) = &mut self.connection else { return result };
        let result = result.map_err(|error| connection.explain(error));
        connection.finish_statement();
        self.last_rowid = connection.last_insert_rowid();
        if self.in_transaction() {
            return result;
        }
        match result {
            // Only `OR FAIL` keeps rows. Other errors can come after SQLite has committed.
            Err(error) if error.kind() != ErrorKind::Constraint => {
                self.rollback();
                Err(error)
            }
            result => self.finish(Turn::publish).and(result),
        }
    }

    /// Compiles `sql` against the snapshot that it will run on, with the lock if it needs that.
    fn plan(&mut self, sql: &str) -> Result<(Arc<Plan>, Rights)> {
        let mut guessed = false;
        if !self.has_snapshot() {
            // Compiling may itself fix the snapshot, so a likely writer gets the lock first.
            // Without a snapshot nothing was written, so a lock from before guards nothing.
            self.open = None;
            guessed = self.target.past.is_none()
                && (sql == BEGIN_WRITING
                    || matches!(
                        StatementKind::of(sql),
                        StatementKind::Insert | StatementKind::Modify | StatementKind::Define
                    ))
                && self.may_lock()?;
            let lock = guessed.then(|| self.lock()).transpose()?;
            self.start(lock)?;
        }
        let plan = self.compile(sql);
        if guessed && !plan.as_ref().is_ok_and(|it| it.0.writes_branch) {
            let (connection, open) = self.parts();
            (connection.pager().writable, open.lock) = (false, None);
        }
        let plan = plan?;
        if plan.0.writes_branch && self.take_lock()? { self.compile(sql) } else { Ok(plan) }
    }

    fn run(
        &mut self,
        plan: &Arc<Plan>,
        rights: &Rights,
        runs: &[Params],
        sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        self.note_footprint(plan, rights);
        let begins = plan.begins
            && !self.in_transaction()
            && match self.mode {
                Mode::Implicit => plan.kind.changes_rows() || plan.kind == StatementKind::Savepoint,
                mode => mode == Mode::Script,
            };
        if begins {
            self.parts().0.run("BEGIN")?;
        }
        let result = match self.statement_to_record(plan)? {
            Some(statement) => {
                let observer = RefCell::new(Observer::new(statement.is_ordered));
                let mut inputs = self.inputs_of_earlier_attempt(&statement);
                let mut ids = std::mem::take(&mut inputs.ids);
                let once = Once { plan, rights, runs, observer: Some(&observer), ids: &mut ids };
                let run = || self.run_noting(once, sink);
                let result = inputs::with(&mut inputs, run);
                inputs.ids = ids;
                self.record(plan, statement, runs, observer.into_inner().finish(&result), inputs);
                result
            }
            None => {
                let fixed = self.fixed_inputs;
                let once = Once { plan, rights, runs, observer: None, ids: &mut Vec::new() };
                let run = || self.run_noting(once, sink);
                match fixed {
                    Some(fixed) => inputs::with(&mut fixed.into(), run),
                    None => run(),
                }
            }
        };
        self.record_transaction_control(plan, result.as_ref().err());
        let (connection, _) = self.parts();
        if result.is_err()
            || matches!(
                plan.kind,
                StatementKind::Define
                    | StatementKind::Pragma
                    | StatementKind::RollbackTo
                    | StatementKind::End
                    // After `ANALYZE`, SQLite may choose other indexes.
                    | StatementKind::Other
            )
        {
            connection.forget_plans();
        }
        // Nobody expects to hold the write lock because of a statement that failed. And an
        // interrupted write ends its transaction, even if SQLite noticed too late to do that.
        let ends = |error: &Error| {
            begins
                || (plan.writes
                    && (error.kind() == ErrorKind::Interrupted
                        || error.detail::<budget::Late>().is_some()))
        };
        if result.as_ref().is_err_and(ends) {
            self.rollback();
        }
        result
    }

    fn run_once(
        &mut self,
        plan: &Plan,
        rights: &Rights,
        runs: &[Params],
        sink: Option<&mut RowSink<'_>>,
        observer: Option<&RefCell<Observer>>,
        ids: &mut Vec<GeneratedIds>,
    ) -> Result<Rows> {
        let sources = self.id_sources(rights)?;
        let Self { engine, connection: Some(connection), open: Some(open), metadata, .. } = self
        else {
            unreachable!("a transaction has been started");
        };
        let (volume, id_allocator) = (&open.volume, &engine.id_allocator);
        let hinted = avoid_hidden_indexes(connection, plan, rights)?;
        let hinted = hinted.as_deref();
        let execution =
            Execution { connection, plan, hinted, runs, confinement: self.confinement, observer };
        let may_draw = plan.writes_branch
            || (self.target.past.is_none() && rights.may_lock(&self.target.branch));
        let may_ask = !plan.drawn_keys.is_empty() || Drawing::may_ask_for_ids(plan.sql.as_str());
        let catalog = may_ask.then(|| metadata.catalog(volume));
        let drawing =
            Drawing::new(connection, id_allocator, may_draw, catalog.transpose()?.cloned())
                .with_sources(sources);
        if sink.is_some() && !plan.has_effect() {
            return drawing.during(|| execution.run(sink));
        }
        let (ids, branch) =
            (Some(ids), Some((&*self.target.branch, self.target.private_fork.is_some())));
        let runner =
            StatementRunner { execution, volume, id_allocator, metadata, rights, ids, branch };
        drawing.during(|| runner.run())
    }

    /// Between transactions, gives the connection back if it can serve someone else.
    pub fn rest(&mut self) {
        let is_idle = self.open.is_none() && !self.in_transaction() && !std::thread::panicking();
        let is_ordinary = |it: &UserConnection| !it.has_session_state() && !it.is_rebuilding();
        if let Some(connection) = self.connection.take_if(|it| is_idle && is_ordinary(it)) {
            self.engine.pool(self.extension).put(connection);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.open.is_some() || self.in_transaction() {
            self.rollback();
        }
        self.rest();
    }
}
