//! One client's session.
//!
//! Between statements it holds a SQLite connection only if its transaction has written, keeps a
//! snapshot, or it has temporary tables.

mod cache;
mod commands;
mod constraints;
mod copy;
mod cursors;
mod databases;
mod embedded;
mod explain;
mod query;
mod startup;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Connection, Database, Value};

use self::cache::Schemas;
use self::cursors::Cursors;
use self::transaction::Transaction;
use crate::advisory::AdvisoryLocks;
use crate::command::Command;
use crate::settings::Settings;
use crate::statement::{Action, require_room_to_read};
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
    db: Database,
    connection: Connection,
    /// Whether a merge may have to show its statements in a conflict.
    is_on_a_fork: bool,
    schemas: Schemas,
    settings: Settings,
    /// As the client last heard of them.
    reported: Option<Settings>,
    /// Every statement is in one. Outside `BEGIN` it ends at [`Self::sync`].
    transaction: Option<Transaction>,
    cursors: Cursors,
    /// Made when it is first needed, and lent to each statement.
    advisory: Option<AdvisoryLocks>,
    events: Vec<Event>,
}

impl Session {
    /// `database` is a branch, or `branch@point`. `parameters` are those of the startup message.
    pub fn open(db: Database, database: &str, parameters: &[(String, String)]) -> Result<Self> {
        let user = db.token().map_or("admin", |token| &token.role);
        let (settings, events) = startup::settings(Settings::new(database, user), parameters)?;
        let mut connection = startup::connect(&db, database)?;
        Ok(Self {
            is_on_a_fork: connection.is_on_a_fork()?,
            connection,
            db,
            schemas: Schemas::default(),
            settings,
            reported: None,
            transaction: None,
            cursors: Cursors::default(),
            advisory: None,
            events,
        })
    }

    /// `given` are the types that the client has chosen for its parameters.
    pub fn prepare(&mut self, statement: &Statement, given: &[Option<Type>]) -> Result<Prepared> {
        require_room_to_read(&statement.0.text)?;
        let command = Command::parse(&statement.0.text);
        if !matches!(&command, Ok(Some(command)) if command.ends_failure()) {
            self.require_working()?;
        }
        self.schemas.follow(&self.settings);
        let action = match command? {
            None if statement
                .0
                .text
                .get(..7)
                .is_some_and(|it| it.eq_ignore_ascii_case("explain")) =>
            {
                self.prepare_explain(&statement.0.text, given)?
            }
            None => Action::Run(self.query(statement.0.clone(), given)?),
            Some(Command::Copy(copy, subject)) => self.prepare_copy(copy, subject)?,
            Some(Command::Declare { name, query, holds }) => {
                let query = self.reading_query(&query, given, "DECLARE")?;
                Action::Declare { name, query, holds }
            }
            Some(command) => Action::Command { columns: self.columns_of(&command), command },
        };
        Ok(Prepared(Arc::new(action)))
    }

    /// Returns the command's tag. `more` is false only if [`Self::sync`] comes next.
    pub fn execute(
        &mut self,
        prepared: &Prepared,
        values: Vec<Value>,
        more: bool,
        sink: &mut RowSink<'_>,
    ) -> Result<String> {
        if !matches!(&*prepared.0, Action::Command { command, .. } if command.ends_failure()) {
            self.require_working()?;
        }
        self.transaction();
        if self.advisory.is_none() {
            self.advisory =
                Some(AdvisoryLocks::new(&self.connection.lock_owner()?, &self.settings));
        }
        self.schemas.follow(&self.settings);
        let outcome = match &*prepared.0 {
            Action::Run(query) => {
                self.run(query, values, more, sink).map(|count| format!("{} {count}", query.tag()))
            }
            Action::CopyOut(query, _) => {
                self.run(query, values, more, sink).map(|count| format!("COPY {count}"))
            }
            Action::Explain(explain) => {
                self.explain(explain, values, sink).map(|()| "EXPLAIN".into())
            }
            Action::CopyIn(..) => Err(Error::new("08P01", "COPY FROM needs rows from the client")),
            Action::Declare { name, query, holds } => self.declare(name, query, values, *holds),
            Action::Command { command, columns } => {
                return self.command(command, columns.as_deref(), sink);
            }
        };
        self.after_statement(outcome)
    }

    /// Ends a request: commits what is not inside `BEGIN`.
    pub fn sync(&mut self) -> Result<()> {
        let committed = if self.status() == Status::Idle { self.commit() } else { Ok(()) };
        self.connection.rest();
        committed
    }

    /// Those of a cursor that `DECLARE` has made.
    pub fn cursor_columns(&self, name: &str) -> Option<&[Column]> {
        self.cursors.columns(name)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        let reports = self.settings.reports(self.reported.as_ref());
        self.reported = Some(self.settings.clone());
        let mut events = std::mem::take(&mut self.events);
        events.retain(|event| match event {
            Event::Notice(_) => self.settings.shows("notice"),
            Event::Warning(_) => self.settings.shows("warning"),
            _ => true,
        });
        events.extend(reports.into_iter().map(|(name, value)| Event::Setting(name, value)));
        events
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.settings.timeout("statement_timeout")
    }

    fn warn(&mut self, code: &'static str, message: impl Into<String>) {
        self.events.push(Event::Warning(Error::new(code, message)));
    }
}
