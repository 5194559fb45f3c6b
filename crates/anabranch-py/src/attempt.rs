//! One attempt of a graph's node. It runs SQL through `sql.rs`.

use std::sync::Arc;

use anabranch::Result;
use anabranch::workspace::{self as core, CallSite};
use pyo3::prelude::*;

use crate::call::call;
use crate::effects::EffectStep;
use crate::errors::raise;
use crate::merge::{Request, conflicts, merge_result};
use crate::results::PyOutput;
use crate::snapshot::Snapshot;
use crate::sql::DataSource;
use crate::workspace::Ref;

/// A key, or the version of the calling code, the place in it, and whether that is in a loop.
#[derive(FromPyObject)]
enum PySite {
    Key(String),
    Code((String, String, bool)),
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Savepoint(core::Savepoint);

#[pyclass(frozen, extends = DataSource, module = "anabranch._native")]
pub struct Attempt(pub Arc<core::Attempt>);

impl Attempt {
    fn on_fork<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&core::PrivateFork) -> Result<T> + Send,
    ) -> PyResult<T> {
        let fork = self.0.fork();
        short_call(py, fork.branch(), || work(fork))
    }
}

#[pymethods]
impl Attempt {
    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        self.on_fork(py, core::PrivateFork::snapshot).map(Snapshot)
    }

    fn savepoint(&self, py: Python<'_>) -> PyResult<Savepoint> {
        self.on_fork(py, core::PrivateFork::savepoint).map(Savepoint)
    }

    /// Without a savepoint, to where it began.
    fn roll_back(&self, py: Python<'_>, savepoint: Option<&Savepoint>) -> PyResult<()> {
        self.on_fork(py, |fork| {
            savepoint.map_or_else(|| fork.start_over(), |it| fork.roll_back(&it.0))
        })
    }

    fn version(&self, py: Python<'_>) -> PyResult<u64> {
        self.on_fork(py, core::PrivateFork::version)
    }

    fn has_written(&self, py: Python<'_>) -> PyResult<bool> {
        self.on_fork(py, |_| self.0.has_written())
    }

    fn has_idle_write(&self, py: Python<'_>) -> PyResult<bool> {
        self.on_fork(py, core::PrivateFork::has_idle_write)
    }

    fn catch_up(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.catch_up())
    }

    fn effect_step(&self, py: Python<'_>, key: &str) -> PyResult<EffectStep> {
        self.on_fork(py, |_| self.0.effect_step(key)).map(EffectStep)
    }

    fn expect_repeats(&self, py: Python<'_>, path: Vec<(String, String)>) -> PyResult<()> {
        call(py, || self.0.expect_repeats(path))
    }

    fn commit(&self, py: Python<'_>) -> PyResult<Ref> {
        call(py, || self.0.commit()).map(Ref)
    }

    fn refresh(&self, py: Python<'_>, request: Request) -> PyResult<()> {
        request.call(py, |options, _| self.0.refresh(options))
    }

    fn restart<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        conflicts(py, &call(py, || self.0.restart())?)
    }

    /// Also says whether an earlier attempt's writes were kept in place of other ones.
    fn publish<'py>(
        &self,
        py: Python<'py>,
        path: Vec<(String, String)>,
        site: PySite,
        is_replay: bool,
        replace: bool,
        request: Request,
    ) -> PyResult<(Bound<'py, PyAny>, bool)> {
        let site = Some(match site {
            PySite::Key(key) => CallSite::Key(key),
            PySite::Code((version, place, is_in_loop)) => {
                CallSite::Code { version, place, is_in_loop }
            }
        });
        let published = request.call(py, |options, check| {
            self.0.publish((path, site), (is_replay, replace), options, check)
        })?;
        Ok((merge_result(py, &published.result)?, published.has_kept_earlier))
    }

    fn join_subgraph(
        &self,
        py: Python<'_>,
        first: &Ref,
        last: &Ref,
        step: Option<&Ref>,
        has_checkpoints: bool,
        takes_turns: bool,
    ) -> PyResult<bool> {
        let step = step.map(|it| &it.0);
        call(py, || self.0.join_subgraph([&first.0, &last.0], step, has_checkpoints, takes_turns))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.on_fork(py, |fork| {
            fork.close();
            Ok(())
        })
    }
}

/// For a call that is too short to be worth giving up the GIL, unless it crosses a network.
fn short_call<T: Send>(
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
