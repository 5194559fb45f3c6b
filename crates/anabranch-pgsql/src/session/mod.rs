//! One client's session.

use std::time::Duration;

use anabranch::{Connection, Database, Value};

use crate::{Column, Error, Prepared, Result, Statement, Type};

/// Takes a result's rows one by one. An error stops the statement, and is its outcome.
pub type RowSink<'a> = dyn FnMut(Vec<Value>) -> Result<()> + 'a;
/// Gives the rows of a `COPY FROM`, then `None`.
pub type RowSource<'a> = dyn FnMut() -> Result<Option<Vec<Value>>> + 'a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Idle,
    InTransaction,
    Failed,
}

/// What the wire must pass on or do, beside a statement's result.
#[derive(Clone, Debug)]
pub enum Event {
    Notice(Error),
    Warning(Error),
    /// For a `ParameterStatus` message.
    Setting(&'static str, String),
    /// Forget the prepared statement with this name, or all of them.
    Deallocate(Option<String>),
}

pub struct Session {
    connection: Connection,
    events: Vec<Event>,
}

impl Session {
    /// `database` is a branch, or `branch@point`. `parameters` are those of the startup message.
    pub fn open(db: Database, database: &str, _parameters: &[(String, String)]) -> Result<Self> {
        let settings = [
            ("server_version", "15.0"),
            ("client_encoding", "UTF8"),
            ("DateStyle", "ISO, MDY"),
            ("integer_datetimes", "on"),
            ("standard_conforming_strings", "on"),
        ];
        let events = settings.map(|(name, value)| Event::Setting(name, value.into())).into();
        Ok(Self { connection: db.branch(database)?.connect()?, events })
    }

    pub fn prepare(&mut self, statement: &Statement, given: &[Option<Type>]) -> Result<Prepared> {
        let (sql, mut columns) = (statement.0.clone(), None);
        let parameters = given.iter().map(|kind| kind.unwrap_or(Type::Text)).collect();
        if sql.to_ascii_lowercase().starts_with("select") {
            let nulls = vec![Value::Null; given.len()];
            let names = self.connection.stream(&sql, nulls, &mut |_| Ok(false))?.columns;
            let column = |name| Column { name, kind: Type::Text, modifier: -1 };
            columns = Some(names.into_iter().map(column).collect());
        }
        Ok(Prepared { sql, parameters, columns })
    }

    pub fn execute(
        &mut self,
        prepared: &Prepared,
        values: Vec<Value>,
        _more: bool,
        sink: &mut RowSink<'_>,
    ) -> Result<String> {
        self.connection.stream(&prepared.sql, values, &mut |row| Ok(sink(row).map(|()| true)?))?;
        Ok("SELECT 0".into())
    }

    pub fn copy_in(&mut self, _: &Prepared, _more: bool, _: &mut RowSource<'_>) -> Result<String> {
        Err(Error::unsupported("COPY"))
    }

    pub fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    pub fn fail(&mut self) {}

    pub fn status(&self) -> Status {
        if self.connection.in_transaction() { Status::InTransaction } else { Status::Idle }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        None
    }
}
