//! A snapshot's operations. Those that run SQL are in `sql.rs`.

use anabranch::output;
use pyo3::prelude::*;

use crate::arguments::PyPoint;
use crate::call::call;
use crate::diff::Diff;
use crate::results::{PyOutput, ToPython};
use crate::sql::DataSource;

#[pyclass(frozen, extends = DataSource, module = "anabranch._native")]
pub struct Snapshot(pub anabranch::Snapshot);

#[pymethods]
impl Snapshot {
    fn id(&self) -> String {
        self.0.commit().id.to_string()
    }

    fn commit<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let commit: &anabranch::Commit = self.0.commit();
        output::Commit::from(commit).to_python(py)
    }

    fn diff(
        &self,
        py: Python<'_>,
        against: PyPoint,
        tables: Option<Vec<String>>,
    ) -> PyResult<Diff> {
        call(py, || Diff::of(self.0.diff(against)?, tables))
    }
}
