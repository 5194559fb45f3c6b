//! Connections: SQL that lasts longer than one call.

use anabranch_store::process::Process;
use anabranch_store::{CommitInfo, Error, Result};

use self::Kind::{Here, There, Translating};
use super::database::Database;
use super::engine::Engine;
use super::remote::{Action, Place, RemoteConnection, mixed_local_and_remote};
use super::translation::{Rules, Translated, too_large_to_send};
use crate::protocol::Keep;
use crate::sql::{Mode, Params, QueryInputs, RowSink, Rows, Session, Target, Value};

impl Database {
    pub(super) fn session(
        &self,
        target: Target,
        mode: Mode,
        message: Option<&str>,
    ) -> Result<Session> {
        self.session_in(&*self.engine()?, target, mode, message)
    }

    pub(super) fn session_in(
        &self,
        engine: &Engine,
        mut target: Target,
        mode: Mode,
        message: Option<&str>,
    ) -> Result<Session> {
        let info = self.commit_info(message);
        info.validate()?;
        target.past = target.past.map(|past| past.refreshed(&engine.store)).transpose()?;
        Ok(Session::new(
            engine.sql.clone(),
            target,
            self.caller_in(engine),
            mode,
            info,
            self.options().timeout,
        ))
    }
}

/// A connection to one branch or snapshot. Dropping it rolls back what it has not committed.
pub struct Connection(Kind);

enum Kind {
    Here(Box<Local>),
    There(Box<RemoteConnection>),
    /// Here, in PostgreSQL's dialect.
    Translating(Box<Translated>),
}

struct Local {
    db: Database,
    target: Target,
    session: Option<Session>,
    process: Process,
}

impl Local {
    fn session(&mut self) -> Result<&mut Session> {
        let session = self.session.as_mut().expect("only taken on drop");
        if self.process.is_current() {
            let engine = self.db.engine().inspect_err(|_| session.rollback())?;
            if !session.is_on(&engine.sql) && !session.in_transaction() {
                session.move_to(&self.db.session(self.target.clone(), session.mode, None)?);
            }
            return Ok(session);
        }
        let had_transaction = session.in_transaction();
        let mut fresh = self.db.session(self.target.clone(), session.mode, None)?;
        (fresh.is_unwatched, fresh.extension) = (session.is_unwatched, session.extension);
        std::mem::forget(std::mem::replace(session, fresh));
        self.process = Process::current();
        if had_transaction {
            return Err(Error::invalid(
                "the transaction was begun before fork(), and stays with the parent process",
            ));
        }
        Ok(session)
    }

    /// A statement outside a transaction runs again if it was the first to notice a restore.
    fn execute(&mut self, sql: &str, params: &Params) -> Result<Rows> {
        let session = self.session()?;
        let is_alone = !session.in_transaction();
        match session.execute(sql, params) {
            Err(error) if error.is_restored() && is_alone => self.session()?.execute(sql, params),
            result => result,
        }
    }
}

impl Connection {
    pub(super) fn local(
        db: &Database,
        target: Target,
        mode: Mode,
        message: Option<&str>,
    ) -> Result<Self> {
        let session = Some(db.session(target.clone(), mode, message)?);
        Ok(Self(Here(Box::new(Local {
            db: db.clone(),
            target,
            session,
            process: Process::current(),
        }))))
    }

    pub(super) fn translating(db: &Database, target: Target, rules: Rules) -> Result<Self> {
        Ok(Self(Translating(Box::new(Translated::open(db, target, rules)?))))
    }

    pub(super) fn remote(db: &Database, place: Place, is_postgres: bool) -> Result<Self> {
        let mut remote =
            RemoteConnection::new(db, db.remote()?.new_handle(Keep::WhileConnected), Some(place));
        remote.state.is_postgres = is_postgres;
        remote.run(Action::Nothing)?;
        Ok(remote.into())
    }

    pub(super) fn there(&self) -> Result<&RemoteConnection> {
        match &self.0 {
            There(remote) => Ok(remote),
            _ => Err(mixed_local_and_remote()),
        }
    }

    pub(super) fn session(&mut self) -> Result<&mut Session> {
        match &mut self.0 {
            Here(local) => local.session(),
            Translating(it) => it.translator.connection().session(),
            There(_) => Err(mixed_local_and_remote()),
        }
    }

    /// Makes the first write begin a transaction that lasts until [`Self::commit`], as PEP 249 asks.
    /// In PostgreSQL's dialect any statement begins one, as in psycopg. Otherwise each statement
    /// outside `BEGIN` commits by itself.
    pub fn set_implicit_transactions(&mut self, implicit: bool) -> Result<()> {
        match &mut self.0 {
            Here(local) => {
                local.session()?.mode = if implicit { Mode::Implicit } else { Mode::Autocommit }
            }
            Translating(it) => it.rules.is_implicit = implicit,
            There(remote) => {
                remote.state.is_implicit = implicit;
                remote.require_open()?;
            }
        }
        Ok(())
    }

    /// Sets the message of the commits that follow.
    pub fn set_message(&mut self, message: Option<&str>) -> Result<()> {
        let message = message.map(str::to_owned);
        CommitInfo { message: message.clone(), ..CommitInfo::default() }.validate()?;
        match &mut self.0 {
            There(remote) => remote.state.message = message,
            _ => self.session()?.info.message = message,
        }
        Ok(())
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        match &mut self.0 {
            Here(local) => local.execute(sql, &params.into()),
            There(remote) => remote.run(Action::Execute(sql.to_owned(), params.into())),
            Translating(it) => it.translator.execute(sql, params.into(), it.rules),
        }
    }

