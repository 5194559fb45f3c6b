//! A merge's rows in PostgreSQL's text.

use std::collections::HashMap;

use anabranch::lake::{OutgoingTable, Refusal};
use anabranch::{Error, Result, Value, quote_identifier as quote};
use anabranch_pgsql::Type;

use super::catalog::{Facts, ForeignKey};
use crate::postgres::layout::{Column, Table};
use crate::postgres::{literal, values};

/// In the order of [`TableRows::columns`].
pub(super) type Cells = Vec<Option<String>>;

pub(super) struct Write {
    /// Its place among the table's changes.
    pub change: usize,
    pub before: Option<Cells>,
    pub after: Option<Cells>,
}

pub(super) struct Mapped<'a> {
    pub column: &'a Column,
    pub kind: Type,
    /// Its place in the rows here.
    pub at: usize,
}

pub(super) struct TableRows<'a> {
    pub outgoing: &'a OutgoingTable,
    pub table: &'a Table,
    pub facts: &'a Facts,
    /// Those that both sides have.
    pub columns: Vec<Mapped<'a>>,
    pub key: Vec<usize>,
    pub writes: Vec<Write>,
}

pub(super) fn sql_of(cell: &Option<String>) -> String {
    cell.as_deref().map_or_else(|| "NULL".to_owned(), literal)
}

impl Write {
    pub fn changes_any(&self, columns: &[usize]) -> bool {
        let both = self.before.as_ref().zip(self.after.as_ref());
        both.is_none_or(|(before, after)| columns.iter().any(|&at| before[at] != after[at]))
    }
}

impl<'a> TableRows<'a> {
    pub fn new(outgoing: &'a OutgoingTable, table: &'a Table, facts: &'a Facts) -> Result<Self> {
        let mut columns = Vec::new();
        for column in &table.columns {
            let at = outgoing.columns.iter().position(|it| *it == column.name);
            let kind = column.kind()?;
            columns.extend(at.map(|at| Mapped { column, kind, at }));
        }
        let mut this =
            Self { outgoing, table, facts, columns, key: Vec::new(), writes: Vec::new() };
        this.key = this.places(&table.key).unwrap_or_default();
        for (change, [before, after]) in outgoing.changes.iter().enumerate() {
            let cells = |row: &Option<Vec<Value>>| {
                row.as_ref().map(|row| this.cells(row, Some(change))).transpose()
            };
            this.writes.push(Write { change, before: cells(before)?, after: cells(after)? });
        }
        // The key there may be one that the table here does not have.
        if !this.key.is_empty() {
            this.pair_up(&this.key.clone());
        }
        let moves_keys = outgoing.moves_keys.unwrap_or_else(|| this.children().next().is_some());
        if moves_keys && !this.key.is_empty() {
            this.pair_up(&Vec::from_iter(this.stored().filter(|at| !this.key.contains(at))));
        }
        this.writes.retain(|it| it.before != it.after);
        this.require_exact_values()?;
        Ok(this)
    }

    pub fn cells(&self, row: &[Value], change: Option<usize>) -> Result<Cells> {
        let cell = |Mapped { column, kind, at }: &Mapped<'_>| {
            let refused = |why: &str| {
                let why = format!("PostgreSQL's {} cannot hold the value: {why}", column.declared);
                self.refused(change, Some(&column.name), why)
            };
            match values::write(&row[*at], *kind) {
                Ok(Some(text)) if text.contains('\0') => Err(refused("it has a NUL character")),
                written => written.map_err(|error| refused(error.message())),
            }
        };
        self.columns.iter().map(cell).collect()
    }

    pub fn refused(&self, change: Option<usize>, column: Option<&str>, why: String) -> Error {
        let (table, column) = (self.table.name.clone(), column.map(str::to_owned));
        Error::invalid(why).with_detail(Refusal { table, change, column, ..Refusal::default() })
    }

    /// `None` if one of the columns is not here yet.
    pub fn places(&self, names: &[String]) -> Option<Vec<usize>> {
        names
            .iter()
            .map(|name| self.columns.iter().position(|it| it.column.name == *name))
            .collect()
    }

    /// The columns that take values.
    pub fn stored(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&at| !self.columns[at].column.is_generated)
    }

    pub fn children(&self) -> impl Iterator<Item = &'a ForeignKey> + use<'a> {
        let oid = self.table.oid;
        self.facts.foreign_keys.iter().filter(move |it| it.parent == oid)
    }

    pub fn parents(&self) -> impl Iterator<Item = &'a ForeignKey> + use<'a> {
        let oid = self.table.oid;
        self.facts.foreign_keys.iter().filter(move |it| it.child == oid)
    }

    /// Makes one update of a delete and an insert that are alone in having their values in `columns`.
    fn pair_up(&mut self, columns: &[usize]) {
        let mut by_values = HashMap::<Vec<_>, [Vec<usize>; 2]>::new();
        for (index, write) in self.writes.iter().enumerate() {
            let (side, row) = match (&write.before, &write.after) {
                (Some(row), None) => (0, row),
                (None, Some(row)) => (1, row),
                _ => continue,
            };
            by_values.entry(columns.iter().map(|&at| &row[at]).collect()).or_default()[side]
                .push(index);
        }
        let alone = by_values.into_values().filter(|[old, new]| old.len() == 1 && new.len() == 1);
        for (old, new) in alone.map(|[old, new]| (old[0], new[0])).collect::<Vec<_>>() {
            self.writes[new].before = self.writes[old].before.take();
        }
    }

    pub fn name(&self, at: usize) -> String {
        quote(&self.columns[at].column.name)
    }

    /// A parent by inheritance stands only for its own rows.
    pub fn target(&self) -> String {
        format!("{}{}", if self.table.is_partitioned { "" } else { "ONLY " }, self.table.source)
    }

    pub fn cast(&self, row: &Cells, at: usize) -> String {
        format!("{}::{}", sql_of(&row[at]), self.columns[at].column.declared)
    }
}
