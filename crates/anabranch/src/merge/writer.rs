//! Writing merged rows into one table, so that its constraints need only hold at the end.
//!
//! A row that a unique index refuses steps out of the table and is tried again after all the
//! others. By then every row has its final values, so a second refusal is a real conflict.

use std::collections::HashSet;

use anabranch_store::{ErrorKind, Result};
use rusqlite::{ErrorCode, ffi, params_from_iter};

use super::conflict::{Conflict, ConflictHandler, ConflictKind};
use super::plan::{TARGET, TablePlan};
use crate::deferred_table::is_deferred_table;
use crate::diff::Row;
use crate::diff::bag::{Digest, digest};
use crate::diff::reading::{Record, VolumeReader};
use crate::sql::{Value, quote_identifier as quote};

/// A value for each column of the plan. `None` leaves it as it is, or at its default.
pub(super) type Cells = Vec<Option<Value>>;

/// One row in the base, the source and the target.
pub(super) type Versions = [Option<Record>; 3];

struct Waiting {
    cells: Cells,
    versions: Versions,
}

pub(super) struct Writer<'a> {
    work: &'a VolumeReader,
    plan: &'a TablePlan,
    /// The columns of the plan that make up the key.
    key: Vec<(usize, &'a str)>,
    /// What to call the rowid, if it is none of the columns.
    hidden_rowid: Option<&'a str>,
    waiting: Vec<Waiting>,
    /// In a table that was made anew, the target's rows that are not to be copied into it.
    replaced: Option<HashSet<Digest>>,
}

impl TablePlan {
    pub(super) fn conflict(
        &self,
        kind: ConflictKind,
        versions: &Versions,
        hint: impl Into<String>,
    ) -> Conflict {
        let present = || {
            self.versions
                .iter()
                .zip(versions)
                .map(|(table, record)| table.as_ref().zip(record.as_ref()))
        };
        let key =
            present().flatten().last().and_then(|(table, record)| table.key_row(&record.values));
        let mut rows =
            present().map(|found| found.map(|(table, record)| table.row(record.values.clone())));
        Conflict::new(kind, &self.name, hint)
            .about_rows(key, std::array::from_fn(|_| rows.next().flatten()))
    }

    /// The cells of a row of one version.
    pub(super) fn cells(&self, version: usize, record: &Record) -> Cells {
        let stored = self
            .columns
            .iter()
            .map(|column| column.index(version).filter(|_| column.kept && !column.generated));
        stored.map(|index| index.map(|index| record.values[index].clone())).collect()
    }

    /// The cells of a row that a resolver gave.
    pub(super) fn named_cells(&self, row: &Row) -> Result<Cells> {
        let mut cells = vec![None; self.columns.len()];
        for (name, value) in row.iter() {
            let by_name = |version| {
                self.columns.iter().position(|c| {
                    self.column(c, version).is_some_and(|c| c.name.eq_ignore_ascii_case(name))
                })
            };
            let unknown = || {
                anabranch_store::Error::invalid(format!(
                    "table {:?} has no column {name:?}",
                    self.name
                ))
            };
            let index = (0..3).rev().find_map(by_name).ok_or_else(unknown)?;
            cells[index] = Some(value.clone())
                .filter(|_| self.columns[index].kept && !self.columns[index].generated);
        }
        Ok(cells)
    }
}

/// SQLite's message if a constraint refused the write, and whether it was a unique one.
type Refusal = Option<(String, bool)>;

