//! Import, export and Arrow, which only a build with the `lake` feature has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anabranch_lake::{ExportOptions, ImportOptions};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::branch::Branch;
use crate::call::{call, carry};
use crate::results::{PyOutput, ToPython};
use crate::snapshot::Snapshot;
use crate::sql_values;

type Text = Option<String>;
/// Tables, format, key and types.
type PyTarget = (Vec<String>, Text, Vec<String>, BTreeMap<String, String>);
/// Encoding, delimiter, decimal mark, the header's line, and whether it is raw.
type PyDialect = (Text, Option<char>, Option<char>, Option<u64>, bool);

#[pyfunction]
pub fn import_from<'py>(
    py: Python<'py>,
    branch: &Branch,
    source: PathBuf,
    target: PyTarget,
    dialect: PyDialect,
    progress: Option<Py<PyAny>>,
) -> PyOutput<'py> {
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
    report.to_python(py)
}

#[derive(FromPyObject)]
pub enum Exported<'py> {
    Snapshot(Bound<'py, Snapshot>),
    Head(Bound<'py, Branch>),
}

/// `what` is a table, a query and a format.
#[pyfunction]
pub fn export(
    py: Python<'_>,
    data: Exported<'_>,
    path: PathBuf,
    what: (Text, Text, Text),
    raw: bool,
) -> PyResult<Option<u64>> {
    let snapshot = match data {
        Exported::Snapshot(snapshot) => snapshot.get().0.clone(),
        Exported::Head(branch) => {
            let branch = &branch.get().0;
            call(py, || branch.at(branch.name()))?
        }
    };
    let (mut options, format);
    options = ExportOptions::default();
    ((options.table, options.query, format), options.raw) = (what, raw);
    call(py, || {
        options.format = format.map(|it| it.parse()).transpose()?;
        anabranch_lake::export(&snapshot, &path, &options)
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