    /// [`Self::execute`], for a server that can send only so much.
    pub(super) fn execute_bounded(
        &mut self,
        sql: &str,
        params: Params,
        max_bytes: usize,
    ) -> Result<Rows> {
        if let Translating(it) = &mut self.0 {
            let rules = Rules { max_result_bytes: Some(max_bytes), ..it.rules };
            return it.translator.execute(sql, params, rules);
        }
        self.session()?.execute_bounded(sql, &params, max_bytes, || too_large_to_send(max_bytes))
    }

    /// Whether a merge of the fork checks the queries that follow. It does unless this says otherwise.
    /// Gives what it was before.
    pub fn set_watching(&mut self, is_watching: bool) -> Result<bool> {
        let is_unwatched = match &mut self.0 {
            Here(local) => &mut local.session()?.is_unwatched,
            There(remote) => &mut remote.state.is_unwatched,
            Translating(it) => &mut it.rules.is_unwatched,
        };
        Ok(!std::mem::replace(is_unwatched, !is_watching))
    }

    /// [`Self::execute`], for a query that nothing depends on. A merge does not check it.
    pub fn execute_unwatched(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        let was_watching = self.set_watching(false)?;
        let result = self.execute(sql, params);
        self.set_watching(was_watching).and(result)
    }

    /// Gives the queries that follow the time and the random numbers of `earlier`, or new ones, and
    /// returns those. It is for a server that runs a query again for each page.
    #[doc(hidden)]
    pub fn fix_inputs(&mut self, earlier: Option<QueryInputs>) -> Result<QueryInputs> {
        Ok(self.session()?.fix_inputs(earlier))
    }

    /// Hands the rows to `sink` instead of gathering them: a query's as they are found, and those of
    /// a write once it has taken effect.
    pub fn stream(
        &mut self,
        sql: &str,
        params: impl Into<Params>,
        sink: &mut RowSink<'_>,
    ) -> Result<Rows> {
        match &mut self.0 {
            Here(local) => local.session()?.stream(sql, &params.into(), sink),
            _ => self.execute(sql, params)?.write_to(sink),
        }
    }

    /// Runs one statement for every row, or for none.
    pub fn execute_many(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        match &mut self.0 {
            Here(local) => local.session()?.execute_many(sql, rows.into_iter()),
            There(remote) => remote.execute_many(sql, &mut rows.into_iter()),
            Translating(it) => it.translator.execute_many(sql, &mut rows.into_iter(), it.rules),
        }
    }

    /// [`Self::execute_many`], for an `INSERT` of rows that the caller keeps.
    #[doc(hidden)]
    pub fn insert_all(&mut self, sql: &str, rows: &[Params]) -> Result<Rows> {
        match &mut self.0 {
            Here(local) => local.session()?.insert_all(sql, rows),
            _ => self.execute_many(sql, rows.iter().cloned().map(Ok)),
        }
    }

    /// Runs several statements, handing each one's result to `report`. Outside a transaction they
    /// make one commit, unless they begin transactions of their own.
    pub fn execute_script(
        &mut self,
        script: &str,
        mut report: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        match &mut self.0 {
            Here(local) => local.session()?.execute_script(script, Some(&mut report)),
            There(remote) => remote.execute_script(script, &mut report),
            Translating(it) => it.translator.execute_script(script, Some(&mut report), it.rules),
        }
    }

    /// [`Self::execute_script`] without the results, so that a merge has none to compare.
    pub fn run_script(&mut self, script: &str) -> Result<()> {
        match &mut self.0 {
            Here(local) => local.session()?.execute_script(script, None),
            There(remote) => remote.run(Action::Script(script.to_owned(), false)).map(drop),
            Translating(it) => it.translator.execute_script(script, None, it.rules),
        }
    }

    /// Adds a function for this connection alone. With `arguments` at -1 it takes any number.
    pub fn create_function(
        &mut self,
        name: &str,
        arguments: i32,
        deterministic: bool,
        function: impl Fn(Vec<Value>) -> Result<Value> + Send + 'static,
    ) -> Result<()> {
        match &mut self.0 {
            Here(local) => {
                local.session()?.create_function(name, arguments, deterministic, function)
            }
            There(remote) => remote
                .create_function((name.to_owned(), arguments, deterministic), Box::new(function)),
            Translating(_) => {
                Err(Error::invalid("a function can be added only in SQLite's dialect"))
            }
        }
    }

    pub fn in_transaction(&self) -> bool {
        match &self.0 {
            Here(local) => {
                local.process.is_current()
                    && local.session.as_ref().is_some_and(Session::in_transaction)
            }
            There(remote) => remote.in_transaction(),
            Translating(it) => it.translator.in_transaction(),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        match &mut self.0 {
            Here(local) => local.session()?.commit(),
            There(remote) => remote.run(Action::Commit).map(drop),
            Translating(it) => it.translator.end(true),
        }
    }

    pub fn rollback(&mut self) {
        // A connection that cannot be reached has lost its transaction anyway.
        match &mut self.0 {
            Here(local) => _ = local.session().map(Session::rollback),
            There(remote) => _ = remote.run(Action::Rollback),
            Translating(it) => _ = it.translator.end(false),
        }
    }
}

impl From<RemoteConnection> for Connection {
    fn from(remote: RemoteConnection) -> Self {
        Self(There(Box::new(remote)))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let session = self.session.take();
        if !self.process.is_current() {
            std::mem::forget(session);
        }
    }
}
