//! SQL on a branch, a snapshot or a private fork, wherever the database is.

use std::time::Instant;

use anabranch_store::{Error, ErrorKind, Result, interrupt};

use super::connection::Connection;
use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Action, Call, Place, Run, RunConfined};
use super::translation::Rules;
use crate::sql::{Confinement, Mode, Params, Rows, Target};

/// Runs SQL in one dialect. Its methods are those of [`Branch`](super::Branch).
pub struct Statements {
    pub(super) db: Database,
    pub(super) target: Located<Target, Place>,
    pub(super) is_postgres: bool,
}

impl Statements {
    fn send(&self, place: &Place, action: Action) -> Result<Rows> {
        Run { place: place.clone(), action, is_postgres: self.is_postgres }.send(self.db.remote()?)
    }

    pub fn execute(self, sql: &str, params: Params) -> Result<Rows> {
        match &self.target {
            There(place) => self.send(place, Action::Execute(sql.to_owned(), params)),
            Here(_) if self.is_postgres => self.for_one_call()?.execute(sql, params),
            Here(target) => self.db.on_current_storage(|engine| {
                self.db
                    .session_in(engine, target.clone(), Mode::Single, None)?
                    .execute(sql, &params)
            }),
        }
    }

    pub fn execute_unwatched(self, sql: &str, params: Params) -> Result<Rows> {
        match &self.target {
            There(place) => self.send(place, Action::ExecuteUnwatched(sql.to_owned(), params)),
            Here(_) => self.for_one_call()?.execute_unwatched(sql, params),
        }
    }

    pub fn execute_many(
        self,
        sql: &str,
        mut rows: impl Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        match self.target {
            There(place) => place.execute_many(self.db.remote()?, self.is_postgres, sql, &mut rows),
            Here(_) if self.is_postgres => self.for_one_call()?.execute_many(sql, rows),
            Here(target) => {
                self.db.session(target, Mode::Autocommit, None)?.execute_many(sql, rows)
            }
        }
    }

    pub fn execute_script(self, script: &str) -> Result<()> {
        match &self.target {
            There(place) => self.send(place, Action::Script(script.to_owned(), false)).map(drop),
            Here(_) => self.for_one_call()?.run_script(script),
        }
    }

    /// In SQLite's dialect, the caller undoes a statement that has changed too many rows.
    #[doc(hidden)]
    pub fn execute_confined(self, sql: &str, params: Params, limits: Confinement) -> Result<Rows> {
        let Self { db, target, is_postgres } = self;
        let mut connection = match target {
            There(place) => {
                let sql = sql.to_owned();
                return RunConfined { place, sql, params, limits, is_postgres }.send(db.remote()?);
            }
            Here(target) if is_postgres => {
                let rules =
                    Rules { is_one_call: true, confinement: Some(limits), ..Rules::default() };
                Connection::translating(&db, target, rules)?
            }
            Here(target) => {
                let mut connection = Connection::local(&db, target, Mode::Single, None)?;
                connection.session()?.confinement = Some(limits);
                connection
            }
        };
        let started = Instant::now();
        let is_late = move || started.elapsed() > limits.timeout;
        match interrupt::also(is_late, || connection.execute(sql, params)) {
            Err(error) if error.kind() == ErrorKind::Interrupted && is_late() => Err(Error::limit(
                format!("the statement ran for more than {:?}, and was stopped", limits.timeout),
            )),
            result => result.and_then(|rows| limits.require_few_changes(&rows).map(|()| rows)),
        }
    }

    pub fn connect(self) -> Result<Connection> {
        match self.target {
            There(place) => Connection::remote(&self.db, place, self.is_postgres),
            Here(target) if self.is_postgres => {
                Connection::translating(&self.db, target, Rules::default())
            }
            Here(target) => Connection::local(&self.db, target, Mode::Autocommit, None),
        }
    }

    /// A connection with the rules of [`Self::execute`].
    pub(super) fn for_one_call(self) -> Result<Connection> {
        let target = self.target.here()?.clone();
        if self.is_postgres {
            let rules = Rules { is_one_call: true, ..Rules::default() };
            return Connection::translating(&self.db, target, rules);
        }
        Connection::local(&self.db, target, Mode::Single, None)
    }
}
