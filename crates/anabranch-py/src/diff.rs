use std::sync::Arc;

use anabranch::{Change, Changes, Dialect, Error, Row, SchemaChange, TableCounts};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::calls::{Exclusive, call};
use crate::sql_values;

const CHANGES_PER_FETCH: usize = 256;

type Text = Option<String>;
/// Op, kind, table, name, before and after.
pub type PySchemaChange = (&'static str, String, String, String, Text, Text);
type PyRow<'py> = Option<Bound<'py, PyDict>>;
/// Table, op, key, before and after.
pub type PyChange<'py> = (String, &'static str, PyRow<'py>, PyRow<'py>, PyRow<'py>);
pub type PyCounts = Vec<(String, u64, u64, u64)>;

/// Turns rows into dicts. Those with the same columns as the last share its keys.
#[derive(Default)]
pub struct Dicts<'py>(Arc<[String]>, Vec<Bound<'py, PyString>>);

impl<'py> Dicts<'py> {
    pub fn change(
        [keys, rows]: &mut [Self; 2],
        py: Python<'py>,
        it: Change,
    ) -> PyResult<PyChange<'py>> {
        Ok((
            it.table,
            it.op.as_str(),
            keys.of(py, it.key)?,
            rows.of(py, it.before)?,
            rows.of(py, it.after)?,
        ))
    }

    fn of(&mut self, py: Python<'py>, row: Option<Row>) -> PyResult<PyRow<'py>> {
        let Some(Row { columns, values }) = row else { return Ok(None) };
        if self.0 != columns {
            self.1 = columns.iter().map(|name| PyString::new(py, name)).collect();
            self.0 = columns;
        }
        let dict = PyDict::new(py);
        for (name, value) in self.1.iter().zip(values) {
            dict.set_item(name, sql_values::to_python(py, value)?)?;
        }
        Ok(Some(dict))
    }
}

pub fn row(py: Python<'_>, row: Option<Row>) -> PyResult<PyRow<'_>> {
    Dicts::default().of(py, row)
}

pub fn schema_change(it: SchemaChange) -> PySchemaChange {
    (it.op.as_str(), it.kind, it.table, it.name, it.before, it.after)
}

pub fn counts(counts: Vec<TableCounts>) -> PyCounts {
    counts.into_iter().map(|of| (of.table, of.inserted, of.updated, of.deleted)).collect()
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Diff(anabranch::Diff);

impl Diff {
    pub fn of(diff: anabranch::Diff, tables: Option<Vec<String>>) -> anabranch::Result<Self> {
        match tables {
            Some(tables) => diff.only(tables).map(Self),
            None => Ok(Self(diff)),
        }
    }
}

#[pymethods]
impl Diff {
    fn schema(&self, py: Python<'_>) -> PyResult<Vec<PySchemaChange>> {
        Ok(call(py, || self.0.schema())?.into_iter().map(schema_change).collect())
    }

    fn counts(&self, py: Python<'_>) -> PyResult<PyCounts> {
        call(py, || self.0.counts()).map(counts)
    }

    fn rows(&self, py: Python<'_>) -> PyResult<ChangeStream> {
        Ok(ChangeStream(Exclusive::new(call(py, || self.0.rows())?, "the diff is closed")))
    }

    fn patch(&self, py: Python<'_>, dialect: &str) -> PyResult<String> {
        call(py, || {
            let dialect = match dialect {
                "sqlite" => Dialect::Sqlite,
                "postgres" => Dialect::Postgres,
                other => {
                    return Err(Error::invalid(format!(
                        "the dialect is 'sqlite' or 'postgres', not {other:?}"
                    )));
                }
            };
            let mut patch = String::new();
            self.0.write_patch(dialect, |piece| {
                patch.extend([piece, "\n"]);
                Ok(())
            })?;
            Ok(patch)
        })
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct ChangeStream(Exclusive<Changes>);

#[pymethods]
impl ChangeStream {
    /// The next few changes; none at the end.
    fn fetch<'py>(&self, py: Python<'py>) -> PyResult<Vec<PyChange<'py>>> {
        let changes: Vec<_> =
            self.0.with(py, |changes| changes.take(CHANGES_PER_FETCH).collect())?;
        let mut dicts = Default::default();
        changes.into_iter().map(|it| Dicts::change(&mut dicts, py, it)).collect()
    }
}
