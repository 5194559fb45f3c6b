//! How two schemas differ.

use std::sync::Arc;

use super::comparison::{Comparison, Diff};
use super::definition::same;
use super::pairing::TablePair;
use super::renaming::{self, Names};
use super::schema::{Object, Schema, Table};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Default)]
struct List(Vec<SchemaChange>);

impl List {
    /// Notes a change of definition, if there is one.
    fn compare(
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
            (Some(before), Some(after)) if !same(before, after) => SchemaOp::Alter,
            _ => return,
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
        self.0.push(SchemaChange {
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
            self.compare("column", table, &column.name, Some(&column.definition), None);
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
            let before = old.map(|old| renamed.columns[old].definition.as_str());
            self.compare("column", table, &column.name, before, Some(&column.definition));
        }
        if !same(&renamed.constraints, &to.constraints)
            || !same(&from.options, &to.options)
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
            self.compare("rule", &to.name, &column.name, before.as_deref(), after.as_deref());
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
        Some(Names { name: self.to.as_ref().map(|to| to.name.clone()), columns, table })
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
        let mut list = List::default();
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
                    list.compare("table", name, name, before, after);
                }
            }
            list.compare_rules(pair);
        }
        let gone = renamed.objects.iter().filter(|object| newer.schema.object(object).is_none());
        for object in
            gone.chain(&newer.schema.objects).filter(|object| self.includes(&object.table))
        {
            let [before, after] =
                [&renamed, &newer.schema].map(|schema| Some(schema.object(object)?.sql.as_str()));
            list.compare(&object.kind, &object.table, &object.name, before, after);
        }
        Ok(list.0)
    }
}
