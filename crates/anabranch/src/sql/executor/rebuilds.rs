//! Following a transaction that replaces a table by a copy, as migration tools do.
//!
//! No single statement says that it is part of a rebuild. So `DROP TABLE` leaves the rows that refer
//! to the table alone, and the commit checks that they have their parents back. And a copy of a
//! table is remembered: if it takes the place of its source, it is that table to a diff or a merge.

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::Connection;

use crate::sql::catalog::introspection::{children_of, lower};
use crate::sql::catalog::{Catalog, Counter, MergeRule};
use crate::sql::compiler::CopiedTable;
use crate::sql::syntax::quote_identifier;

#[derive(Clone, Default)]
pub(crate) struct Rebuilds {
    /// Each with the number of rows that lacked their parent in it even before.
    dropped_parents: Vec<(String, u64)>,
    copies: Vec<Copy>,
    /// Each is a table, with a column's old and new name.
    pub renamed: Vec<(String, [String; 2])>,
}

#[derive(Clone)]
struct Copy {
    /// The ids of the two tables.
    from: u64,
    into: u64,
    /// That of the source. A table that takes its place takes this over.
    counter: Counter,
    /// Each with the id that it will then have.
    columns: Vec<(String, u64)>,
    /// Those that have the name of a column of the source, but not its values.
    replaced: Vec<String>,
    /// Each is a column's old and new name, and its rule.
    renamed: Vec<([String; 2], Option<MergeRule>)>,
}

/// How many rows refer to a row that `parent` lacks, and a table that has some.
fn orphans_of(db: &Connection, parent: &str) -> Result<(u64, String)> {
    let (mut count, mut example) = (0, String::new());
    for child in children_of(db, parent)? {
        let table = quote_identifier(&child);
        // Its foreign key need not even fit the parent's columns yet.
        if !db.prepare(&format!("SELECT 1 FROM main.{table}"))?.exists([])? {
            continue;
        }
        let mut check = db.prepare(&format!("PRAGMA main.foreign_key_check({table})"))?;
        let (mut rows, known) = (check.raw_query(), count);
        while let Some(row) = rows.next()? {
            count += u64::from(lower(row, 2)?.is_some_and(|it| it == parent));
        }
        if count > known {
            example = child;
        }
    }
    Ok((count, example))
}

impl Rebuilds {
    /// Whether the commit has nothing to check.
    pub fn is_empty(&self) -> bool {
        self.dropped_parents.is_empty() && self.renamed.is_empty()
    }

    /// Call it before the table is dropped.
    pub(super) fn note_dropped_parent(&mut self, db: &Connection, table: &str) -> Result<()> {
        if self.dropped_parents.iter().all(|(known, _)| known != table) {
            match orphans_of(db, table) {
                // A foreign key that does not fit its parent was not enforced before either.
                Err(error) if error.kind() == ErrorKind::Sql => {}
                found => self.dropped_parents.push((table.to_owned(), found?.0)),
            }
        }
        Ok(())
    }

    pub(super) fn note_copy(&mut self, copy: &CopiedTable, catalog: &Catalog) {
        let CopiedTable { from, into, .. } = copy;
        let (mut columns, mut renamed) = (Vec::new(), Vec::new());
        for (new, old) in &copy.columns {
            let own_id = || catalog.column_id(into, new);
            let id = old.as_ref().map_or_else(own_id, |old| catalog.column_id(from, old));
            columns.push((new.clone(), id));
            if let Some(old) = old.as_ref().filter(|old| *old != new) {
                renamed.push(([old.clone(), new.clone()], catalog.rule(from, old)));
            }
        }
        let (counter, from, into) =
            (catalog.counter(from), catalog.table_id(from), catalog.table_id(into));
        self.copies.retain(|known| (known.from, known.into) != (from, into));
        let replaced = copy.replaced.clone();
        self.copies.push(Copy { from, into, counter, columns, replaced, renamed });
    }

    /// After a change of the schema, finishes the copies that have now replaced their sources.
    pub(super) fn follow(&mut self, catalog: &mut Catalog) {
        let Self { copies, renamed, .. } = self;
        copies.retain(|copy| {
            let Some(table) = catalog.table_with_id(copy.into).map(str::to_owned) else {
                return false;
            };
            if catalog.table_with_id(copy.from).is_some() || catalog.counter(&table) != copy.counter
            {
                return true;
            }
            catalog.set_ids(&table, copy.from, copy.columns.clone());
            copy.replaced.iter().for_each(|column| catalog.vacancies.vacate(&table, column));
            for (names @ [old, new], rule) in &copy.renamed {
                catalog.set_rule(&table, old, None);
                catalog.set_rule(&table, new, *rule);
                renamed.push((table.clone(), names.clone()));
            }
            false
        });
    }

    /// Fails if dropping a table has left rows without their parents.
    pub fn require_parents(&self, db: &Connection) -> Result<()> {
        for (parent, before) in &self.dropped_parents {
            let cause = match orphans_of(db, parent) {
                Ok((now, _)) if now <= *before => continue,
                Ok((_, child)) => format!("rows of table {child:?} still refer to its rows"),
                Err(error) if error.kind() == ErrorKind::Sql => error.message().to_owned(),
                Err(error) => return Err(error),
            };
            return Err(Error::new(
                ErrorKind::Constraint,
                format!(
                    "FOREIGN KEY constraint failed: table {parent:?} was dropped, and {cause}. The \
                     transaction is rolled back; delete those rows first, or put a table with the \
                     same keys in its place in the same transaction"
                ),
            ));
        }
        Ok(())
    }
}
