//! Merges and their conflicts. The shapes here are declared in `_merge.py`.

use std::sync::Arc;

use anabranch::{
    Conflict, ConflictKind, MergeCheck, MergeOptions, MergeResult, OnConflict, Resolution, Result,
    Side,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::branch::Snapshot;
use crate::calls::{call, carry, raise};
use crate::{diff, sql_values};

#[derive(FromPyObject)]
pub struct Request {
    message: Option<String>,
    dry_run: bool,
    tables: Option<Vec<String>>,
    agent: Option<bool>,
    policy: String,
    resolve: Option<Py<PyAny>>,
    check: Option<Py<PyAny>>,
    skip_failures: bool,
}

fn side<'py>(py: Python<'py>, side: &Side) -> PyResult<Option<Bound<'py, PyAny>>> {
    Ok(match side.clone() {
        Side::Absent => None,
        Side::Value(value) => Some(sql_values::to_python(py, value)?),
        Side::Row(row) => diff::row(py, Some(row))?.map(Bound::into_any),
    })
}

fn conflict<'py>(py: Python<'py>, it: &Conflict) -> PyResult<Bound<'py, PyAny>> {
    let (key, other) = (diff::row(py, it.key.clone())?, diff::row(py, it.other.clone())?);
    let (base, source, target) =
        (side(py, &it.base)?, side(py, &it.source)?, side(py, &it.target)?);
    let fields = (
        &it.table,
        key,
        &it.column,
        it.kind.as_str(),
        base,
        source,
        target,
        &it.fork,
        other,
        &it.hint,
    );
    py.import("anabranch._merge")?.call_method1("Conflict", fields)
}

pub fn conflicts<'py>(py: Python<'py>, all: &[Conflict]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    all.iter().map(|it| conflict(py, it)).collect()
}

/// The function's answer is the value to keep.
fn ask(resolve: &Bound<'_, PyAny>, about: &Conflict) -> PyResult<Resolution> {
    let asked = conflict(resolve.py(), about)?;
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
                None => self.policy.parse()?,
            };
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
    ) -> PyResult<Bound<'py, PyAny>> {
        let result = self.call(py, merge)?;
        let skipped: Vec<_> = result
            .skipped
            .iter()
            .map(|it| (&it.fork, raise(py, &it.error).into_value(py)))
            .collect();
        let (open, resolved) =
            (conflicts(py, &result.conflicts)?, conflicts(py, &result.resolved)?);
        let fields = (
            result.commit.map(|id| id.to_string()),
            diff::counts(result.counts),
            open,
            resolved,
            skipped,
            result.threads,
        );
        py.import("anabranch._merge")?.call_method1("result_of", fields)
    }
}