impl<'a> Writer<'a> {
    pub fn new(work: &'a VolumeReader, plan: &'a TablePlan, rebuilt: bool) -> Self {
        let (table, version) = (
            plan.table(),
            (0..3).rfind(|&version| plan.versions[version].is_some()).unwrap_or(TARGET),
        );
        let in_plan = |(index, collation): &'a (usize, String)| {
            Some((
                plan.columns.iter().position(|column| column.index(version) == Some(*index))?,
                collation.as_str(),
            ))
        };
        let has_hidden =
            plan.versions.iter().flatten().all(|table| {
                table.rowid.is_some() && !table.key_is_rowid && !table.holds_vectors()
            });
        let is_free = |alias: &&str| {
            has_hidden && !plan.columns.iter().any(|column| column.name.eq_ignore_ascii_case(alias))
        };
        Self {
            work,
            plan,
            key: table.key.iter().filter_map(in_plan).collect(),
            hidden_rowid: ["rowid", "_rowid_", "oid"].into_iter().find(is_free),
            waiting: Vec::new(),
            replaced: rebuilt.then(HashSet::new),
        }
    }

    fn execute<'v>(&self, sql: &str, values: impl Iterator<Item = &'v Value>) -> Result<Refusal> {
        let error = match self
            .work
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params_from_iter(values)))
        {
            Ok(_) => return Ok(None),
            Err(error) => error,
        };
        if !matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch)
        ) {
            return Err(self
                .work
                .explain(error.into())
                .context(format_args!("in table {:?}", self.plan.name)));
        }
        let unique = [ffi::SQLITE_CONSTRAINT_UNIQUE, ffi::SQLITE_CONSTRAINT_PRIMARYKEY];
        Ok(Some((
            error.to_string(),
            error.sqlite_extended_error_code().is_some_and(|code| unique.contains(&code)),
        )))
    }

    /// A condition that finds one of the target's rows, and its parameters.
    fn locate(&self, record: &Record) -> (String, Vec<Value>) {
        if let Some(rowid) = self.hidden_rowid {
            return (format!("{rowid} = ?"), vec![record.rowid.into()]);
        }
        let equal = |(column, collation): &(usize, &str)| {
            format!("{} IS ? COLLATE {}", quote(&self.plan.columns[*column].name), quote(collation))
        };
        let values = self.plan.table().key.iter().map(|(index, _)| record.values[*index].clone());
        (self.key.iter().map(equal).collect::<Vec<_>>().join(" AND "), values.collect())
    }

    fn given<'c>(&self, cells: &'c Cells) -> (Vec<String>, Vec<&'c Value>) {
        self.plan
            .columns
            .iter()
            .zip(cells)
            .filter_map(|(column, cell)| Some((quote(&column.name), cell.as_ref()?)))
            .unzip()
    }

    pub fn delete(&mut self, target: &Record) -> Result<()> {
        let (condition, values) = self.locate(target);
        match &mut self.replaced {
            Some(replaced) => drop(replaced.insert(digest(values.iter()))),
            None => drop(self.execute(
                &format!("DELETE FROM main.{} WHERE {condition}", quote(&self.plan.name)),
                values.iter(),
            )?),
        }
        Ok(())
    }

    /// Changes the target's row if `versions` has one, and otherwise inserts.
    pub fn write(
        &mut self,
        mut cells: Cells,
        versions: Versions,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let refusal = match &versions[TARGET] {
            _ if self.replaced.is_some() => Some((String::new(), true)),
            // sqlite-vec cannot update every kind of column.
            Some(_) if self.plan.table().holds_vectors() => Some((String::new(), true)),
            Some(target) => self.update(&cells, target)?,
            None => self.insert(&cells, &versions, handler)?,
        };
        match (refusal, &versions[TARGET]) {
            (None, _) => {}
            (Some((message, false)), _) => self.stop(handler, &message, &versions, None),
            (Some(_), target) => {
                if let Some(target) = target {
                    self.delete(target)?;
                    cells = cells
                        .into_iter()
                        .zip(self.plan.cells(TARGET, target))
                        .map(|(new, old)| new.or(old))
                        .collect();
                }
                self.waiting.push(Waiting { cells, versions });
            }
        }
        Ok(())
    }

    /// Copies a row that the target has added, as if it had been there when the source added its columns.
    pub fn copy_new_row(
        &mut self,
        target: Record,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let place = digest(self.locate(&target).1.iter());
        if self.replaced.as_ref().is_none_or(|replaced| replaced.contains(&place)) {
            return Ok(());
        }
        let mut cells = vec![None; self.plan.columns.len()];
        for (cell, column) in cells.iter_mut().zip(&self.plan.columns) {
            let Some(default) = self.plan.first_default(column) else { continue };
            *cell = self.value_of(&default)?;
            if cell.is_none() {
                let hint = "The source added the column and then converted it or dropped its sequence, \
                    so the target's new row has no value for it. Migrate again on a new fork.";
                self.delete(&target)?;
                let conflict =
                    self.plan.conflict(ConflictKind::Constraint, &[None, None, Some(target)], hint);
                handler.stop(conflict.in_column(&column.name));
                return Ok(());
            }
        }
        self.write(cells, [None, None, Some(target)], handler)
    }

    /// `None` if it cannot be computed.
    fn value_of(&self, expression: &str) -> Result<Option<Value>> {
        let read = |row: &rusqlite::Row<'_>| Ok(Value::from_sqlite(row.get_ref(0)?));
        let select = self.work.prepare_cached(&format!("SELECT ({expression})"));
        match select
            .and_then(|mut it| it.query_row([], read))
            .map_err(|it| self.work.explain(it.into()))
        {
            Err(error) if error.kind() == ErrorKind::Sql => Ok(None),
            value => value?.map(Some),
        }
    }

    fn update(&self, cells: &Cells, target: &Record) -> Result<Refusal> {
        let ((names, values), (condition, key)) = (self.given(cells), self.locate(target));
        if names.is_empty() {
            return Ok(None);
        }
        // `OR ABORT` overrides a schema's `ON CONFLICT REPLACE`, which would delete a row in silence.
        let sql = format!(
            "UPDATE OR ABORT main.{} SET {} = ? WHERE {condition}",
            quote(&self.plan.name),
            names.join(" = ?, ")
        );
        self.execute(&sql, values.into_iter().chain(&key))
    }

    fn insert_statement(&self, names: &[String]) -> String {
        let marker = |name: &String| self.plan.table().marker(name.trim_matches('"'));
        let (table, marks) =
            (quote(&self.plan.name), names.iter().map(marker).collect::<Vec<_>>().join(", "));
        match names {
            [] => format!("INSERT OR ABORT INTO main.{table} DEFAULT VALUES"),
            _ => {
                format!("INSERT OR ABORT INTO main.{table} ({}) VALUES ({marks})", names.join(", "))
            }
        }
    }

    /// The row keeps its hidden rowid if that is free, since a search index may refer to it. A
    /// deferred effect goes to the end of its queue instead.
    fn insert(
        &self,
        cells: &Cells,
        versions: &Versions,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Refusal> {
        let (mut names, mut values) = self.given(cells);
        let rowid = Value::from(versions.iter().flatten().last().map(|record| record.rowid));
        if let Some(name) = self.hidden_rowid {
            let taken = format!("SELECT 1 FROM main.{} WHERE {name} = ?", quote(&self.plan.name));
            let may_keep = rowid != Value::Null && !is_deferred_table(&self.plan.name);
            if may_keep && !self.work.prepare_cached(&taken)?.exists([&rowid])? {
                names.push(name.to_owned());
                values.push(&rowid);
            } else {
                handler.depends_on_order = true;
            }
        }
        self.execute(&self.insert_statement(&names), values.into_iter())
    }

    /// The row that stands in the way of these cells. SQLite finds it, whatever the index.
    fn rival(&self, cells: &Cells) -> Option<Row> {
        let (names, values) = self.given(cells);
        let shown = self.plan.columns.iter().enumerate().filter(|(index, column)| {
            column.kept && (self.key.is_empty() || self.key.iter().any(|key| key.0 == *index))
        });
        let shown: Vec<_> = shown.map(|(_, column)| column.name.clone()).collect();
        let (any, list) =
            (names.first()?, shown.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "));
        let sql = format!(
            "{} ON CONFLICT DO UPDATE SET {any} = {any} RETURNING {list}",
            self.insert_statement(&names)
        );
        let read = |row: &rusqlite::Row<'_>| {
            Ok((0..shown.len())
                .map(|index| {
                    Some((shown[index].clone(), Value::from_sqlite(row.get_ref(index).ok()?).ok()?))
                })
                .collect())
        };
        self.work.query_row(&sql, params_from_iter(values), read).ok()?
    }

    fn stop(
        &self,
        handler: &mut ConflictHandler<'_>,
        message: &str,
        versions: &Versions,
        other: Option<Row>,
    ) {
        let (kind, hint) = match &other {
            Some(other) => (
                ConflictKind::Unique,
                format!("{message}, with the row ({other}). Change or delete one of the two"),
            ),
            None => (
                ConflictKind::Constraint,
                format!("The merged row is refused: {message}. Change it on one side"),
            ),
        };
        handler.stop(Conflict {
            other,
            constraint: Some(message.to_owned()),
            ..self.plan.conflict(kind, versions, format!("{hint}, and merge again."))
        });
    }

    fn insert_finally(
        &self,
        cells: &Cells,
        versions: &Versions,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        if let Some((message, unique)) = self.insert(cells, versions, handler)? {
            self.stop(handler, &message, versions, unique.then(|| self.rival(cells)).flatten());
        }
        Ok(())
    }

    pub fn finish(self, target: &VolumeReader, handler: &mut ConflictHandler<'_>) -> Result<()> {
        if let Some(replaced) = &self.replaced {
            target.scan(&self.plan.table().select("1"), &[], |record| {
                if !replaced.contains(&digest(self.locate(&record).1.iter())) {
                    self.insert_finally(
                        &self.plan.cells(TARGET, &record),
                        &[None, None, Some(record)],
                        handler,
                    )?;
                }
                Ok(true)
            })?;
        }
        self.waiting
            .iter()
            .try_for_each(|row| self.insert_finally(&row.cells, &row.versions, handler))
    }
}
