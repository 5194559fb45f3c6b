//! A session: SQLite's transactions, carried out on a branch.
//!
//! Between transactions a session holds nothing. A transaction starts on the branch's current
//! head and takes the head's lock before its first write. When SQLite has finished the statement
//! that commits, the staged pages are published; only then does the caller see any result.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{
    BranchView, CommitInfo, Head, HeadLock, Snapshot, Store, Update, Volume, interrupt,
};
use rusqlite::TransactionState;
use rusqlite::functions::FunctionFlags;

use super::catalog::{Catalog, table_names};
use super::external::TableSource;
use super::ids::{SpareIds, UsedIds, set_last_rowid};
use super::plan::{Plan, UserConnection, Verb};
use super::{Params, Pool, Rows, Value};
use crate::{Error, ErrorKind, Result};

/// Each rerun has a block reserved for it, so a second one is already rare.
const MAX_ID_ATTEMPTS: usize = 8;

/// What all sessions of a database share.
pub(crate) struct SqlEngine {
    store: Store,
    pool: Pool<UserConnection>,
    spare_ids: SpareIds,
    tables: Box<dyn TableSource>,
    lock_timeout: Duration,
}

impl SqlEngine {
    pub fn new(store: Store, tables: Box<dyn TableSource>, lock_timeout: Duration) -> Self {
        Self {
            spare_ids: SpareIds::new(store.clone()),
            store,
            pool: Pool::default(),
            tables,
            lock_timeout,
        }
    }

    pub fn close(&self) -> Result<()> {
        self.spare_ids.release()
    }

    pub fn check_integrity(&self, volume: Volume) -> Result<()> {
        let connection = UserConnection::open(volume)?;
        connection.check_integrity().map_err(|error| connection.explain(error))
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub branch: Arc<str>,
    /// If set, this is read instead of the branch's head.
    pub past: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// One statement, after which the connection serves someone else.
    Single,
    /// SQLite's own rules: each statement commits, unless the SQL has begun a transaction.
    Autocommit,
    /// The first write begins a transaction.
    Implicit,
    /// Inside one transaction that only the owner of the session may end.
    Managed,
}

pub(crate) struct Session {
    engine: Arc<SqlEngine>,
    target: Target,
    pub mode: Mode,
    /// Recorded with each commit.
    pub info: CommitInfo,
    connection: Option<UserConnection>,
    open: Option<Open>,
    last_rowid: i64,
}

/// The transaction in progress.
struct Open {
    /// `None` when reading the past.
    view: Option<BranchView>,
    volume: Volume,
    lock: Option<HeadLock>,
    /// The catalog after each change of schema, with SQLite's schema version at that point.
    catalogs: Vec<(i64, Catalog)>,
    used_ids: UsedIds,
}

impl Open {
    fn catalog(&mut self) -> Result<&Catalog> {
        if self.catalogs.is_empty() {
            self.catalogs.push((i64::MIN, Catalog::of(&self.volume)?));
        }
        Ok(&self.catalogs[self.catalogs.len() - 1].1)
    }
}

impl Session {
    pub fn new(engine: Arc<SqlEngine>, target: Target, mode: Mode, info: CommitInfo) -> Self {
        Self { engine, target, mode, info, connection: None, open: None, last_rowid: 0 }
    }

    pub fn in_transaction(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_autocommit())
    }

    pub fn execute(&mut self, sql: &str, params: &Params) -> Result<Rows> {
        self.execute_each(sql, std::slice::from_ref(params))
    }

    pub(super) fn execute_each(&mut self, sql: &str, runs: &[Params]) -> Result<Rows> {
        if self.mode == Mode::Managed && !self.in_transaction() {
            return Err(rolled_back());
        }
        let result = self.attempt(sql, runs);
        if self.in_transaction() {
            return result;
        }
        self.finish(Update::publish).and(result)
    }

    /// Begins a transaction that holds the write lock.
    pub fn begin(&mut self) -> Result<()> {
        let mode = std::mem::replace(&mut self.mode, Mode::Autocommit);
        let begun = self.execute("BEGIN IMMEDIATE", &().into());
        self.mode = mode;
        begun.map(drop)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_with(Update::publish)
    }

