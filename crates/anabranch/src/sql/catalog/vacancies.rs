//! How often each name of a column has been given up.
//!
//! Ids tell that two columns are the same, but not that they differ: two branches can each add one
//! column, and a rebuild that spans transactions changes every id. Such columns are matched by name,
//! unless the name was given up between them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// It goes by the names of tables, so that it outlives a rebuild. All names are in lower case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Vacancies {
    /// By table and column.
    counts: BTreeMap<(String, String), u32>,
    /// The columns of the last table to leave each name, until another takes it.
    former_columns: BTreeMap<String, String>,
}

/// No name can hold it. One text is quicker to decode than a list.
const SEPARATOR: &str = "\0";

impl Vacancies {
    pub fn count(&self, table: &str, column: &str) -> u32 {
        self.counts.get(&(table.to_owned(), column.to_owned())).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, table: &str, column: &str, count: u32) {
        let known = self.counts.entry((table.to_owned(), column.to_owned())).or_default();
        *known = count.max(*known);
    }

    pub(in crate::sql) fn vacate(&mut self, table: &str, column: &str) {
        self.raise(table, column, self.count(table, column).saturating_add(1));
    }

    /// For a table that is called `old` in `other`.
    pub fn inherit(&mut self, table: &str, other: &Self, old: &str) {
        for ((_, column), count) in other.counts.iter().filter(|((of, _), _)| of == old) {
            self.raise(table, column, *count);
        }
    }

    /// Follows a table that is dropped or renamed.
    pub(in crate::sql) fn leave(&mut self, table: &str, columns: &[String]) {
        self.former_columns.insert(table.to_owned(), columns.join(SEPARATOR));
    }

    /// Follows a table that is created or renamed.
    pub(in crate::sql) fn arrive(&mut self, table: &str, columns: &[String]) {
        let Some(former) = self.former_columns.remove(table) else { return };
        for column in former.split(SEPARATOR).filter(|it| !columns.iter().any(|own| own == it)) {
            self.vacate(table, column);
        }
    }

    pub(super) fn forget(&mut self, table: &str) {
        self.former_columns.remove(table);
        self.counts.retain(|(of, _), _| of != table);
    }
}
