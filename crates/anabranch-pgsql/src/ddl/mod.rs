//! Changes of the schema, and `TRUNCATE`. They run in a transaction that holds the lock, and an
//! error fails that transaction, so one that takes several steps is still all or nothing.
//!
//! What is stored is SQLite's, which the embedded API can use, diff and merge.

mod alter;
mod alter_column;
mod columns;
mod comment;
mod constraints;
mod create;
mod defaults;
mod drop;
mod enums;
mod identity;
mod index;
mod namespace;
mod rebuild;
mod sequence;
mod sequence_options;
mod truncate;
mod view;
mod words;

use std::sync::Arc;

use anabranch::Connection;
use jiff::civil::DateTime;
use serde::Serialize;

use self::words::Words;
use crate::schema::{Record, Schema, TEMPORARY, Table, TableKind};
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

const OBJECTS: &[&str] = &["TABLE", "VIEW", "INDEX", "SEQUENCE", "TYPE", "SCHEMA"];

/// The tag and the notice of a `CREATE ... IF NOT EXISTS` that has nothing to do. Programs run these
/// at each start, and they need not wait for the lock.
pub(crate) fn needless(sql: &str, schema: &Schema) -> Option<(String, Error)> {
    let words = &mut Words::new(sql).ok()?;
    words.eat_any(&["create unique", "create"])?;
    let what = words.eat_any(&["TABLE", "INDEX", "SEQUENCE", "SCHEMA"])?;
    words.eat("concurrently");
    let path = words.eat("if not exists").then(|| words.path().ok())??;
    let (name, taken) = (path.last()?, |name: String| schema.is_taken(&name));
    let (code, noun, exists) = match what {
        "SCHEMA" => ("42P06", "schema", schema.namespace(name).is_some()),
        "INDEX" => {
            let table = words.eat("on").then(|| words.path().ok())??;
            ("42P07", "relation", taken(schema.find(&table).ok()?.beside(name)))
        }
        _ => ("42P07", "relation", taken(schema.place(&path).ok()?.1)),
    };
    let notice = Error::new(code, format!("{noun} \"{name}\" already exists, skipping"));
    exists.then(|| (format!("CREATE {what}"), notice))
}

/// Whether it only makes, indexes, empties or drops one temporary table, and so needs no lock on the branch.
pub(crate) fn is_temporary(sql: &str, schema: &Schema) -> bool {
    let Ok(words) = &mut Words::new(sql) else { return false };
    if words.eat_any(&["create temp", "create temporary"]).is_some() {
        return true;
    }
    let opening = words.eat_any(&[
        "drop table if exists",
        "drop table",
        "truncate table",
        "truncate",
        "create index on",
    ]);
    let is_named =
        words.path().is_ok_and(|path| schema.find(&path).is_ok_and(|it| it.is_temporary));
    opening.is_some() && is_named && !words.eat(",")
}