    /// Commits, and lets `publish` add to the update. A refused `COMMIT` leaves the transaction open.
    pub fn commit_with(&mut self, publish: impl FnOnce(Update) -> Result<()>) -> Result<()> {
        let Some(connection) = self.connection.as_ref().filter(|_| self.in_transaction()) else {
            return if self.mode == Mode::Managed { Err(rolled_back()) } else { Ok(()) };
        };
        match connection.run("COMMIT").map_err(|error| connection.explain(error)) {
            Ok(()) => self.finish(publish),
            Err(error) if self.in_transaction() => Err(error),
            Err(error) => {
                self.rollback();
                Err(error)
            }
        }
    }

    pub fn rollback(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.pager().committed = false;
            connection.forget_plans();
        }
        // With nothing committed there is nothing to publish, and so nothing to fail.
        let _ = interrupt::shielded(|| self.finish(|_| Ok(())));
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
                let values = (0..call.len()).map(|index| Value::from_sqlite(call.get_raw(index)));
                let result = values.collect::<Result<_>>().and_then(&function);
                result.map_err(|error| rusqlite::Error::UserFunctionError(error.into()))
            })?)
        })
    }

    /// Runs `work` on the connection itself, which from then on serves this session alone.
    pub(super) fn with_own_connection<T>(
        &mut self,
        work: impl FnOnce(&UserConnection) -> Result<T>,
    ) -> Result<T> {
        if self.connection.is_none() {
            self.start(None)?;
            self.rollback();
        }
        let connection = self.connection.as_mut().expect("started above");
        connection.personalised = true;
        work(connection).map_err(|error| connection.explain(error))
    }

    fn attempt(&mut self, sql: &str, runs: &[Params]) -> Result<Rows> {
        let planned = self.plan(sql);
        let result = planned.and_then(|plan| self.run(&plan, runs));
        if let Some(connection) = &mut self.connection {
            connection.finish_statement();
            self.last_rowid = connection.last_insert_rowid();
        }
        result
    }

    /// Compiles `sql` against the snapshot that it will run on, with the lock if it needs that.
    fn plan(&mut self, sql: &str) -> Result<Arc<Plan>> {
        let mut guessed = false;
        if !self.has_snapshot() {
            // Compiling may itself fix the snapshot, so a likely writer gets the lock first.
            // Without a snapshot nothing was written, so a lock from before guards nothing.
            self.open = None;
            guessed = self.target.past.is_none()
                && matches!(Verb::of(sql), Verb::Insert | Verb::Modify | Verb::Define);
            let lock = guessed.then(|| self.lock()).transpose()?;
            self.start(lock)?;
        }
        let plan = self.compile(sql);
        if guessed && !plan.as_ref().is_ok_and(|plan| plan.writes_branch) {
            let (connection, open) = self.parts();
            (connection.pager().writable, open.lock) = (false, None);
        }
        let plan = plan?;
        if !plan.writes_branch || self.open.as_ref().is_some_and(|open| open.lock.is_some()) {
            return Ok(plan);
        }
        let lock = self.lock()?;
        if !self.has_snapshot() {
            self.start(Some(lock))?;
            return self.compile(sql);
        }
        let view = self.engine.store.branch(&self.target.branch)?;
        let (connection, open) = self.parts();
        let identity = |view: &BranchView| (view.record.id, view.record.head);
        if open.view.as_ref().map(identity) != Some(identity(&view)) {
            return Err(Error::busy(format!(
                "branch {:?} has changed since this transaction first read it; roll back and \
                 retry, or start with BEGIN IMMEDIATE",
                view.name
            )));
        }
        open.lock = Some(lock);
        connection.allow_writes();
        Ok(plan)
    }

    fn compile(&mut self, sql: &str) -> Result<Arc<Plan>> {
        let Self { engine, target, connection: Some(connection), open: Some(open), .. } = self
        else {
            unreachable!("a transaction has been started");
        };
        let branch = || open.view.clone().map_or_else(|| engine.store.branch(&target.branch), Ok);
        let plan = connection.plan(sql, &|name| engine.tables.table(name, &branch))?;
        // Some pragmas take effect as they are compiled.
        connection.personalised |= plan.personalises;
        let refusal = match (self.mode, plan.verb) {
            (Mode::Single, Verb::Begin | Verb::End | Verb::Savepoint) => {
                "this call commits by itself; use transaction() or connect() for a longer transaction"
            }
            (Mode::Single, _) if plan.personalises => {
                "a setting or a temporary object would end with this call; use connect() to keep it"
            }
            (Mode::Managed, Verb::Begin | Verb::End) => {
                "this transaction ends with its block; use savepoints inside it"
            }
            _ => return Ok(plan),
        };
        Err(Error::new(ErrorKind::Sql, refusal))
    }

    /// Whether the transaction has read or written the branch, and so must stay on its snapshot.
    fn has_snapshot(&self) -> bool {
        let state =
            self.connection.as_ref().map(|connection| connection.transaction_state(Some(c"main")));
        !matches!(state, None | Some(Ok(TransactionState::None)))
    }

    fn lock(&self) -> Result<HeadLock> {
        if let Some(past) = &self.target.past {
            let commit = past.commit.id;
            let message = format!("the snapshot at {commit} is read-only; fork it to write");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        self.engine.store.lock_head(&self.target.branch, Head::Main, self.engine.lock_timeout)
    }

    /// Points the connection at the branch as it is now.
    fn start(&mut self, lock: Option<HeadLock>) -> Result<()> {
        let (view, volume) = match &self.target.past {
            Some(past) => (None, past.volume.clone()),
            None => {
                let view = self.engine.store.branch(&self.target.branch)?;
                let volume = view.main()?.volume;
                (Some(view), volume)
            }
        };
        let connection = match self.connection.take().or_else(|| self.engine.pool.take(&volume)) {
            Some(connection) => connection,
            None => UserConnection::open(volume.clone())?,
        };
        let connection = self.connection.insert(connection);
        connection.point_at(volume.clone())?;
        set_last_rowid(connection, self.last_rowid);
        if lock.is_some() {
            connection.allow_writes();
        }
        self.open = Some(Open { view, volume, lock, catalogs: Vec::new(), used_ids: Vec::new() });
        Ok(())
    }

    fn parts(&mut self) -> (&mut UserConnection, &mut Open) {
        self.connection.as_mut().zip(self.open.as_mut()).expect("a transaction has been started")
    }

    fn run(&mut self, plan: &Plan, runs: &[Params]) -> Result<Rows> {
        let begins = self.mode == Mode::Implicit
            && !self.in_transaction()
            && (plan.verb == Verb::Savepoint
                || (plan.writes && !matches!(plan.verb, Verb::Begin | Verb::Pragma)));
        let engine = self.engine.clone();
        let (connection, open) = self.parts();
        if begins {
            connection.run("BEGIN")?;
        }
        let result = match plan.verb {
            Verb::Define if plan.writes_branch => define(connection, open, plan, runs),
            _ if plan.id_tables.is_empty() => connection.run_plan(plan, runs),
            _ => generate_ids(&engine.spare_ids, connection, open, plan, runs),
        };
        if plan.verb == Verb::RollbackTo && open.catalogs.len() > 1 {
            let version = schema_version(connection)?;
            open.catalogs.retain(|(after, _)| *after <= version);
        }
        if result.is_err()
            || matches!(plan.verb, Verb::Define | Verb::Pragma | Verb::RollbackTo | Verb::End)
        {
            connection.forget_plans();
        }
        if begins && result.is_err() {
            // Nobody expects to hold the write lock because of a statement that failed.
            self.rollback();
        }
        result
    }

    /// Ends the transaction. If SQLite committed it, the caller publishes the update.
    fn finish(&mut self, publish: impl FnOnce(Update) -> Result<()>) -> Result<()> {
        let (open, Some(connection)) = (self.open.take(), &self.connection) else { return Ok(()) };
        let draft = connection.release();
        let (committed, schema_changed) = {
            let mut pager = connection.pager();
            (std::mem::take(&mut pager.committed), pager.schema_changed())
        };
        let Some(mut open @ Open { lock: Some(_), .. }) = open else { return Ok(()) };
        let mut update = Update::new(open.view.as_ref().expect("only a branch is ever locked"));
        if !committed && !open.used_ids.is_empty() {
            open.used_ids
                .drain(..)
                .for_each(|(counter, ids)| self.engine.spare_ids.give_back(&counter, ids));
        }
        if let Some(mut draft) = draft {
            if schema_changed {
                draft.set_schema_notes(open.catalog()?.to_notes());
            }
            update.commit(draft, self.info.clone())?;
        }
        publish(update)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.open.is_some() || self.in_transaction() {
            self.rollback();
        }
        let reusable =
            |connection: &UserConnection| !connection.personalised && !std::thread::panicking();
        if let Some(connection) = self.connection.take().filter(reusable) {
            self.engine.pool.put(connection);
        }
    }
}

