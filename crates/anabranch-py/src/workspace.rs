//! What the LangGraph workspace calls.

use anabranch::workspace::{DataRef, Publication, PublishCall};
use anabranch::{CommitId, Origin, Result};
use pyo3::prelude::*;

use crate::branch::Branch;
use crate::call::call;
use crate::diff::Diff;
use crate::errors::raise;
use crate::merge::Request;
use crate::private_fork::{PrivateFork, short_call};
use crate::results::PyOutput;
use crate::snapshot::Snapshot;

/// Thread, checkpoint and node.
type PyOrigin = (Option<String>, Option<String>, Option<String>);
/// Heads, branch, whether a config named it, and whether the run has written.
type PyRef = (Vec<String>, String, bool, bool);
/// Thread, data, the path and number of the call, whether it is a replay, and whether to replace.
type PyPublication = (String, Py<Snapshot>, Option<(Vec<(String, String)>, u32)>, bool, bool);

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
        short_call(py, &self.0, || self.0.private_fork(start.0.clone(), origin(step)))
            .map(PrivateFork)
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
    ) -> PyOutput<'py> {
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
