//! Connections and transactions: SQL that lasts longer than one call.

use anabranch_store::process::Process;

use super::database::Database;
use crate::sql::{Mode, Session, Target};
use crate::{Error, Params, Result, RowSink, Rows, Value};

impl Database {
    pub(super) fn session(
        &self,
        mut target: Target,
        mode: Mode,
        message: Option<&str>,
    ) -> Result<Session> {
        let (engine, info) = (self.engine()?, self.commit_info(message));
        info.validate()?;
        if let Some(past) = target.past.as_mut().filter(|past| !past.is_from(&engine.store)) {
            // It was inherited through `fork()`.
            *past = engine.store.snapshot(past.commit.id)?;
        }
        Ok(Session::new(engine.sql.clone(), target, mode, info))
    }
}

/// A connection to one branch or snapshot. Dropping it rolls back what it has not committed.
pub struct Connection {
    db: Database,
    target: Target,
    session: Option<Session>,
    process: Process,
}

impl Connection {
    pub(super) fn new(db: &Database, target: Target) -> Result<Self> {
        Self::with_session(db, target, Mode::Autocommit, None)
    }

    fn with_session(
        db: &Database,
        target: Target,
        mode: Mode,
        message: Option<&str>,
    ) -> Result<Self> {
        let session = Some(db.session(target.clone(), mode, message)?);
        Ok(Self { db: db.clone(), target, session, process: Process::current() })
    }

    pub(super) fn session(&mut self) -> Result<&mut Session> {
        let session = self.session.as_mut().expect("only taken on drop");
        if self.process.is_current() {
            return match self.db.engine() {
                Ok(_) => Ok(session),
                Err(closed) => {
                    session.rollback();
                    Err(closed)
                }
            };
        }
        let had_transaction = session.in_transaction();
        let fresh = self.db.session(self.target.clone(), session.mode, None)?;
        std::mem::forget(std::mem::replace(session, fresh));
        self.process = Process::current();
        if had_transaction {
            return Err(Error::invalid(
                "the transaction was begun before fork(), and stays with the parent process",
            ));
        }
        Ok(session)
    }

    /// Makes the first write begin a transaction that lasts until [`Self::commit`], as PEP 249 asks.
    /// Otherwise each statement outside `BEGIN` commits by itself.
    pub fn set_implicit_transactions(&mut self, implicit: bool) -> Result<()> {
        self.session()?.mode = if implicit { Mode::Implicit } else { Mode::Autocommit };
        Ok(())
    }

    /// Sets the message of the commits that follow.
    pub fn set_message(&mut self, message: Option<&str>) -> Result<()> {
        let info = self.db.commit_info(message);
        info.validate()?;
        self.session()?.info = info;
        Ok(())
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.session()?.execute(sql, &params.into())
    }

    /// Hands the rows to `sink` instead of gathering them: a query's as they are found, and those of
    /// a write once it has taken effect.
    pub fn stream(
        &mut self,
        sql: &str,
        params: impl Into<Params>,
        sink: &mut RowSink<'_>,
    ) -> Result<Rows> {
        self.session()?.stream(sql, &params.into(), sink)
    }

    /// Runs one statement for every row, or for none.
    pub fn execute_many(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.session()?.execute_many(sql, rows.into_iter())
    }

    /// Runs several statements, handing each one's result to `report`. Outside a transaction they
    /// make one commit, unless they begin transactions of their own.
    pub fn execute_script(
        &mut self,
        script: &str,
        report: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        self.session()?.execute_script(script, report)
    }

    /// Adds a function for this connection alone. With `arguments` at -1 it takes any number.
    pub fn create_function(
        &mut self,
        name: &str,
        arguments: i32,
        deterministic: bool,
        function: impl Fn(Vec<Value>) -> Result<Value> + Send + 'static,
    ) -> Result<()> {
        self.session()?.create_function(name, arguments, deterministic, function)
    }

    pub fn in_transaction(&self) -> bool {
        self.process.is_current() && self.session.as_ref().is_some_and(Session::in_transaction)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.session()?.commit()
    }

    pub fn rollback(&mut self) {
        if let Ok(session) = self.session() {
            session.rollback();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let session = self.session.take();
        if !self.process.is_current() {
            std::mem::forget(session);
        }
    }
}

/// One transaction, which holds its branch's write lock. Dropping it rolls it back.
pub struct Transaction(pub(super) Connection);

impl Transaction {
    pub(super) fn begin(db: &Database, target: Target, message: Option<&str>) -> Result<Self> {
        let mut connection = Connection::with_session(db, target, Mode::Managed, message)?;
        connection.session()?.begin()?;
        Ok(Self(connection))
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.0.execute(sql, params)
    }

    pub fn execute_many(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.0.execute_many(sql, rows)
    }

    pub fn execute_script(&mut self, script: &str) -> Result<()> {
        self.0.execute_script(script, |_| Ok(()))
    }

    pub fn commit(mut self) -> Result<()> {
        self.0.commit()
    }
}
