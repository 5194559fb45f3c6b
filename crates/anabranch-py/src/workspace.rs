//! What the LangGraph workspace calls.

use anabranch::workspace::{self as core, Access, Confinement, DataRef, Publication, PublishCall};
use anabranch::{CommitId, Error, Origin, Result};
use pyo3::prelude::*;

use crate::branch::{Branch, Snapshot};
use crate::calls::{call, raise, seconds};
use crate::connection::Connection;
use crate::diff::Diff;
use crate::many_rows::ManyRows;
use crate::merge::Request;
use crate::sql_values::{self, PyRows};

/// Thread, checkpoint and node.
type PyOrigin = (Option<String>, Option<String>, Option<String>);
/// Heads, branch, whether a config named it, and whether the run has written.
type PyRef = (Vec<String>, String, bool, bool);
/// Thread, data, the path and number of the call, whether it is a replay, and whether to replace.
type PyPublication = (String, Py<Snapshot>, Option<(Vec<(String, String)>, u32)>, bool, bool);
/// Access, rows, bytes, changes and seconds.
pub type PyLimits = (String, usize, usize, u64, f64);

fn origin((thread, checkpoint, node): PyOrigin) -> Origin {
    Origin { thread, checkpoint, node }
}

fn commits(ids: &[String]) -> Result<Vec<CommitId>> {
    ids.iter().map(|id| id.parse()).collect()
}

#[pyfunction]
pub fn parse_ref(text: &str) -> Option<PyRef> {
    let DataRef { heads, branch, is_named, is_dirty } = DataRef::parse(text)?;
    Some((heads.iter().map(ToString::to_string).collect(), branch, is_named, is_dirty))
}

#[pyfunction]
pub fn format_ref(py: Python<'_>, parts: PyRef) -> PyResult<String> {
    let (heads, branch, is_named, is_dirty) = parts;
    let heads = commits(&heads).map_err(|error| raise(py, &error))?;
    Ok(DataRef { heads, branch, is_named, is_dirty }.to_string())
}

/// A branch, as the place that threads start from and publish to.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Workspace(anabranch::Branch);

#[pymethods]
impl Workspace {
    #[new]
    fn new(branch: &Branch) -> Self {
        Self(branch.0.clone())
    }

    fn fork(&self, py: Python<'_>, start: &Snapshot, step: PyOrigin) -> PyResult<PrivateFork> {
        quickly(py, &self.0, || self.0.private_fork(start.0.clone(), origin(step))).map(PrivateFork)
    }

    fn join(
        &self,
        py: Python<'_>,
        heads: Vec<Py<Snapshot>>,
        step: PyOrigin,
        request: Request,
    ) -> PyResult<Snapshot> {
        let heads: Vec<_> = heads.iter().map(|head| head.get().0.clone()).collect();
        request.call(py, |options, _| self.0.join(&heads, options, origin(step))).map(Snapshot)
    }

    fn descends(
        &self,
        py: Python<'_>,
        head: Option<&str>,
        ancestors: Vec<String>,
    ) -> PyResult<bool> {
        call(py, || self.0.descends(head.map(str::parse).transpose()?, &commits(&ancestors)?))
    }

    fn has_write_of(
        &self,
        py: Python<'_>,
        step: PyOrigin,
        head: &str,
        others: Vec<String>,
    ) -> PyResult<bool> {
        call(py, || self.0.has_write_of(&origin(step), head.parse()?, &commits(&others)?))
    }

    fn unpublished(&self, py: Python<'_>, data: &Snapshot) -> PyResult<Diff> {
        call(py, || Diff::of(self.0.unpublished(&data.0)?, None))
    }

    fn publish<'py>(
        &self,
        py: Python<'py>,
        publications: Vec<PyPublication>,
        step: PyOrigin,
        request: Request,
    ) -> PyResult<Bound<'py, PyAny>> {
        let convert = |(thread, data, call, is_replay, replace): PyPublication| Publication {
            thread,
            data: data.get().0.clone(),
            call: call.map(|(path, number)| PublishCall { path, number }),
            is_replay,
            replace,
        };
        let publications = publications.into_iter().map(convert).collect();
        request.run(py, |options, check| self.0.publish(publications, origin(step), options, check))
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Savepoint(core::Savepoint);

#[pyclass(frozen, module = "anabranch._native")]
pub struct PrivateFork(core::PrivateFork);

#[pymethods]
impl PrivateFork {
    fn execute<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        params: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::execute(params, |params| call(py, || self.0.execute(sql, params)))
    }

    fn executemany<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        rows: &Bound<'_, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        let rows = ManyRows::new(rows)?;
        sql_values::rows(py, call(py, || self.0.execute_many(sql, rows))?)
    }

    fn executescript(&self, py: Python<'_>, script: &str) -> PyResult<()> {
        call(py, || self.0.execute_script(script))
    }

    fn execute_confined<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        params: &Bound<'py, PyAny>,
        limits: PyLimits,
    ) -> PyResult<PyRows<'py>> {
        let limits = confinement(py, limits)?;
        sql_values::execute(params, |params| {
            call(py, || self.0.execute_confined(sql, params, limits))
        })
    }

    fn connect(&self, py: Python<'_>) -> PyResult<Connection> {
        call(py, || self.0.connect()).map(Connection::new)
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        quickly(py, self.0.branch(), || self.0.snapshot()).map(Snapshot)
    }

    fn savepoint(&self, py: Python<'_>) -> PyResult<Savepoint> {
        quickly(py, self.0.branch(), || self.0.savepoint()).map(Savepoint)
    }

    fn roll_back(&self, py: Python<'_>, savepoint: &Savepoint) -> PyResult<()> {
        quickly(py, self.0.branch(), || self.0.roll_back(&savepoint.0))
    }

    fn move_to(&self, py: Python<'_>, head: &Snapshot) -> PyResult<()> {
        quickly(py, self.0.branch(), || self.0.move_to(head.0.clone()))
    }

    fn version(&self, py: Python<'_>) -> PyResult<u64> {
        quickly(py, self.0.branch(), || self.0.version())
    }

    fn commit(&self, py: Python<'_>) -> PyResult<Snapshot> {
        call(py, || self.0.commit()).map(Snapshot)
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        quickly(py, self.0.branch(), || {
            self.0.close();
            Ok(())
        })
    }
}

/// For a call that is too short to be worth giving up the GIL, unless it crosses a network.
fn quickly<T: Send>(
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

pub fn confinement(py: Python<'_>, limits: PyLimits) -> PyResult<Confinement> {
    let (access, max_rows, max_bytes, max_changes, timeout) = limits;
    let access = match access.as_str() {
        "read" => Access::Read,
        "rows" => Access::Rows,
        "schema" => Access::Schema,
        other => return Err(raise(py, &Error::invalid(format!("{other:?} is no kind of access")))),
    };
    Ok(Confinement {
        access,
        reads_built_in: false,
        max_rows,
        max_bytes,
        max_changes,
        timeout: seconds(py, timeout)?,
    })
}
