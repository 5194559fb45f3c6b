//! The fork in memory on which a node of a graph works. It runs SQL through `sql.rs`.

use anabranch::{Result, workspace as core};
use pyo3::prelude::*;

use crate::call::call;
use crate::errors::raise;
use crate::snapshot::Snapshot;
use crate::sql::DataSource;

#[pyclass(frozen, module = "anabranch._native")]
pub struct Savepoint(core::Savepoint);

#[pyclass(frozen, extends = DataSource, module = "anabranch._native")]
pub struct PrivateFork(pub core::PrivateFork);

#[pymethods]
impl PrivateFork {
    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        short_call(py, self.0.branch(), || self.0.snapshot()).map(Snapshot)
    }

    fn savepoint(&self, py: Python<'_>) -> PyResult<Savepoint> {
        short_call(py, self.0.branch(), || self.0.savepoint()).map(Savepoint)
    }

    fn roll_back(&self, py: Python<'_>, savepoint: &Savepoint) -> PyResult<()> {
        short_call(py, self.0.branch(), || self.0.roll_back(&savepoint.0))
    }

    fn move_to(&self, py: Python<'_>, head: &Snapshot) -> PyResult<()> {
        short_call(py, self.0.branch(), || self.0.move_to(head.0.clone()))
    }

    fn version(&self, py: Python<'_>) -> PyResult<u64> {
        short_call(py, self.0.branch(), || self.0.version())
    }

    fn commit(&self, py: Python<'_>) -> PyResult<Snapshot> {
        call(py, || self.0.commit()).map(Snapshot)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        short_call(py, self.0.branch(), || {
            self.0.close();
            Ok(())
        })
    }
}

/// For a call that is too short to be worth giving up the GIL, unless it crosses a network.
pub fn short_call<T: Send>(
    py: Python<'_>,
    branch: &anabranch::Branch,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    if branch.waits_for_a_network() {
        call(py, work)
    } else {
        work().map_err(|error| raise(py, &error))
    }
}