impl Definer<'_> {
    /// Returns the command's tag.
    pub fn run(&mut self, sql: &str) -> Result<String> {
        self.statement(&mut Words::new(sql)?).map_err(|error| {
            let is_constraint = error.code.starts_with("23") && self.refresh().is_ok();
            if is_constraint { self.schema.explain(error, None) } else { error }
        })
    }

    fn statement(&mut self, words: &mut Words<'_>) -> Result<String> {
        if words.eat("truncate") {
            return self.truncate(words).map(|()| "TRUNCATE TABLE".into());
        }
        if words.eat("comment on") {
            return self.comment(words).map(|()| "COMMENT".into());
        }
        let verb = words.eat_any(&["CREATE", "ALTER", "DROP"]).ok_or_else(|| words.unexpected())?;
        let creates = verb == "CREATE";
        let replaces = creates && words.eat("or replace");
        let is_temporary = creates && words.eat_any(&["temporary", "temp"]).is_some();
        // An unlogged table may lose its rows in a crash, and need not.
        let is_unlogged = creates && !is_temporary && words.eat("unlogged");
        let is_unique = creates && words.eat("unique");
        let Some(what) = words.eat_any(OBJECTS) else {
            return Err(match words.name()?.to_ascii_uppercase().as_str() {
                "MATERIALIZED" => Error::unsupported("a MATERIALIZED VIEW"),
                other => Error::unsupported(format!("{verb} {other}")),
            });
        };
        if (replaces && what != "VIEW")
            || (is_unique && what != "INDEX")
            || (is_temporary && !matches!(what, "TABLE" | "VIEW" | "SEQUENCE"))
            || (is_unlogged && !matches!(what, "TABLE" | "SEQUENCE"))
        {
            return Err(Error::syntax(format!("syntax error at or near \"{what}\"")));
        }
        match (verb, what) {
            ("CREATE", "TABLE") => return self.create_table(words, is_temporary),
            ("CREATE", "VIEW") => self.create_view(words, is_temporary, replaces)?,
            ("CREATE", "INDEX") => self.create_index(words, is_unique)?,
            ("CREATE", "SEQUENCE") if is_temporary => {
                return Err(Error::unsupported("a TEMPORARY SEQUENCE"));
            }
            ("CREATE", "SEQUENCE") => self.create_sequence(words)?,
            ("CREATE", "TYPE") => self.create_enum(words)?,
            ("CREATE", _) => self.create_schema(words)?,
            ("ALTER", "TYPE") => self.alter_enum(words)?,
            ("ALTER", "SCHEMA") => self.alter_schema(words)?,
            ("ALTER", _) => self.alter_relation(words, what)?,
            _ => self.drop(words, &what.to_ascii_lowercase())?,
        }
        let tag = format!("{verb} {what}");
        words.require_end(&tag).map(|()| tag)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute(sql, ()).map(drop)?)
    }

    /// Makes or replaces it.
    fn put(&mut self, record: &Record, value: &impl Serialize) -> Result<()> {
        self.execute(&record.removal())?;
        self.execute(&record.creation(value))
    }

    /// Reads the schema again, for the next step.
    fn refresh(&mut self) -> Result<()> {
        let schema = Schema::read(self.connection, *self.has_temporary)?;
        self.schema = Arc::new(schema).under(&self.settings.search_path());
        Ok(())
    }

    /// With `view`, along the search path that it was made under.
    fn translating<T>(
        &mut self,
        view: Option<&Table>,
        work: impl FnOnce(Environment<'_>) -> Result<T>,
    ) -> Result<T> {
        let external = &mut |name: &str| Ok(self.connection.external_columns(name)?);
        let schema = view.map_or(&*self.schema, |view| self.schema.inside(view));
        work(Environment { schema, external })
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

    /// An error if a table, a view, an index or a sequence has this name.
    fn require_free(&self, name: &str) -> Result<()> {
        if !self.schema.is_taken(name) {
            return Ok(());
        }
        let message = format!("relation \"{}\" already exists", self.schema.split(name).1);
        Err(Error::new("42P07", message))
    }

    /// A table or a view to be made, with only its name.
    fn new_table(&self, path: &[String], is_temporary: bool) -> Result<Table> {
        if is_temporary {
            return match path {
                [name] if !name.contains('.') => Ok(Table::new(TEMPORARY, name.clone())),
                _ => Err(Error::new(
                    "42P16",
                    "a temporary relation cannot have a schema, or a dot in its name",
                )),
            };
        }
        let (namespace, name) = self.schema.place(path)?;
        let table = Table::new(namespace, name);
        self.require_no_capture(&table).map(|()| table)
    }

    /// The stored name for something that is renamed inside its schema.
    fn new_name_of(&self, old: &str, new: &str) -> Result<String> {
        let path = [self.schema.split(old).0, new].map(str::to_owned);
        let name = self.schema.place(&path)?.1;
        self.require_free(&name).map(|()| name)
    }

    /// A copy of an ordinary table.
    fn table(&self, path: &[String]) -> Result<Table> {
        let table = self.schema.find(path)?;
        if table.kind != TableKind::Table {
            return Err(wrong_kind(table.own_name(), "an ordinary table"));
        }
        Ok(table.clone())
    }

    /// The table as it is now, after a step that has changed it.
    fn again(&self, table: &Table) -> Result<Table> {
        self.schema.get(&table.name).cloned().ok_or_else(|| crate::schema::no_relation(&table.name))
    }
}

fn wrong_kind(name: &str, wanted: &str) -> Error {
    Error::new("42809", format!("\"{name}\" is not {wanted}"))
}
