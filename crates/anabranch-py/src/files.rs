//! Import, export and Arrow, which only a build with the `lake` feature has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anabranch_lake::{ExportOptions, ImportOptions};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::branch::{Branch, Snapshot};
use crate::calls::{call, carry};
use crate::sql_values;

type Text = Option<String>;
/// Tables, format, key and types.
type PyTarget = (Vec<String>, Text, Vec<String>, BTreeMap<String, String>);
/// Encoding, delimiter, decimal mark, the header's line, and whether it is raw.
type PyDialect = (Text, Option<char>, Option<char>, Option<u64>, bool);
/// The rows of each table, and the notes.
type PyReport = (Vec<(String, u64)>, Vec<String>);

#[pyfunction]
pub fn import_from(
    py: Python<'_>,
    branch: &Branch,
    source: PathBuf,
    target: PyTarget,
    dialect: PyDialect,
    progress: Option<Py<PyAny>>,
) -> PyResult<PyReport> {
    let (mut options, format);
    options = ImportOptions::default();
    (options.tables, format, options.key, options.types) = target;
    (options.encoding, options.delimiter, options.decimal, options.header, options.raw) = dialect;
    let tell = |done: u64, total: u64| {
        let told = progress
            .iter()
            .try_for_each(|it| Python::attach(|py| it.call1(py, (done, total)).map(drop)));
        told.map_err(carry)
    };
    let report = call(py, || {
        options.format = format.map(|it| it.parse()).transpose()?;
        anabranch_lake::import(&branch.0, &source, &options, &tell)
    })?;
    Ok((report.tables, report.notes))
}

/// `what` is a table, a query and a format.
#[pyfunction]
pub fn export(
    py: Python<'_>,
    snapshot: &Snapshot,
    path: PathBuf,
    what: (Text, Text, Text),
    raw: bool,
) -> PyResult<Option<u64>> {
    let (mut options, format);
    options = ExportOptions::default();
    ((options.table, options.query, format), options.raw) = (what, raw);
    call(py, || {
        options.format = format.map(|it| it.parse()).transpose()?;
        anabranch_lake::export(&snapshot.0, &path, &options)
    })
}

#[pyfunction]
pub fn arrow_stream<'py>(
    py: Python<'py>,
    names: Vec<String>,
    rows: Vec<Vec<Bound<'py, PyAny>>>,
) -> PyResult<Bound<'py, PyBytes>> {
    let rows = rows
        .iter()
        .map(|row| row.iter().map(sql_values::value).collect())
        .collect::<PyResult<_>>()?;
    Ok(PyBytes::new(py, &call(py, || anabranch_lake::to_arrow_stream(&names, rows))?))
}
