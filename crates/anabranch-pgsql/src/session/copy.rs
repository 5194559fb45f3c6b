//! The database's side of `COPY`. The formats belong to the wire.

use anabranch::{Params, Value, quote_identifier};

use super::{RowSource, Session};
use crate::command::CopySubject;
use crate::lexer::{quote_name, quote_names};
use crate::schema::{Attribute, Table};
use crate::statement::Action;
use crate::types::{Declared, cast};
use crate::{Column, Copy, Error, Prepared, Result, catalog};

/// Those named, or else all that hold data of their own.
fn copied<'a>(table: &'a Table, names: &[String]) -> Result<Vec<&'a Attribute>> {
    let is_stored = |column: &&Attribute| column.generated.is_none() && !column.is_hidden;
    if names.is_empty() {
        return Ok(table.columns.iter().filter(is_stored).collect());
    }
    let column = |(at, name): (usize, &String)| match &table.columns[table.require(name)?] {
        _ if names[..at].contains(name) => {
            Err(Error::new("42701", format!("column \"{name}\" specified more than once")))
        }
        column if column.generated.is_some() => {
            Err(Error::new("42P10", format!("column \"{name}\" is a generated column")))
        }
        column => Ok(column),
    };
    names.iter().enumerate().map(column).collect()
}

fn describe(column: &&Attribute) -> Column {
    let Declared(kind, modifier) = column.shown();
    Column { kind, modifier, ..Column::text(&column.name) }
}

impl Session {
    pub(super) fn prepare_copy(&mut self, mut copy: Copy, subject: CopySubject) -> Result<Action> {
        let text = match subject {
            CopySubject::Query(text) => text,
            CopySubject::Table(path, wanted) if copy.is_in => {
                let schema = self.schema()?;
                copy.columns = copied(schema.find(&path)?, &wanted)?.iter().map(describe).collect();
                return Ok(Action::CopyIn(path, copy));
            }
            CopySubject::Table(path, wanted) => {
                let schema = self.schema()?;
                let table = schema.find(&path)?;
                let columns = copied(table, &wanted)?.into_iter();
                let names: Vec<_> = columns.map(|it| quote_identifier(&it.name)).collect();
                format!("SELECT {} FROM {}", names.join(", "), table.qualified())
            }
        };
        let query = self.reading_query(&text, &[], "COPY")?;
        if !query.translation.parameters.is_empty() {
            return Err(Error::new("42P02", "there is no parameter $1"));
        }
        copy.columns = query.translation.columns.clone().unwrap_or_default();
        Ok(Action::CopyOut(query, copy))
    }

    /// Runs a `COPY FROM`, and returns its tag.
    pub fn copy_in(&mut self, prepared: &Prepared, source: &mut RowSource<'_>) -> Result<String> {
        let Action::CopyIn(path, copy) = &*prepared.0 else {
            return Err(Error::new("08P01", "only COPY FROM takes rows from the client"));
        };
        self.require_working()?;
        self.schemas.follow(&self.settings);
        self.begin_writing_rows("COPY FROM")?;
        let schema = self.schema()?;
        let names: Vec<_> = copy.columns.iter().map(|column| column.name.clone()).collect();
        let table = schema.find(path)?;
        let columns = copied(table, &names)?;
        if !columns.iter().map(describe).eq(copy.columns.iter().cloned()) {
            return Err(Error::new("40001", "the table has changed since the COPY was prepared"));
        }
        let store = |(value, column): (Value, &&Attribute)| match column.declared {
            // SQLite would generate an id.
            _ if column.is_generated_key() && value == Value::Null => {
                let message = format!("NOT NULL constraint failed: {}.{}", table.name, column.name);
                Err(Error::new("23502", message))
            }
            Some(declared) => cast::store(&value, declared),
            None => Ok(value),
        };
        let rows = std::iter::from_fn(|| source().transpose()).map(|row| {
            let values: Result<Vec<_>> = row?.into_iter().zip(&columns).map(store).collect();
            Ok(Params::from(values?))
        });
        let (name, marks) = (quote_name(&table.name), vec!["?"; names.len()].join(", "));
        let insert = format!("INSERT INTO {name} ({}) VALUES ({marks})", quote_names(&names));
        let fill = || self.connection.execute_many(&insert, rows);
        match catalog::with_session(&schema, &mut self.settings, fill) {
            Ok(rows) => {
                self.check_immediate_keys().map(|()| format!("COPY {}", rows.changed.unwrap_or(0)))
            }
            Err(error) => Err(schema.explain(error.into(), Some(&table.name))),
        }
    }
}
