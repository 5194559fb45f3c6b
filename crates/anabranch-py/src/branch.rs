use std::path::PathBuf;

use anabranch::{Commit, ForkOptions, Origin, Point, Protection, Timestamp, TokenOptions};
use pyo3::prelude::*;

use crate::calls::{call, seconds};
use crate::checkpoints::Checkpoints;
use crate::connection::{Connection, Transaction};
use crate::diff::Diff;
use crate::governance;
use crate::many_rows::ManyRows;
use crate::merge::Request;
use crate::sql_values::{self, PyRows};
use crate::thread::Thread;
use crate::workspace::{PyLimits, confinement};

/// A point as text, or a time in microseconds.
#[derive(FromPyObject)]
pub enum PyPoint {
    Text(String),
    Time(i64),
}

impl From<PyPoint> for Point {
    fn from(point: PyPoint) -> Self {
        match point {
            PyPoint::Text(text) => text.as_str().into(),
            PyPoint::Time(micros) => Timestamp::from_micros(micros).into(),
        }
    }
}

type Text = Option<String>;
/// Id, parents, time, actor, message, branch, thread, checkpoint, node, reads and writes.
type PyCommit =
    (String, Vec<String>, i64, String, Text, String, Text, Text, Text, Reads, Vec<String>);
type Reads = Vec<(String, Vec<String>)>;
/// Commit, columns, merge, and whether it is exact.
type PyBlame = (PyCommit, Vec<String>, Text, bool);

