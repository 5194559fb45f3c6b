//! The statements that lock what a merge depends on, and whether PostgreSQL still has it as it is here.

use std::collections::{BTreeSet, HashSet};

use anabranch::{Result, quote_identifier as quote};

use super::rows::{Cells, Mapped, TableRows};
use crate::postgres::values;

/// A merge that refers to more parents does not wait for their writers.
const MAX_LOCKED_PARENTS: usize = 10_000;

pub(super) fn is_among(names: &[String], rows: &BTreeSet<String>) -> String {
    let rows = rows.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    // A list of rows would be as deep as it is long.
    format!("({}) IN ({}{rows})", names.join(", "), if names.len() > 1 { "VALUES " } else { "" })
}

impl TableRows<'_> {
    pub fn tuple(&self, row: &Cells, columns: &[usize]) -> String {
        format!("({})", columns.iter().map(|&at| self.cast(row, at)).collect::<Vec<_>>().join(", "))
    }

    pub fn is_locked_whole(&self) -> bool {
        self.outgoing.is_scanned
    }

    /// Whether it takes away a key that other rows may refer to.
    pub fn leaves_children(&self) -> bool {
        self.children().any(|key| {
            let columns = self.places(&key.parent_columns).unwrap_or_default();
            self.writes.iter().any(|it| it.before.is_some() && it.changes_any(&columns))
        })
    }

    /// The rows that it changes or has read.
    pub fn known_rows(&self) -> Result<Vec<Cells>> {
        let old = self.outgoing.changes.iter().filter_map(|it| it[0].as_ref());
        old.chain(&self.outgoing.found).map(|row| self.cells(row, None)).collect()
    }

    /// Gives `tag` and the columns of each row.
    pub fn row_lock(&self, tag: usize, rows: &[Cells]) -> String {
        if rows.is_empty() {
            // So that its columns stay as they are.
            return format!("LOCK TABLE {} IN ACCESS SHARE MODE", self.target());
        }
        let mode = match self.writes.iter().any(|it| it.before.is_some()) {
            true if self.leaves_children() => "UPDATE",
            true => "NO KEY UPDATE",
            false => "SHARE",
        };
        let names =
            |places: Vec<usize>| places.into_iter().map(|at| self.name(at)).collect::<Vec<_>>();
        let (key, columns) = (names(self.key.clone()), names(self.stored().collect()).join(", "));
        let condition = is_among(&key, &rows.iter().map(|it| self.tuple(it, &self.key)).collect());
        let (target, key) = (self.target(), key.join(", "));
        format!("SELECT {tag}, {columns} FROM {target} WHERE {condition} ORDER BY {key} FOR {mode}")
    }

    /// Writers who add to a table, after summing it up, take their turns at its rows' parents.
    pub fn parent_locks(&self) -> impl Iterator<Item = String> {
        self.parents().filter(|it| it.may_lock_parent).filter_map(|key| {
            let columns = self.places(&key.columns)?;
            let rows = self.writes.iter().flat_map(|it| it.before.iter().chain(&it.after));
            let rows = rows.filter(|row| columns.iter().all(|&at| row[at].is_some()));
            let rows: BTreeSet<_> = rows.map(|row| self.tuple(row, &columns)).collect();
            let names: Vec<_> = key.parent_columns.iter().map(|it| quote(it)).collect();
            (1..=MAX_LOCKED_PARENTS).contains(&rows.len()).then(|| {
                let (parent, condition) = (&key.parent_name, is_among(&names, &rows));
                format!(
                    "SELECT FROM {parent} WHERE {condition} ORDER BY {} FOR SHARE",
                    names.join(", ")
                )
            })
        })
    }

    /// Plain reads go on. A weaker mode would not wait for one who has locked rows to check them.
    pub fn table_lock(&self) -> String {
        format!("LOCK TABLE {} IN EXCLUSIVE MODE", self.target())
    }

    /// `there` is from [`Self::row_lock`], without the tags.
    pub fn are_same(&self, here: &[Cells], there: &[&[Option<String>]]) -> bool {
        // As it would be written back, since the text of a number has several forms.
        let again = |(cell, at): (&Option<String>, usize)| {
            let Mapped { kind, .. } = self.columns[at];
            let Some(text) = cell else { return Some(None) };
            values::write(&values::read(text, kind).ok()?, kind).ok()
        };
        let stored = |row: &Cells| self.stored().map(|at| row[at].clone()).collect::<Cells>();
        let known: HashSet<_> = here.iter().map(stored).collect();
        here.len() == there.len()
            && there.iter().all(|row| {
                let row = row.iter().zip(self.stored()).map(again).collect::<Option<Cells>>();
                row.is_some_and(|row| known.contains(&row))
            })
    }
}
