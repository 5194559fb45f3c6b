//! SQL on a branch, a snapshot or a private fork, wherever the database is.

use std::time::Instant;

use anabranch_store::{Error, ErrorKind, Result, interrupt};

use super::connection::Connection;
use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Action, Call, Place, Run, RunConfined};
use crate::sql::{Confinement, Mode, Params, Rows, Target};

pub(super) struct Statements {
    pub db: Database,
    pub target: Located<Target, Place>,
}

impl Statements {
    pub fn execute(self, sql: &str, params: Params) -> Result<Rows> {
        match self.target {
            Here(target) => self.db.on_current_storage(|engine| {
                self.db
                    .session_in(engine, target.clone(), Mode::Single, None)?
                    .execute(sql, &params)
            }),
            There(place) => Run { place, action: Action::Execute(sql.to_owned(), params) }
                .send(self.db.remote()?),
        }
    }

    pub fn execute_unwatched(self, sql: &str, params: Params) -> Result<Rows> {
        match self.target {
            Here(target) => {
                let mut session = self.db.session(target, Mode::Single, None)?;
                session.is_unwatched = true;
                session.execute(sql, &params)
            }
            There(place) => Run { place, action: Action::ExecuteUnwatched(sql.to_owned(), params) }
                .send(self.db.remote()?),
        }
    }

    pub fn execute_many(
        self,
        sql: &str,
        mut rows: impl Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        match self.target {
            Here(target) => {
                self.db.session(target, Mode::Autocommit, None)?.execute_many(sql, rows)
            }
            There(place) => place.execute_many(self.db.remote()?, sql, &mut rows),
        }
    }

    pub fn execute_script(self, script: &str) -> Result<()> {
        match self.target {
            Here(target) => {
                self.db.session(target, Mode::Single, None)?.execute_script(script, None)
            }
            There(place) => {
                let action = Action::Script(script.to_owned(), false);
                Run { place, action }.send(self.db.remote()?).map(drop)
            }
        }
    }

    pub fn execute_confined(self, sql: &str, params: Params, limits: Confinement) -> Result<Rows> {
        let mut session = match self.target {
            Here(target) => self.db.session(target, Mode::Single, None)?,
            There(place) => {
                return RunConfined { place, sql: sql.to_owned(), params, limits }
                    .send(self.db.remote()?);
            }
        };
        let started = Instant::now();
        session.confinement = Some(limits);
        let is_late = move || started.elapsed() > limits.timeout;
        match interrupt::also(is_late, || session.execute(sql, &params)) {
            Err(error) if error.kind() == ErrorKind::Interrupted && is_late() => Err(Error::limit(
                format!("the statement ran for more than {:?}, and was stopped", limits.timeout),
            )),
            Ok(Rows { changed: Some(count), .. }) if count > limits.max_changes => {
                Err(Error::limit(format!(
                    "the statement would change {count} rows, and the limit is {}",
                    limits.max_changes
                )))
            }
            result => result,
        }
    }

    pub fn connect(self) -> Result<Connection> {
        match self.target {
            Here(target) => Connection::local(&self.db, target, Mode::Autocommit, None),
            There(place) => Connection::remote(&self.db, place),
        }
    }

    /// A connection with the rules of [`Self::execute`].
    pub fn for_one_call(self) -> Result<Connection> {
        Connection::local(&self.db, self.target.here()?.clone(), Mode::Single, None)
    }
}