fn describe(commit: &Commit) -> PyCommit {
    let parents = commit.parents.iter().map(ToString::to_string).collect();
    let (info, Origin { thread, checkpoint, node }) =
        (commit.info.clone(), commit.info.origin.clone());
    let (id, time) = (commit.id.to_string(), commit.time.micros());
    (
        id,
        parents,
        time,
        info.actor,
        info.message,
        commit.branch.clone(),
        thread,
        checkpoint,
        node,
        info.reads,
        info.writes,
    )
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Branch(pub anabranch::Branch);

#[pymethods]
impl Branch {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn head(&self, py: Python<'_>) -> PyResult<String> {
        Ok(call(py, || self.0.head())?.to_string())
    }

    /// Parent, creation and expiry.
    fn info(&self, py: Python<'_>) -> PyResult<(Option<String>, i64, Option<i64>)> {
        let info = call(py, || self.0.info())?;
        Ok((info.parent, info.created_at.micros(), info.expires_at.map(Timestamp::micros)))
    }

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

    fn transaction(&self, py: Python<'_>, message: Option<&str>) -> PyResult<Transaction> {
        call(py, || self.0.transaction(message)).map(Transaction::plain)
    }

    fn connect(&self, py: Python<'_>) -> PyResult<Connection> {
        call(py, || self.0.connect()).map(Connection::new)
    }

    fn import_sqlite(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<(String, u64)>> {
        let tables = call(py, || self.0.import_sqlite(path))?;
        Ok(tables.into_iter().map(|table| (table.name, table.rows)).collect())
    }

    fn log(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<Vec<PyCommit>> {
        Ok(call(py, || self.0.log(limit))?.iter().map(|commit| describe(commit)).collect())
    }

    fn at(&self, py: Python<'_>, point: PyPoint) -> PyResult<Snapshot> {
        call(py, || self.0.at(point)).map(Snapshot)
    }

    fn data_for_work(
        &self,
        py: Python<'_>,
        point: PyPoint,
        savers: Vec<String>,
    ) -> PyResult<Snapshot> {
        call(py, || self.0.data_for_work(point, &savers)).map(Snapshot)
    }

    fn blame(
        &self,
        py: Python<'_>,
        table: &str,
        key: &Bound<'_, PyAny>,
        column: Option<&str>,
    ) -> PyResult<Vec<PyBlame>> {
        let key = governance::key(py, key)?;
        let writers = call(py, || self.0.blame(table, key, column))?.into_iter();
        Ok(writers
            .map(|it| {
                (describe(&it.commit), it.columns, it.merge.map(|id| id.to_string()), it.is_exact)
            })
            .collect())
    }

    /// Each as JSON.
    fn lineage_events(
        &self,
        py: Python<'_>,
        since: Option<&str>,
        namespace: &str,
    ) -> PyResult<Vec<String>> {
        let events =
            call(py, || self.0.lineage_events(since.map(str::parse).transpose()?, namespace))?;
        Ok(events.iter().map(ToString::to_string).collect())
    }

    fn protect(&self, py: Python<'_>, merges_only: bool) -> PyResult<()> {
        call(py, || {
            self.0.protect(if merges_only { Protection::MergesOnly } else { Protection::Kept })
        })
    }

    fn unprotect(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.unprotect())
    }

    fn create_token(&self, py: Python<'_>, ttl: Option<f64>, note: Text) -> PyResult<String> {
        let ttl = ttl.map(|ttl| seconds(py, ttl)).transpose()?;
        call(py, || self.0.create_token(TokenOptions { ttl, note }))
    }

    fn tag(&self, py: Python<'_>, name: &str, at: Option<PyPoint>) -> PyResult<String> {
        Ok(call(py, || self.0.tag(name, at.map(Into::into)))?.to_string())
    }

    fn reset(&self, py: Python<'_>, point: PyPoint) -> PyResult<String> {
        Ok(call(py, || self.0.reset(point))?.to_string())
    }

    fn fork(
        &self,
        py: Python<'_>,
        name: Option<String>,
        at: Option<PyPoint>,
        ttl: Option<f64>,
    ) -> PyResult<Self> {
        let ttl = ttl.map(|ttl| seconds(py, ttl)).transpose()?;
        call(py, || self.0.fork_with(ForkOptions { name, at: at.map(Into::into), ttl })).map(Self)
    }

    fn diff(
        &self,
        py: Python<'_>,
        against: Option<PyPoint>,
        tables: Option<Vec<String>>,
    ) -> PyResult<Diff> {
        call(py, || Diff::of(self.0.diff(against.map(Into::into))?, tables))
    }

    fn parent(&self, py: Python<'_>) -> PyResult<Self> {
        call(py, || self.0.parent()).map(Self)
    }

    fn merge_all<'py>(
        &self,
        py: Python<'py>,
        sources: Vec<Py<Self>>,
        request: Request,
    ) -> PyResult<Bound<'py, PyAny>> {
        let sources: Vec<_> = sources.iter().map(|source| source.get().0.clone()).collect();
        request.run(py, |options, check| self.0.merge_all(&sources, options, check))
    }

    fn merge_attempt<'py>(
        &self,
        py: Python<'py>,
        fork: &Self,
        request: Request,
    ) -> PyResult<Bound<'py, PyAny>> {
        request.run(py, |options, check| self.0.merge_attempt(&fork.0, options, check))
    }

    fn revert<'py>(
        &self,
        py: Python<'py>,
        commit: PyPoint,
        request: Request,
    ) -> PyResult<Bound<'py, PyAny>> {
        request.run(py, |options, check| self.0.revert(commit, options, check))
    }

    fn set_merge_rule(
        &self,
        py: Python<'_>,
        table: &str,
        column: &str,
        rule: Option<&str>,
    ) -> PyResult<()> {
        call(py, || self.0.set_merge_rule(table, column, rule.map(str::parse).transpose()?))
    }

    fn fork_for_attempt(&self, py: Python<'_>, ttl: Option<f64>) -> PyResult<Self> {
        let ttl = ttl.map(|ttl| seconds(py, ttl)).transpose()?;
        call(py, || self.0.fork_for_attempt(ttl)).map(Self)
    }

    fn discard(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.discard())
    }

    fn thread(&self, py: Python<'_>, id: &str) -> PyResult<Thread> {
        call(py, || self.0.thread(id)).map(Thread)
    }

    fn checkpoints(&self) -> Checkpoints {
        Checkpoints(self.0.checkpoints())
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Snapshot(pub anabranch::Snapshot);

#[pymethods]
impl Snapshot {
    fn id(&self) -> String {
        self.0.commit().id.to_string()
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

    fn commit(&self) -> PyCommit {
        describe(self.0.commit())
    }

    fn diff(
        &self,
        py: Python<'_>,
        against: PyPoint,
        tables: Option<Vec<String>>,
    ) -> PyResult<Diff> {
        call(py, || Diff::of(self.0.diff(against)?, tables))
    }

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
        sql_values::rows(py, call(py, || self.0.connect()?.execute_many(sql, rows))?)
    }

    fn executescript(&self, py: Python<'_>, script: &str) -> PyResult<()> {
        call(py, || self.0.connect()?.execute_script(script, |_| Ok(())))
    }

    fn connect(&self, py: Python<'_>) -> PyResult<Connection> {
        call(py, || self.0.connect()).map(Connection::new)
    }
}
