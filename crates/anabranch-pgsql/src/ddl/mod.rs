//! Changes of the schema, and `TRUNCATE`. They run in a transaction that holds the lock, and an
//! error fails that transaction, so one that takes several steps is still all or nothing.
//!
//! What is stored is plain SQLite, which the embedded API can use, diff and merge.

mod alter;
mod columns;
mod constraints;
mod create;
mod drop;
mod index;
mod rebuild;
mod view;

use std::sync::Arc;

use anabranch::Connection;
use jiff::civil::DateTime;

use crate::lexer::{Reader, Syntax};
use crate::schema::{Schema, Table, TableKind, own_name};
use crate::settings::Settings;
use crate::translate::Environment;
use crate::{Error, Result};

pub(crate) struct Definer<'a> {
    pub connection: &'a mut Connection,
    pub settings: &'a mut Settings,
    pub schema: Arc<Schema>,
    /// When the transaction began.
    pub now: DateTime,
    pub has_temporary: &'a mut bool,
    pub notices: Vec<Error>,
}

impl Definer<'_> {
    /// Returns the command's tag.
    pub fn run(&mut self, sql: &str) -> Result<String> {
        self.statement(&mut Reader::new(sql, Syntax::Postgres)).map_err(|error| {
            let is_constraint = error.code.starts_with("23") && self.refresh().is_ok();
            if is_constraint { self.schema.explain(error, None) } else { error }
        })
    }

    fn statement(&mut self, words: &mut Reader<'_>) -> Result<String> {
        let verb = words.take()?.text.to_ascii_uppercase();
        if verb == "TRUNCATE" {
            return self.truncate(words).map(|()| "TRUNCATE TABLE".into());
        }
        let creates = verb == "CREATE";
        let replaces = creates && words.eat("or replace");
        let is_temporary = creates && words.eat_any(&["temporary", "temp"]).is_some();
        // An unlogged table may lose its rows in a crash, and need not.
        let is_unlogged = creates && !is_temporary && words.eat("unlogged");
        let is_unique = creates && words.eat("unique");
        let what = words.take()?.text.to_ascii_uppercase();
        match (verb.as_str(), what.as_str()) {
            ("CREATE", "TABLE") if !replaces && !is_unique => {
                return self.create_table(words, is_temporary);
            }
            ("CREATE", "VIEW") if !is_unlogged && !is_unique => {
                self.create_view(words, is_temporary, replaces)?;
            }
            ("CREATE", "INDEX") if !(replaces || is_temporary || is_unlogged) => {
                self.create_index(words, is_unique)?;
            }
            ("CREATE", "TABLE" | "VIEW" | "INDEX") => {
                return Err(Error::syntax(format!("syntax error at or near \"{what}\"")));
            }
            ("ALTER", "TABLE") => self.alter_table(words)?,
            ("ALTER", "INDEX") => self.alter_index(words)?,
            ("DROP", "TABLE" | "VIEW" | "INDEX") => self.drop(words, &what.to_ascii_lowercase())?,
            (_, "MATERIALIZED") => return Err(Error::unsupported("a MATERIALIZED VIEW")),
            _ => return Err(Error::unsupported(format!("{verb} {what}"))),
        }
        Ok(format!("{verb} {what}"))
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute(sql, ()).map(drop)?)
    }

    /// Reads the schema again, for the next step.
    fn refresh(&mut self) -> Result<()> {
        self.schema = Arc::new(Schema::read(self.connection, *self.has_temporary)?);
        Ok(())
    }

    fn translating<T>(&mut self, work: impl FnOnce(Environment<'_>) -> Result<T>) -> Result<T> {
        let external = &mut |name: &str| Ok(self.connection.external_columns(name)?);
        work(Environment { schema: &self.schema, external })
    }

    fn notice(&mut self, message: String) {
        self.notices.push(Error::new("00000", message));
    }

    /// What `IF EXISTS` and `IF NOT EXISTS` do: they turn an error into a notice.
    fn skip_if(&mut self, is_allowed: bool, error: Error) -> Result<()> {
        if !is_allowed {
            return Err(error);
        }
        self.notices.push(Error::new(error.code, format!("{error}, skipping")));
        Ok(())
    }

    /// An error if a table, a view or an index has this name.
    fn require_free(&self, name: &str) -> Result<()> {
        if !self.schema.is_taken(name) {
            return Ok(());
        }
        Err(Error::new("42P07", format!("relation \"{name}\" already exists")))
    }

    /// A copy of an ordinary table.
    fn table(&self, path: &[String]) -> Result<Table> {
        let table = self.schema.find(path)?;
        if table.kind != TableKind::Table {
            return Err(wrong_kind(&table.name, "an ordinary table"));
        }
        Ok(table.clone())
    }
}

fn wrong_kind(name: &str, wanted: &str) -> Error {
    Error::new("42809", format!("\"{name}\" is not {wanted}"))
}

/// The name of something new.
fn new_name(words: &mut Reader<'_>) -> Result<String> {
    match &words.path()?[..] {
        [schema, _] if schema == "pg_temp" => {
            Err(Error::unsupported("creating in pg_temp").with_hint("Use CREATE TEMPORARY."))
        }
        path => own_name(path).map(str::to_owned),
    }
}

/// Refuses whatever comes next, by its own words.
fn refusal(words: &mut Reader<'_>, context: &str) -> Error {
    match words.until(|token| token.is(",")) {
        "" => words.unexpected(),
        clause => Error::unsupported(format!("{context} ... {clause}")),
    }
}

fn require_end(words: &mut Reader<'_>, context: &str) -> Result<()> {
    if words.is_done() { Ok(()) } else { Err(refusal(words, context)) }
}

fn cascades(words: &mut Reader<'_>) -> bool {
    words.eat_any(&["cascade", "restrict"]) == Some("cascade")
}

/// `WITH (fillfactor = n)` is about room for old versions of rows, and SQLite keeps none.
fn storage_options(words: &mut Reader<'_>) -> Result<()> {
    if !words.eat("with (") {
        return Ok(());
    }
    words.list(",", |words| match words.name()?.as_str() {
        "fillfactor" => words.expect("=").and_then(|()| words.take()),
        other => Err(Error::unsupported(format!("the storage parameter {other}"))),
    })?;
    words.expect(")")
}
