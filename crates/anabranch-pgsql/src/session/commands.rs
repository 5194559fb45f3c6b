//! Carrying out the statements that are neither queries nor changes of rows.

use super::cache::Schemas;
use super::{Event, RowSink, Session, Status};
use crate::command::{Assignments, Command};
use crate::ddl::{self, Definer};
use crate::lexer::quote_name;
use crate::{Column, Error, Result, settings};

impl Session {
    pub(super) fn columns_of(&self, command: &Command) -> Option<Vec<Column>> {
        match command {
            Command::Show(Some(name)) => Some(vec![Column::text(&settings::spelling(name))]),
            Command::Show(None) => Some(["name", "setting"].map(Column::text).into()),
            Command::Fetch { name, is_move: false, .. } => {
                self.cursors.columns(name).map(Vec::from)
            }
            _ => None,
        }
    }

    /// `columns` are those that the client was told of.
    pub(super) fn command(
        &mut self,
        command: &Command,
        columns: Option<&[Column]>,
        sink: &mut RowSink<'_>,
    ) -> Result<String> {
        let tag = match command {
            Command::Begin(tag, modes) => self.begin(modes).map(|()| *tag)?,
            Command::Commit { chain } => self.end(self.status() != Status::Failed, *chain)?,
            Command::Rollback { chain } => self.end(false, *chain)?,
            Command::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            Command::Release(name) => self.release(name).map(|()| "RELEASE")?,
            Command::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            Command::Set { tag, assignments, is_local } => {
                self.set(assignments, *is_local).map(|()| *tag)?
            }
            Command::ResetAll => {
                self.settings.reset_all();
                "RESET"
            }
            Command::Show(name) => self.show(name.as_deref(), sink).map(|()| "SHOW")?,
            Command::Deallocate(name) => {
                self.events.push(Event::Deallocate(name.clone()));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            Command::Discard(what) => {
                return self.discard(what).map(|()| format!("DISCARD {what}"));
            }
            // LISTEN is refused, so there is nothing to stop.
            Command::Unlisten => "UNLISTEN",
            Command::CreateDatabase { name, template } => {
                self.create_database(name, template.as_deref()).map(|()| "CREATE DATABASE")?
            }
            Command::DropDatabase { name, if_exists } => {
                self.drop_database(name, *if_exists).map(|()| "DROP DATABASE")?
            }
            Command::SetConstraints { names, is_immediate } => {
                self.set_constraints(names, *is_immediate).map(|()| "SET CONSTRAINTS")?
            }
            Command::Fetch { name, motion, is_move: true } => {
                return Ok(format!("MOVE {}", self.cursors.fetch(name, *motion)?.count()));
            }
            Command::Fetch { name, motion, .. } => {
                if self.cursors.columns(name).is_some_and(|now| Some(now) != columns) {
                    return Err(Error::new("0A000", "cached plan must not change result type"));
                }
                let mut rows = self.cursors.fetch(name, *motion)?;
                let count = rows.try_fold(0, |count, row| sink(row.clone()).map(|()| count + 1))?;
                return Ok(format!("FETCH {count}"));
            }
            Command::Close(name) => self.cursors.close(name.as_deref())?,
            Command::Lock(tables) => {
                self.require_block("LOCK TABLE")?;
                self.begin_writing("LOCK TABLE")?;
                self.names_of(tables).map(|_| "LOCK TABLE")?
            }
            Command::Tidy { tag, analyzes, tables } => {
                self.tidy(*analyzes, tables).map(|()| *tag)?
            }
            Command::Administer(tag, sql) => {
                self.require_no_transaction(tag)?;
                self.connection.execute(sql, ()).map(|_| tag.as_str())?
            }
            Command::Define(sql) => return self.define(sql),
            Command::Copy(..) | Command::Declare { .. } => {
                unreachable!("they have their own actions")
            }
        };
        Ok(tag.to_owned())
    }

    fn begin(&mut self, modes: &Assignments) -> Result<()> {
        if self.status() == Status::InTransaction {
            self.warn("25001", "there is already a transaction in progress");
        }
        self.transaction().status = Status::InTransaction;
        self.set(modes, true)
    }

    fn end(&mut self, commits: bool, chain: bool) -> Result<&'static str> {
        if chain {
            self.require_block("AND CHAIN")?;
        } else if self.status() == Status::Idle {
            self.warn("25P01", "there is no transaction in progress");
        }
        let modes = chain.then(|| self.settings.modes());
        if commits {
            self.commit()?;
        } else {
            self.rollback();
        }
        modes.map(|modes| self.begin(&modes)).transpose()?;
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    fn set(&mut self, assignments: &Assignments, is_local: bool) -> Result<()> {
        if is_local && self.status() == Status::Idle {
            self.warn("25P01", "SET LOCAL and SET TRANSACTION end with their transaction block");
        }
        let mut changed = self.settings.clone();
        for (name, value) in assignments {
            changed.set(name, value.as_deref(), is_local)?;
        }
        let is_loosened = self.settings.is_read_only() && !changed.is_read_only();
        let level = "transaction_isolation";
        if self.transaction().has_queried
            && (is_loosened || changed.get(level)? != self.settings.get(level)?)
        {
            return Err(Error::new("25001", "a transaction's mode must be set before any query"));
        }
        self.settings = changed;
        Ok(())
    }

    fn show(&self, name: Option<&str>, sink: &mut RowSink<'_>) -> Result<()> {
        match name {
            Some(name) => sink(vec![self.settings.get(name)?.into()]),
            None => settings::names()
                .try_for_each(|name| sink(vec![name.into(), self.settings.get(name)?.into()])),
        }
    }

    /// Plans are never stale, so those leave nothing to do.
    fn discard(&mut self, what: &str) -> Result<()> {
        let drops_tables = self.schemas.has_temporary && matches!(what, "ALL" | "TEMP");
        if what == "ALL" || drops_tables {
            self.require_no_block(&format!("DISCARD {what}"))?;
        }
        if drops_tables {
            self.connection.replace()?;
            self.schemas = Schemas::default();
        }
        if matches!(what, "ALL" | "SEQUENCES") {
            *self.settings.sequences() = Default::default();
        }
        if what == "ALL" {
            self.settings.reset_all();
            self.cursors.close(None)?;
            self.advisory = None;
            self.events.push(Event::Deallocate(None));
        }
        Ok(())
    }

    fn names_of(&mut self, tables: &[Vec<String>]) -> Result<Vec<String>> {
        let schema = self.schema()?;
        tables.iter().map(|path| Ok(quote_name(&schema.find(path)?.name))).collect()
    }

    /// Space is freed without being asked for, so `VACUUM` itself has nothing to do.
    fn tidy(&mut self, analyzes: bool, tables: &[Vec<String>]) -> Result<()> {
        let mut names = self.names_of(tables)?;
        if analyzes {
            self.begin_writing("ANALYZE")?;
            names.extend(tables.is_empty().then(|| "main".to_owned()));
            for name in names {
                self.connection.execute(&format!("ANALYZE {name}"), ())?;
            }
        }
        Ok(())
    }

    fn define(&mut self, sql: &str) -> Result<String> {
        let verb = sql.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let verb = verb.to_ascii_uppercase();
        self.allow_write(&verb)?;
        if let Some((tag, notice)) = ddl::needless(sql, &*self.schema()?) {
            self.events.push(Event::Notice(notice));
            return Ok(tag);
        }
        match ddl::is_temporary(sql, &*self.schema()?) {
            true => self.begin_writing_rows(&verb)?,
            false => self.begin_writing(&verb)?,
        }
        self.defining(|definer| definer.run(sql))
    }

    fn defining<T>(&mut self, work: impl FnOnce(&mut Definer<'_>) -> Result<T>) -> Result<T> {
        let mut definer = Definer {
            schema: self.schema()?,
            now: self.transaction().started_at,
            connection: &mut self.connection,
            settings: &mut self.settings,
            has_temporary: &mut self.schemas.has_temporary,
            notices: Vec::new(),
        };
        let outcome = work(&mut definer);
        self.events.extend(definer.notices.into_iter().map(Event::Notice));
        self.schemas.has_uncommitted = true;
        self.schemas.forget();
        // A query inside the statement can have called `setval`.
        self.after_statement(outcome)
    }

    /// Does what a statement has left to do: it sets sequences, and checks keys.
    pub(super) fn after_statement<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let moves = std::mem::take(&mut self.settings.sequences().moves);
        let outcome = outcome?;
        if moves.is_empty() {
            return self.check_immediate_keys().map(|()| outcome);
        }
        self.begin_writing("setval()")?;
        self.defining(|definer| {
            moves.iter().try_for_each(|(name, value, is_called)| {
                definer.set_sequence(name, *value, *is_called)
            })
        })?;
        Ok(outcome)
    }
}
