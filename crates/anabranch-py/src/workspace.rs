//! What the adapter of an agent framework calls.

use anabranch::Origin;
use anabranch::workspace as core;
use pyo3::prelude::*;

use crate::attempt::Attempt;
use crate::branch::Branch;
use crate::call::call;
use crate::checkpoints::PyCheckpoint;
use crate::diff::Diff;
use crate::merge::{Request, conflicts};
use crate::results::PyOutput;
use crate::snapshot::Snapshot;
use crate::thread::{PyState, Thread};

/// Thread, checkpoint and node.
type PyOrigin = (Option<String>, Option<String>, Option<String>);

fn origin((thread, checkpoint, node): PyOrigin) -> Origin {
    Origin { thread, checkpoint, node }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Ref(pub core::Ref);

#[pymethods]
impl Ref {
    #[staticmethod]
    fn parse(text: &str) -> Option<Self> {
        core::Ref::parse(text).map(Self)
    }

    #[staticmethod]
    fn on_branch(head: &Snapshot, branch: &str) -> Self {
        Self(core::Ref::on_branch(head.0.clone(), branch, false))
    }

    #[staticmethod]
    fn union(refs: Vec<Py<Self>>) -> Option<Self> {
        core::Ref::union(&refs.iter().map(|it| &it.get().0).collect::<Vec<_>>()).map(Self)
    }

    fn text(&self) -> String {
        self.0.name.to_string()
    }

    fn heads(&self) -> Vec<String> {
        self.0.name.heads.iter().map(ToString::to_string).collect()
    }

    fn has_several_heads(&self) -> bool {
        self.0.name.heads.len() > 1
    }

    fn is_dirty(&self) -> bool {
        self.0.name.is_dirty
    }

    fn is_held(&self) -> bool {
        self.0.is_held()
    }

    fn cleaned(&self) -> Self {
        Self(self.0.cleaned())
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct WorkspaceStep(core::WorkspaceStep);

#[pymethods]
impl WorkspaceStep {
    fn attempt(&self) -> Attempt {
        Attempt(self.0.attempt().clone())
    }

    fn start(&self) -> Option<PyCheckpoint> {
        self.0.stored_state().cloned().map(Into::into)
    }

    fn commit(&self, py: Python<'_>, state: PyState) -> PyResult<String> {
        call(py, || self.0.commit(state.try_into()?))
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Workspace(core::Workspace);

#[pymethods]
impl Workspace {
    #[new]
    fn new(py: Python<'_>, branch: &Branch, defaults: Request) -> PyResult<Self> {
        defaults.call(py, |options, _| core::Workspace::new(&branch.0, options)).map(Self)
    }

    fn add_saver(&self, branch: &str) {
        self.0.add_saver(branch);
    }

    fn branch_of(&self, py: Python<'_>, data: &Ref) -> PyResult<Branch> {
        call(py, || self.0.branch_of(&data.0)).map(Branch)
    }

    fn fresh(&self, py: Python<'_>, named: Option<&str>, last: Option<&Ref>) -> PyResult<Ref> {
        call(py, || self.0.fresh(named, last.map(|it| &it.0))).map(Ref)
    }

    fn continued(
        &self,
        py: Python<'_>,
        named: Option<&str>,
        last: Option<&Ref>,
        thread: &str,
    ) -> PyResult<Ref> {
        call(py, || self.0.continued(named, last.map(|it| &it.0), thread)).map(Ref)
    }

    fn require_branch(&self, py: Python<'_>, named: &str, data: &Ref) -> PyResult<()> {
        call(py, || self.0.require_branch(Some(named), &data.0))
    }

    fn is_published(&self, py: Python<'_>, data: &Ref) -> PyResult<bool> {
        call(py, || self.0.is_published(&data.0))
    }

    fn has_old_schema(&self, py: Python<'_>, data: &Ref) -> PyResult<bool> {
        call(py, || self.0.has_old_schema(&data.0))
    }

    fn head(&self, py: Python<'_>, data: &Ref, step: PyOrigin) -> PyResult<Snapshot> {
        call(py, || self.0.head(&data.0, &origin(step))).map(Snapshot)
    }

    fn begin(&self, py: Python<'_>, data: &Ref, step: PyOrigin) -> PyResult<Attempt> {
        call(py, || self.0.begin(&data.0, origin(step))).map(|it| Attempt(it.into()))
    }

    fn in_turn(&self, py: Python<'_>, earlier: &Ref, later: &Ref, step: PyOrigin) -> PyResult<Ref> {
        call(py, || self.0.in_turn(&earlier.0, &later.0, &origin(step))).map(Ref)
    }

    fn step(&self, py: Python<'_>, thread: &Thread, node: Option<&str>) -> PyResult<WorkspaceStep> {
        call(py, || self.0.step(&thread.0, node)).map(WorkspaceStep)
    }

    fn data_of(
        &self,
        py: Python<'_>,
        thread: &Thread,
        at: Option<&str>,
    ) -> PyResult<(Ref, PyOrigin)> {
        let (data, Origin { thread, checkpoint, node }) =
            call(py, || self.0.data_of(&thread.0, at))?;
        Ok((Ref(data), (thread, checkpoint, node)))
    }

    fn for_next_step(&self, py: Python<'_>, last: Option<&Ref>, thread: &str) -> PyResult<Ref> {
        call(py, || self.0.for_next_step(last.map(|it| &it.0), thread)).map(Ref)
    }

    fn at_end_of_run(&self, py: Python<'_>, data: &Ref, thread: &str) -> PyResult<Ref> {
        call(py, || self.0.at_end_of_run(&data.0, thread)).map(Ref)
    }

    fn reset_thread(&self, py: Python<'_>, thread: &Thread) -> PyResult<String> {
        call(py, || self.0.reset(&thread.0))
    }

    fn resolve_thread(
        &self,
        py: Python<'_>,
        thread: &Thread,
        request: Request,
    ) -> PyResult<String> {
        request.call(py, |options, _| {
            self.0.move_thread(&thread.0, |data, origin| self.0.resolved(data, origin, options))
        })
    }

    fn unpublished(&self, py: Python<'_>, data: &Ref, step: PyOrigin) -> PyResult<Diff> {
        call(py, || Diff::of(self.0.unpublished(&data.0, &origin(step))?, None))
    }

    fn publish<'py>(
        &self,
        py: Python<'py>,
        threads: Vec<(Py<Ref>, PyOrigin)>,
        replace: bool,
        request: Request,
    ) -> PyOutput<'py> {
        let threads: Vec<_> =
            threads.into_iter().map(|(data, step)| (data.get().0.clone(), origin(step))).collect();
        request.run(py, |options, check| self.0.publish(&threads, replace, options, check))
    }

    fn caught_up(&self, py: Python<'_>, data: &Ref, step: PyOrigin) -> PyResult<Ref> {
        call(py, || self.0.caught_up(&data.0, &origin(step))).map(Ref)
    }

    fn conflicts<'py>(&self, py: Python<'py>, data: &Ref, step: PyOrigin) -> PyOutput<'py> {
        conflicts(py, &call(py, || self.0.conflicts(&data.0, &origin(step)))?)
    }

    fn resolved(
        &self,
        py: Python<'_>,
        data: &Ref,
        step: PyOrigin,
        request: Request,
    ) -> PyResult<Ref> {
        request.call(py, |options, _| self.0.resolved(&data.0, &origin(step), options)).map(Ref)
    }

    fn follows_last_publication(
        &self,
        py: Python<'_>,
        data: &Ref,
        step: PyOrigin,
    ) -> PyResult<bool> {
        call(py, || self.0.follows_last_publication(&data.0, &origin(step)))
    }

    fn require_redoable(
        &self,
        py: Python<'_>,
        newest: &Ref,
        step: PyOrigin,
        name: &str,
    ) -> PyResult<()> {
        call(py, || self.0.require_redoable(&newest.0, &origin(step), name))
    }

    fn for_redo(
        &self,
        py: Python<'_>,
        data: &Ref,
        step: PyOrigin,
        is_earliest: bool,
    ) -> PyResult<Ref> {
        call(py, || self.0.for_redo(&data.0, &origin(step), is_earliest)).map(Ref)
    }
}
