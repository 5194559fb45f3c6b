//! A branch's operations. Those that run SQL are in `sql.rs`.

use std::path::PathBuf;

use anabranch::{FeedOptions, ForkOptions, Protection, TokenOptions, output};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::arguments::{PyDuration, PyKey, PyPoint};
use crate::call::call;
use crate::checkpoints::Checkpoints;
use crate::diff::Diff;
use crate::exclusive::Exclusive;
use crate::feed::Feed;
use crate::merge::Request;
use crate::results::{PyOutput, ToPython};
use crate::snapshot::Snapshot;
use crate::sql::DataSource;
use crate::thread::Thread;
use crate::transaction::Transaction;

#[pyclass(frozen, extends = DataSource, module = "anabranch._native")]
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
    fn info<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let info = call(py, || self.0.info())?;
        (info.parent, info.created_at.to_python(py)?, info.expires_at.to_python(py)?)
            .into_bound_py_any(py)
    }

    fn transaction(&self, py: Python<'_>, message: Option<&str>) -> PyResult<Transaction> {
        call(py, || self.0.transaction(message)).map(Transaction::plain)
    }

    fn import_sqlite(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<(String, u64)>> {
        let tables = call(py, || self.0.import_sqlite(path))?;
        Ok(tables.into_iter().map(|table| (table.name, table.rows)).collect())
    }

    fn changes(
        &self,
        py: Python<'_>,
        since: Option<PyPoint>,
        cursor: Option<String>,
        tables: Option<Vec<String>>,
    ) -> PyResult<Feed> {
        let mut options = FeedOptions::default();
        (options.since, options.cursor, options.tables) = (since.map(Into::into), cursor, tables);
        call(py, || self.0.changes(options)).map(Feed::new)
    }

    fn drop_cursor(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.drop_cursor(name))
    }

    fn log<'py>(&self, py: Python<'py>, limit: Option<usize>) -> PyOutput<'py> {
        let commits = call(py, || self.0.log(limit))?;
        Vec::from_iter(commits.iter().map(|commit| output::Commit::from(&**commit))).to_python(py)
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

    fn blame<'py>(
        &self,
        py: Python<'py>,
        table: &str,
        key: PyKey,
        column: Option<&str>,
    ) -> PyOutput<'py> {
        let writers = call(py, || self.0.blame(table, key.0, column))?;
        Vec::from_iter(writers.iter().map(output::Blame::from)).to_python(py)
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

    fn create_token(
        &self,
        py: Python<'_>,
        ttl: Option<PyDuration>,
        note: Option<String>,
    ) -> PyResult<String> {
        call(py, || self.0.create_token(TokenOptions { ttl: ttl.map(Into::into), note }))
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
        ttl: Option<PyDuration>,
    ) -> PyResult<Self> {
        let options = ForkOptions { name, at: at.map(Into::into), ttl: ttl.map(Into::into) };
        call(py, || self.0.fork_with(options)).map(Self)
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
    ) -> PyOutput<'py> {
        let sources: Vec<_> = sources.iter().map(|source| source.get().0.clone()).collect();
        request.run(py, |options, check| self.0.merge_all(&sources, options, check))
    }

    fn merge_attempt<'py>(&self, py: Python<'py>, fork: &Self, request: Request) -> PyOutput<'py> {
        request.run(py, |options, check| self.0.merge_attempt(&fork.0, options, check))
    }

    fn refresh<'py>(&self, py: Python<'py>, request: Request) -> PyOutput<'py> {
        request.run(py, |options, _| self.0.refresh(options))
    }

    fn revert<'py>(&self, py: Python<'py>, commit: PyPoint, request: Request) -> PyOutput<'py> {
        request.run(py, |options, check| self.0.revert(commit, options, check))
    }

    fn revert_thread<'py>(&self, py: Python<'py>, thread: &str, request: Request) -> PyOutput<'py> {
        request.run(py, |options, check| self.0.revert_thread(thread, options, check))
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

    fn fork_for_attempt(
        &self,
        py: Python<'_>,
        ttl: Option<PyDuration>,
        request: Request,
    ) -> PyResult<(Self, AttemptLock)> {
        // The options are refused before the block does its work.
        let fork = |options: &anabranch::MergeOptions| {
            options.validate().and_then(|()| self.0.fork_for_attempt(ttl.map(Into::into)))
        };
        let fork = request.call(py, |options, _| fork(options))?;
        Ok((Self(fork.branch.clone()), AttemptLock(Exclusive::new(fork, "the attempt has ended"))))
    }

    fn discard(&self, py: Python<'_>, purge: bool) -> PyResult<()> {
        call(py, || if purge { self.0.purge() } else { self.0.discard() })
    }

    fn thread(&self, py: Python<'_>, id: &str) -> PyResult<Thread> {
        call(py, || self.0.thread(id)).map(Thread)
    }

    fn checkpoints(&self) -> Checkpoints {
        Checkpoints(self.0.checkpoints())
    }
}

/// Keeps the fork of an attempt from expiring.
#[pyclass(frozen, module = "anabranch._native")]
pub struct AttemptLock(Exclusive<anabranch::AttemptFork>);

#[pymethods]
impl AttemptLock {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}
