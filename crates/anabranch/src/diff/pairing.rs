//! Which table and column of one schema is which of another.

use std::sync::Arc;

use anabranch_store::Result;

use super::schema::{Column, Schema, Storage, Table};
use crate::sql::{Value, is_same_sql};

/// For each item of `to`, the item of `from` with its id, or else a remaining one with its name.
/// The name is what identifies a rebuilt table, or the same one created on two branches.
pub(crate) fn pair_up(from: &[(u64, &str)], to: &[(u64, &str)]) -> Vec<Option<usize>> {
    let mut pairs: Vec<_> =
        to.iter().map(|(id, _)| from.iter().position(|item| item.0 == *id)).collect();
    for (index, (_, name)) in to.iter().enumerate() {
        let namesake = || from.iter().position(|item| item.1.eq_ignore_ascii_case(name));
        if pairs[index].is_none() {
            pairs[index] = namesake().filter(|found| !pairs.contains(&Some(*found)));
        }
    }
    pairs
}

/// One table in two schemas, or in only one of them.
pub(crate) struct TablePair {
    pub from: Option<Arc<Table>>,
    pub to: Option<Arc<Table>>,
    /// For each column of `to`, its column in `from`.
    pub columns: Vec<Option<usize>>,
    /// For each column of `to` that is new, its default.
    pub defaults: Vec<Value>,
}

/// Those in `to` first, in its order, and then those that are gone.
pub(crate) fn pair_tables(from: &Schema, to: &Schema) -> Result<Vec<TablePair>> {
    fn labels(schema: &Schema) -> Vec<(u64, &str)> {
        schema.tables.iter().map(|table| (table.id, table.name.as_str())).collect()
    }
    let matches = if std::ptr::eq(from, to) {
        (0..to.tables.len()).map(Some).collect()
    } else {
        pair_up(&labels(from), &labels(to))
    };
    let (mut pairs, mut gone) = (Vec::new(), from.tables.iter().map(Some).collect::<Vec<_>>());
    for (table, found) in to.tables.iter().zip(matches) {
        let pair =
            found.map(|index| TablePair::of(&from.tables[index], table)).transpose()?.flatten();
        if let (Some(index), Some(_)) = (found, &pair) {
            gone[index] = None;
        }
        pairs.push(pair.unwrap_or_else(|| TablePair::alone(None, Some(table))));
    }
    pairs.extend(gone.into_iter().flatten().map(|table| TablePair::alone(Some(table), None)));
    Ok(pairs)
}

impl TablePair {
    fn alone(from: Option<&Arc<Table>>, to: Option<&Arc<Table>>) -> Self {
        let width = to.map_or(0, |table| table.columns.len());
        Self {
            from: from.cloned(),
            to: to.cloned(),
            columns: vec![None; width],
            defaults: vec![Value::Null; width],
        }
    }

    /// `None` if rows cannot be matched between them, which makes them different tables.
    pub fn of(from: &Arc<Table>, to: &Arc<Table>) -> Result<Option<Self>> {
        fn labels(table: &Table) -> Vec<(u64, &str)> {
            table.columns.iter().map(|column| (column.id, column.name.as_str())).collect()
        }
        let columns: Vec<_> = if Arc::ptr_eq(from, to) {
            (0..to.columns.len()).map(Some).collect()
        } else {
            let pairs = pair_up(&labels(from), &labels(to)).into_iter().zip(&to.columns);
            let is_same =
                |old: &Column, new: &Column| old.id == new.id || old.vacancies == new.vacancies;
            pairs.map(|(old, new)| old.filter(|old| is_same(&from.columns[*old], new))).collect()
        };
        let same_key = from.key.len() == to.key.len()
            && from.key.iter().zip(&to.key).all(|((old, a), (new, b))| {
                columns[*new] == Some(*old)
                    && a == b
                    && from.columns[*old].affinity() == to.columns[*new].affinity()
            });
        let same_sort = match (&from.storage, &to.storage) {
            (Storage::Tree { .. }, Storage::Tree { .. }) => true,
            (Storage::Virtual { .. }, Storage::Virtual { .. }) => {
                from.options == to.options && is_same_sql(&from.constraints, &to.constraints)
            }
            _ => false,
        };
        if !(same_key && same_sort) {
            return Ok(None);
        }
        let default = |(column, old): (&Column, &Option<usize>)| {
            if old.is_some() { Ok(Value::Null) } else { column.default_value() }
        };
        let defaults = to.columns.iter().zip(&columns).map(default).collect::<Result<_>>()?;
        Ok(Some(Self { from: Some(from.clone()), to: Some(to.clone()), columns, defaults }))
    }

    /// The newer of the two.
    pub fn table(&self) -> &Arc<Table> {
        self.to.as_ref().or(self.from.as_ref()).expect("a pair has a table")
    }

    pub fn both(&self) -> Option<(&Arc<Table>, &Arc<Table>)> {
        self.from.as_ref().zip(self.to.as_ref())
    }

    /// The column of `to` that this column of `from` became.
    pub fn successor(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|old| *old == Some(column))
    }

    /// What a row of `from` has in this column of `to`.
    pub fn old_value<'a>(&'a self, before: &'a [Value], column: usize) -> &'a Value {
        self.columns[column].map_or(&self.defaults[column], |old| &before[old])
    }

    /// The columns of `to` that hold data of their own.
    pub fn stored_columns(&self) -> impl Iterator<Item = usize> {
        let columns = self.table().columns.iter().enumerate();
        columns.filter(|(_, column)| !column.generated).map(|(index, _)| index)
    }

    /// Dropping a column, or adding one with its default, does not change a row.
    pub fn same_row(&self, before: &[Value], after: &[Value]) -> bool {
        self.stored_columns().all(|column| self.old_value(before, column).is_same(&after[column]))
    }

    /// Whether equal bytes mean equal rows.
    pub(super) fn has_same_layout(&self) -> bool {
        self.both().is_some_and(|(from, to)| {
            let same_columns =
                from.columns.iter().zip(&to.columns).enumerate().all(|(index, (old, new))| {
                    self.columns[index] == Some(index)
                        && (&old.declared_type, &old.default, old.generated)
                            == (&new.declared_type, &new.default, new.generated)
                        && (!old.generated || old.definition == new.definition)
                });
            same_columns
                && (from.rowid.is_some(), from.key_is_rowid)
                    == (to.rowid.is_some(), to.key_is_rowid)
        })
    }
}
