//! A diff, and the stream of its rows.

use anabranch::{Changes, Dialect, Error, output};
use pyo3::prelude::*;

use crate::call::call;
use crate::exclusive::Exclusive;
use crate::results::{ChangeConverter, PyChange, PyOutput, ToPython, dict};

const CHANGES_PER_FETCH: usize = 256;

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
    fn schema<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let changes = call(py, || self.0.schema())?.into_iter();
        Vec::from_iter(changes.map(output::SchemaChange::from)).to_python(py)
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let counts = call(py, || self.0.counts())?.into_iter();
        dict(&Vec::from_iter(counts.map(output::Counts::from)).to_python(py)?)
    }

    fn threads<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let changes = || self.0.threads(None).map(|it| it.map(output::ThreadChange::from));
        call(py, || changes().collect::<anabranch::Result<Vec<_>>>())?.to_python(py)
    }

    fn items<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let changes = || self.0.items(None).map(|it| it.map(output::ItemChange::from));
        call(py, || changes().collect::<anabranch::Result<Vec<_>>>())?.to_python(py)
    }

    fn has_threads_or_items(&self, py: Python<'_>) -> PyResult<bool> {
        call(py, || {
            Ok(self.0.threads(None).next().transpose()?.is_some()
                || self.0.items(None).next().transpose()?.is_some())
        })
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
        let changes: Vec<anabranch::Change> =
            self.0.with(py, |changes| changes.take(CHANGES_PER_FETCH).collect())?;
        let mut converter = ChangeConverter::default();
        changes.into_iter().map(|change| converter.convert(py, change.into())).collect()
    }
}