fn rolled_back() -> Error {
    Error::new(ErrorKind::Sql, "the transaction has ended: an earlier error rolled it back")
}

fn schema_version(connection: &UserConnection) -> Result<i64> {
    Ok(connection.pragma_query_value(Some("main"), "schema_version", |row| row.get(0))?)
}

/// Runs a change of schema, and keeps the catalog in step with it.
fn define(
    connection: &UserConnection,
    open: &mut Open,
    plan: &Plan,
    runs: &[Params],
) -> Result<Rows> {
    let before = table_names(connection)?;
    let rows = connection.run_plan(plan, runs)?;
    let mut catalog = open.catalog()?.clone();
    catalog.follow(&before, &interrupt::shielded(|| table_names(connection))?);
    open.catalogs.push((schema_version(connection)?, catalog));
    Ok(rows)
}

/// Runs a statement that may generate ids, again if it turns out to have used another branch's.
fn generate_ids(
    spare: &SpareIds,
    connection: &UserConnection,
    open: &mut Open,
    plan: &Plan,
    runs: &[Params],
) -> Result<Rows> {
    let outermost = connection.is_autocommit();
    let mut at_least = vec![0; plan.id_tables.len()];
    let mut attempt = || -> Result<Option<Result<Rows>>> {
        let mut draws = Vec::new();
        for (table, at_least) in plan.id_tables.iter().zip(&at_least) {
            draws.push(spare.draw(
                connection,
                table,
                open.catalog()?.counter_name(&table.name),
                *at_least,
            )?);
        }
        let changes_before = connection.total_changes();
        let result = connection.run_plan(plan, runs);
        // Only `OR FAIL` keeps rows of a statement that failed.
        let keeps_rows = |error: &Error| {
            error.kind() == ErrorKind::Constraint
                && !connection.is_autocommit()
                && connection.changes() > 0
                && runs.len() == 1
        };
        if let Err(error) = &result
            && !keeps_rows(error)
        {
            draws.iter().for_each(|draw| spare.cancel(draw));
            return Err(error.clone());
        }
        let changes = connection.total_changes() - changes_before;
        let mut won = true;
        for (draw, at_least) in draws.iter().zip(&mut at_least) {
            if let Some(floor) = spare.claim(connection, draw, changes, &mut open.used_ids)? {
                (*at_least, won) = (floor, false);
            }
        }
        Ok(won.then_some(result))
    };

    connection.run("SAVEPOINT anabranch_ids")?;
    let mut outcome = Err(Error::busy("other branches kept taking the same ids; retry"));
    for _ in 0..MAX_ID_ATTEMPTS {
        let attempted = attempt();
        if let Ok(Some(result)) = attempted {
            outcome = result;
            break;
        }
        if !connection.is_autocommit() {
            interrupt::shielded(|| connection.run("ROLLBACK TO anabranch_ids"))?;
        }
        if let Err(error) = attempted {
            outcome = Err(connection.explain(error));
            break;
        }
    }
    if !connection.is_autocommit() {
        // As the outermost savepoint it commits, which a deferred foreign key can refuse.
        if let Err(error) = interrupt::shielded(|| connection.run("RELEASE anabranch_ids")) {
            if outermost && !connection.is_autocommit() {
                connection.run("ROLLBACK")?;
            }
            return Err(connection.explain(error));
        }
    }
    outcome.map_err(|error| {
        match plan.id_tables.iter().find(|table| {
            error.message() == "database or disk is full"
                && table.floor(connection).is_ok_and(|floor| floor == i64::MAX)
        }) {
            Some(table) => Error::limit(format!(
                "table {:?} has used the largest id, so no more can be generated",
                table.name
            )),
            None => error,
        }
    })
}
