//! Giving a schema other names, so that its definitions can be compared with another's.
//!
//! A rename rewrites every index, view, trigger and constraint that mentions the name. SQLite
//! knows how, so it is asked to, on a draft that is then thrown away.

use std::sync::Arc;

use anabranch_store::{ErrorKind, Result};
use rusqlite::Connection;

use super::reading::VolumeReader;
use super::schema::{Schema, Table};
use crate::sql::quote_identifier;

/// The names that a table and each of its columns should have. `None` for what is to be dropped.
pub(crate) struct Names {
    pub table: Arc<Table>,
    pub name: Option<String>,
    pub columns: Vec<Option<String>>,
    /// The columns that it is to gain.
    pub added: Vec<String>,
}

/// The name of something that is to be dropped, and whose own name is needed.
pub(crate) fn set_aside(name: &str) -> String {
    format!("{name} (dropped)")
}

/// Steps from old names to new ones, going through a spare name where the new one is taken.
fn steps<'a>(
    names: impl Iterator<Item = (&'a String, &'a Option<String>)> + Clone,
    added: &[String],
) -> Vec<(String, String)> {
    let (mut first, mut last) = (Vec::new(), Vec::new());
    let is_wanted = |name: &str| {
        names
            .clone()
            .flat_map(|(_, new)| new)
            .chain(added)
            .any(|new| new.eq_ignore_ascii_case(name))
    };
    for (old, new) in names.clone().filter(|(old, new)| Some(*old) != new.as_ref()) {
        let mut current = old.clone();
        if is_wanted(old) {
            current = set_aside(old);
            first.push((old.clone(), current.clone()));
        }
        last.extend(new.clone().map(|new| (current, new)));
    }
    first.extend(last);
    first
}

pub(crate) fn statements(all: &[Names]) -> Vec<String> {
    let (quote, mut statements) = (quote_identifier, Vec::new());
    for Names { table, columns, added, .. } in all {
        for (old, new) in steps(table.names.iter().zip(columns), added) {
            statements.push(format!(
                "ALTER TABLE {} RENAME COLUMN {} TO {}",
                quote(&table.name),
                quote(&old),
                quote(&new)
            ));
        }
    }
    for (old, new) in steps(all.iter().map(|names| (&names.table.name, &names.name)), &[]) {
        statements.push(format!("ALTER TABLE {} RENAME TO {}", quote(&old), quote(&new)));
    }
    statements
}

pub(crate) fn run(db: &Connection, statements: &[String]) -> Result<()> {
    statements.iter().try_for_each(|statement| Ok(db.execute_batch(statement)?))
}

/// The schema under the new names, with its tables in the same order.
pub(crate) fn renamed(reading: &VolumeReader, names: &[Names]) -> Result<Arc<Schema>> {
    let statements = statements(names);
    if statements.is_empty() {
        return Ok(reading.schema.clone());
    }
    let scratch = reading.readers().open_writable(&reading.volume)?;
    let read = || Schema::read(&scratch, reading.schema.catalog.clone());
    match run(&scratch, &statements).and_then(|()| read()).map_err(|error| scratch.explain(error)) {
        // A broken view stops any rename. Definitions then merely look more different than they are.
        Err(error) if error.kind() == ErrorKind::Sql => Ok(reading.schema.clone()),
        schema => schema.map(Arc::new),
    }
}

/// The table of `renamed` that is `table` of `original`.
pub(crate) fn counterpart<'a>(
    original: &Schema,
    renamed: &'a Schema,
    table: &Arc<Table>,
) -> &'a Arc<Table> {
    let index = original.tables.iter().position(|candidate| Arc::ptr_eq(candidate, table));
    &renamed.tables[index.expect("the table is of this schema")]
}
