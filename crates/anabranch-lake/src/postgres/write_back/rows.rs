//! A merge's rows in PostgreSQL's text, and the statement that writes each.

use std::collections::HashMap;

use anabranch::lake::{OutgoingTable, Refusal};
use anabranch::{Error, Result, Value, quote_identifier as quote};
use anabranch_pgsql::Type;

use super::catalog::{Facts, ForeignKey};
use crate::postgres::layout::{Column, Layout, Table};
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

    /// A changed key that goes back as a delete and an insert would take rows with it that nobody here sees.
    pub fn require_safe_keys(&self, layout: &Layout) -> Result<()> {
        let lone = |is_insert: bool| {
            self.writes
                .iter()
                .find(|it| if is_insert { it.before.is_none() } else { it.after.is_none() })
        };
        let is_followed = |oid| layout.tables.iter().any(|it| it.oid == oid);
        let unseen = self.children().find(|it| it.spreads_deletes && !is_followed(it.child));
        match (self.outgoing.moves_keys, unseen, lone(false), lone(true)) {
            (Some(true), Some(child), Some(delete), Some(_)) => {
                let why = format!(
                    "The row may have got a new key along with other changes, and deleting it would \
                     change table {}, which is not followed. Change keys in a merge of their own",
                    child.child_name
                );
                Err(self.refused(Some(delete.change), None, why))
            }
            _ => Ok(()),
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

    /// The condition that finds one row.
    pub fn finds(&self, row: &Cells) -> String {
        if !self.key.is_empty() {
            let equal = |&at: &usize| format!("{} = {}", self.name(at), self.cast(row, at));
            return self.key.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        }
        // Not every type has an equality, and a number here does not keep its trailing zeros.
        let same = |at: usize| {
            let form = if self.columns[at].kind == Type::Numeric { "" } else { "::text" };
            format!("{}{form} IS NOT DISTINCT FROM {}{form}", self.name(at), self.cast(row, at))
        };
        let (target, all) =
            (self.target(), self.stored().map(same).collect::<Vec<_>>().join(" AND "));
        format!("(tableoid, ctid) = (SELECT tableoid, ctid FROM {target} WHERE {all} LIMIT 1)")
    }

    /// Values are not cast, so that one which is too long is refused rather than cut.
    pub fn statement(&self, write: &Write) -> Result<String> {
        let target = self.target();
        Ok(match (&write.before, &write.after) {
            (Some(before), Some(after)) => {
                let changed = self.stored().filter(|&at| before[at] != after[at]);
                let sets = changed.map(|at| format!("{} = {}", self.name(at), sql_of(&after[at])));
                let sets = sets.collect::<Vec<_>>().join(", ");
                if sets.is_empty() {
                    let why = "Only columns that PostgreSQL generates have changed".to_owned();
                    return Err(self.refused(Some(write.change), None, why));
                }
                format!("UPDATE {target} SET {sets} WHERE {}", self.finds(before))
            }
            (Some(before), None) => format!("DELETE FROM {target} WHERE {}", self.finds(before)),
            (None, after) => {
                let after = after.as_ref().expect("a write has a row");
                let (names, cells): (Vec<_>, Vec<_>) =
                    self.stored().map(|at| (self.name(at), self.inserted(after, at))).unzip();
                let (source, names, cells) =
                    (&self.table.source, names.join(", "), cells.join(", "));
                format!("INSERT INTO {source} ({names}) OVERRIDING SYSTEM VALUE VALUES ({cells})")
            }
        })
    }

    /// A default that could not be brought here has left a NULL.
    fn inserted(&self, row: &Cells, at: usize) -> String {
        let Mapped { column, at: here, .. } = &self.columns[at];
        let is_left_out = row[at].is_none()
            && !self.outgoing.has_default[*here]
            && self.facts.column(&column.name).is_some_and(|it| it.has_default);
        if is_left_out { "DEFAULT".to_owned() } else { sql_of(&row[at]) }
    }

    /// Gives the row a value in one of `columns` that no other has, until its own write.
    pub fn parking(&self, write: &Write, columns: &[usize]) -> Option<String> {
        let (target, before) = (self.target(), write.before.as_ref()?);
        let spare = |at: usize| {
            let (name, facts) = (self.name(at), self.facts.column(&self.columns[at].column.name)?);
            let is_linked = self.parents().any(|it| it.columns.contains(&facts.name));
            let value = match facts.category.as_str() {
                _ if !facts.is_required => "NULL".to_owned(),
                _ if is_linked => return None,
                "N" => format!("(SELECT max({name}) + 1 FROM {target})"),
                "D" => format!("(SELECT max({name}) + interval '1 day' FROM {target})"),
                "S" => format!("(md5(random()::text) || {name})::{}", facts.declared),
                "u" => "gen_random_uuid()".to_owned(),
                _ => return None,
            };
            Some(format!("UPDATE {target} SET {name} = {value} WHERE {}", self.finds(before)))
        };
        let is_set_later = |at: &usize| write.changes_any(&[*at]) && !self.key.contains(at);
        self.stored().filter(|at| columns.contains(at)).filter(is_set_later).find_map(spare)
    }
}
