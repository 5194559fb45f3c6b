//! Running a merge for a `Request` of `_merge.py`, with its callbacks.

use std::sync::Arc;

use anabranch::{
    Conflict, ConflictKind, MergeCheck, MergeOptions, MergeResult, OnConflict, Resolution, Result,
    Side, output,
};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::call::{call, carry};
use crate::errors::raise;
use crate::results::{Dataclass, PyOutput, ToPython};
use crate::snapshot::Snapshot;
use crate::sql_values;

#[derive(FromPyObject)]
pub struct Request {
    message: Option<String>,
    dry_run: bool,
    tables: Option<Vec<String>>,
    agent: Option<bool>,
    policy: Option<String>,
    stale: Option<String>,
    resolve: Option<Py<PyAny>>,
    check: Option<Py<PyAny>>,
    skip_failures: bool,
}

/// The function's answer is the value to keep.
fn ask(resolve: &Bound<'_, PyAny>, about: &Conflict) -> PyResult<Resolution> {
    let asked = output::Conflict::from(about).to_python(resolve.py())?;
    let answer = resolve.call1((&asked,))?;
    if matches!(about.kind, ConflictKind::Cell | ConflictKind::Insert) {
        return Ok(Resolution::With(Side::Value(sql_values::value(&answer)?)));
    }
    if matches!(about.kind, ConflictKind::Thread | ConflictKind::Item) {
        for (name, resolution) in [("source", Resolution::Source), ("target", Resolution::Target)] {
            if answer.eq(asked.getattr(name)?)? {
                return Ok(resolution);
            }
        }
    }
    Ok(Resolution::With(match answer.cast::<PyDict>() {
        Ok(cells) => Side::Row(
            cells
                .iter()
                .map(|(name, value)| Ok((name.extract()?, sql_values::value(&value)?)))
                .collect::<PyResult<_>>()?,
        ),
        Err(_) if answer.is_none() => Side::Absent,
        Err(_) => Side::Value(sql_values::value(&answer)?),
    }))
}

impl Request {
    pub fn call<T: Send>(
        self,
        py: Python<'_>,
        merge: impl FnOnce(&MergeOptions, Option<MergeCheck<'_>>) -> Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || {
            let mut options = MergeOptions::default();
            (options.message, options.dry_run, options.tables) =
                (self.message, self.dry_run, self.tables);
            (options.agent, options.skip_failures) = (self.agent, self.skip_failures);
            options.on_conflict = match self.resolve {
                Some(resolve) => OnConflict::With(Arc::new(move |about| {
                    Python::attach(|py| ask(resolve.bind(py), about)).map_err(carry)
                })),
                None => self.policy.map_or(Ok(OnConflict::Usual), |it| it.parse())?,
            };
            options.stale = self.stale.map(|it| it.parse()).transpose()?;
            let check = self.check.map(|check| {
                move |merged: &anabranch::Snapshot| {
                    Python::attach(|py| check.call1(py, (Snapshot(merged.clone()),)).map(drop))
                        .map_err(carry)
                }
            });
            merge(&options, check.as_ref().map(|check| check as MergeCheck<'_>))
        })
    }

    pub fn run<'py>(
        self,
        py: Python<'py>,
        merge: impl FnOnce(&MergeOptions, Option<MergeCheck<'_>>) -> Result<MergeResult> + Send,
    ) -> PyOutput<'py> {
        merge_result(py, &self.call(py, merge)?)
    }
}

pub fn merge_result<'py>(py: Python<'py>, result: &MergeResult) -> PyOutput<'py> {
    let fields = output::MergeResult::new(result, output::Conflict::from).fields(py)?;
    let skipped = result.skipped.iter().map(|it| (&it.fork, raise(py, &it.error).into_value(py)));
    fields.set_item("skipped", skipped.into_py_dict(py)?)?;
    output::MergeResult::class(py)?.call((), Some(&fields))
}

pub fn conflicts<'py>(py: Python<'py>, conflicts: &[Conflict]) -> PyOutput<'py> {
    conflicts.iter().map(output::Conflict::from).collect::<Vec<_>>().to_python(py)
}
