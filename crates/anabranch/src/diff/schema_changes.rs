//! How two schemas differ.

use std::sync::Arc;

use anabranch_store::Result;
use serde::{Deserialize, Serialize};

use super::comparison::Comparison;
use super::difference::Diff;
use super::pairing::TablePair;
use super::renaming::{self, Names};
use super::schema::{Object, Schema, Table};
use crate::sql::{is_same_sql, quote_identifier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SchemaOp {
    Create,
    Drop,
    Rename,
    Alter,
}

impl SchemaOp {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Drop => "drop",
            Self::Rename => "rename",
            Self::Alter => "alter",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SchemaChange {
    pub op: SchemaOp,
    /// `table`, `column`, `index`, `view`, `trigger`, or `rule` for a column's merge rule.
    pub kind: String,
    /// The table that it is or belongs to. This and `name` are the newer names.
    pub table: String,
    pub name: String,
    /// The definitions, or in a rename the names.
    pub before: Option<String>,
    pub after: Option<String>,
}

struct List {
    changes: Vec<SchemaChange>,
    /// The tables that are gone.
    dropped: Vec<String>,
}

impl List {
    /// Whether a definition under the newer names says the same as the newer one. It does if it
    /// mentions a table that another has replaced, since SQLite looks tables up by name.
    fn is_kept(&self, renamed: &str, newer: &str) -> bool {
        let restore = |sql: String, table: &String| {
            sql.replace(&quote_identifier(&renaming::set_aside(table)), &quote_identifier(table))
        };
        is_same_sql(&self.dropped.iter().fold(renamed.to_owned(), restore), newer)
    }

    /// Notes a change of definition.
    fn note(
        &mut self,
        kind: &str,
        table: &str,
        name: &str,
        before: Option<&str>,
        after: Option<&str>,
    ) {
        let op = match (before, after) {
            (None, Some(_)) => SchemaOp::Create,
            (Some(_), None) => SchemaOp::Drop,
            (Some(_), Some(_)) => SchemaOp::Alter,
            (None, None) => return,
        };
        self.push(op, kind, table, name, [before, after]);
    }

    fn push(
        &mut self,
        op: SchemaOp,
        kind: &str,
        table: &str,
        name: &str,
        texts: [Option<&str>; 2],
    ) {
        let [before, after] = texts.map(|text| text.map(str::to_owned));
        self.changes.push(SchemaChange {
            op,
            kind: kind.into(),
            table: table.into(),
            name: name.into(),
            before,
            after,
        });
    }

    /// `renamed` is `from` under the newer names.
    fn compare_tables(&mut self, pair: &TablePair, from: &Table, renamed: &Table, to: &Table) {
        let table = &to.name;
        if from.name != to.name {
            self.push(SchemaOp::Rename, "table", table, table, [Some(&from.name), Some(table)]);
        }
        for (_, column) in
            from.columns.iter().enumerate().filter(|(index, _)| pair.successor(*index).is_none())
        {
            self.note("column", table, &column.name, Some(&column.definition), None);
        }
        for (column, old) in to.columns.iter().zip(&pair.columns) {
            if let Some(old) =
                old.map(|old| &from.columns[old]).filter(|old| old.name != column.name)
            {
                self.push(
                    SchemaOp::Rename,
                    "column",
                    table,
                    &column.name,
                    [Some(&old.name), Some(&column.name)],
                );
            }
            if !old.is_some_and(|old| {
                self.is_kept(&renamed.columns[old].definition, &column.definition)
            }) {
                let before = old.map(|old| from.columns[old].definition.as_str());
                self.note("column", table, &column.name, before, Some(&column.definition));
            }
        }
        if !self.is_kept(&renamed.constraints, &to.constraints)
            || !is_same_sql(&from.options, &to.options)
            || !pair.keeps_order()
        {
            self.push(SchemaOp::Alter, "table", table, table, [Some(&from.sql), Some(&to.sql)]);
        }
    }

    fn compare_rules(&mut self, pair: &TablePair) {
        let Some(to) = &pair.to else { return };
        for (column, old) in to.columns.iter().zip(&pair.columns) {
            let before =
                pair.from.as_ref().zip(*old).and_then(|(from, old)| from.columns[old].rule);
            let [before, after] =
                [before, column.rule].map(|rule| rule.map(|rule| rule.to_string()));
            if before != after {
                self.note("rule", &to.name, &column.name, before.as_deref(), after.as_deref());
            }
        }
    }
}

impl TablePair {
    /// Whether the columns that stay are in the same order, with new ones only after them.
    pub(crate) fn keeps_order(&self) -> bool {
        self.columns.is_sorted_by_key(|old| old.unwrap_or(usize::MAX))
    }

    pub(super) fn newer_names(&self) -> Option<Names> {
        let table = self.from.clone()?;
        let new_name = |old| match &self.to {
            Some(to) => self.successor(old).map(|new| to.names[new].clone()),
            None => Some(table.names[old].clone()),
        };
        let columns = (0..table.columns.len()).map(new_name).collect();
        let now = self.to.iter().flat_map(|to| to.names.iter()).zip(&self.columns);
        let added = now.filter(|(_, old)| old.is_none()).map(|(name, _)| name.clone()).collect();
        Some(Names { name: self.to.as_ref().map(|to| to.name.clone()), columns, added, table })
    }
}

impl Schema {
    /// Triggers have names of their own; indexes and views share theirs.
    pub(crate) fn object(&self, like: &Object) -> Option<&Object> {
        self.objects
            .iter()
            .find(|object| object.kind == like.kind && object.name.eq_ignore_ascii_case(&like.name))
    }
}

impl Diff {
    pub(super) fn schema_changes(
        &self,
        comparison: &Comparison,
        pairs: &[usize],
    ) -> Result<Vec<SchemaChange>> {
        let [older, newer] = &comparison.sides;
        if Arc::ptr_eq(&older.schema, &newer.schema) {
            return Ok(Vec::new());
        }
        let names: Vec<_> = comparison.pairs.iter().filter_map(TablePair::newer_names).collect();
        let renamed = renaming::renamed(older, &names)?;
        let dropped = names.iter().filter(|names| names.name.is_none());
        let dropped = dropped.map(|names| names.table.name.clone()).collect();
        let mut list = List { changes: Vec::new(), dropped };
        for pair in pairs.iter().map(|&pair| &comparison.pairs[pair]) {
            match pair.both() {
                Some((from, to)) => list.compare_tables(
                    pair,
                    from,
                    renaming::counterpart(&older.schema, &renamed, from),
                    to,
                ),
                None => {
                    let ([before, after], name) = (
                        [&pair.from, &pair.to].map(|table| Some(table.as_ref()?.sql.as_str())),
                        &pair.table().name,
                    );
                    list.note("table", name, name, before, after);
                }
            }
            list.compare_rules(pair);
        }
        // The pair of the table that an older object belongs to, unless that is a view.
        let owner = |object: &Object| {
            let owns = |table: &Arc<Table>| table.name.eq_ignore_ascii_case(&object.table);
            comparison.pairs.iter().find(|pair| pair.from.as_ref().is_some_and(owns))
        };
        let mut staying = Vec::new();
        for old in &older.schema.objects {
            let owner = owner(old);
            let table = owner.map_or(&old.table, |pair| &pair.table().name);
            // What belongs to a table goes with it, even if a namesake takes its place.
            let new = newer.schema.object(old).filter(|new| {
                owner.is_none_or(|pair| pair.to.is_some()) && new.table.eq_ignore_ascii_case(table)
            });
            staying.extend(new);
            let renamed = renamed.object(old).unwrap_or(old);
            if (self.includes(table) || self.includes(&old.table))
                && !new.is_some_and(|new| list.is_kept(&renamed.sql, &new.sql))
            {
                let after = new.map(|new| new.sql.as_str());
                list.note(&old.kind, table, &new.unwrap_or(old).name, Some(&old.sql), after);
            }
        }
        let is_chosen = |name: &str| {
            let mut tables = pairs.iter().filter_map(|&pair| comparison.pairs[pair].to.as_ref());
            self.includes(name) || tables.any(|table| table.name.eq_ignore_ascii_case(name))
        };
        for new in &newer.schema.objects {
            if is_chosen(&new.table) && !staying.iter().any(|known| std::ptr::eq(*known, new)) {
                list.note(&new.kind, &new.table, &new.name, None, Some(&new.sql));
            }
        }
        Ok(list.changes)
    }
}
