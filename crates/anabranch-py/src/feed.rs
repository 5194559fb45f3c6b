//! The change feed and sync jobs.

use std::collections::BTreeMap;

use anabranch::{Direction, FeedItem, FeedOptions, SyncJob, SyncReport, SyncRunner, UnityCatalog};
use pyo3::prelude::*;

use crate::branch::{Branch, PyPoint};
use crate::calls::{Exclusive, call, seconds};
use crate::database::Database;
use crate::diff::{Dicts, PyChange, PySchemaChange, schema_change};

type Text = Option<String>;
/// Commit, time, and one of the other two.
type PyEntry<'py> = (String, i64, Option<PyChange<'py>>, Option<PySchemaChange>);
/// Name, position and rows.
type PyReport = (String, String, u64);
/// Name, mode, and the seconds between a server's runs.
type PySchedule = (Text, String, Option<f64>);
/// URL, schema and principals.
type PyCatalog = (String, Text, BTreeMap<String, String>);

#[pyclass(frozen, module = "anabranch._native")]
pub struct Feed(Exclusive<anabranch::Feed>);

#[pymethods]
impl Feed {
    #[new]
    fn new(
        py: Python<'_>,
        branch: &Branch,
        since: Option<PyPoint>,
        cursor: Text,
        tables: Option<Vec<String>>,
    ) -> PyResult<Self> {
        let mut options = FeedOptions::default();
        (options.since, options.cursor, options.tables) = (since.map(Into::into), cursor, tables);
        Ok(Self(Exclusive::new(call(py, || branch.0.changes(options))?, "the feed is closed")))
    }

    fn fetch<'py>(&self, py: Python<'py>, wait: bool) -> PyResult<Vec<PyEntry<'py>>> {
        let entries = self.0.with(py, |feed| if wait { feed.wait() } else { feed.fetch() })?;
        let mut dicts = <[Dicts<'py>; 2]>::default();
        let convert = |entry: anabranch::FeedEntry| {
            let (row, schema) = match entry.item {
                FeedItem::Row(change) => (Some(Dicts::change(&mut dicts, py, change)?), None),
                FeedItem::Schema(change) => (None, Some(schema_change(change))),
            };
            Ok((entry.commit.to_string(), entry.time.micros(), row, schema))
        };
        entries.into_iter().map(convert).collect()
    }

    fn acknowledge(&self, py: Python<'_>, count: usize) -> PyResult<()> {
        self.0.with(py, |feed| feed.acknowledge(count))
    }

    #[staticmethod]
    fn drop_cursor(py: Python<'_>, branch: &Branch, name: &str) -> PyResult<()> {
        call(py, || branch.0.drop_cursor(name))
    }
}

fn report(SyncReport { name, position, rows, .. }: SyncReport) -> PyReport {
    (name, position, rows)
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Syncs(anabranch::Database);

#[pymethods]
impl Syncs {
    #[new]
    fn new(db: &Database) -> Self {
        Self(db.0.clone())
    }

    /// With a `table` it syncs from Delta and `names` are its key. Otherwise they are the tables.
    #[staticmethod]
    fn define(
        py: Python<'_>,
        branch: &Branch,
        what: (String, Text, Option<Vec<String>>),
        schedule: PySchedule,
        catalog: Option<PyCatalog>,
        rebuild: bool,
    ) -> PyResult<PyReport> {
        let ((location, table, names), (name, mode, every)) = (what, schedule);
        let direction = match table {
            Some(table) => Direction::FromDelta { table, key: names.unwrap_or_default() },
            None => Direction::ToDelta { tables: names },
        };
        let mut job = SyncJob::new(direction, location);
        (job.name, job.every) =
            (name.unwrap_or_default(), every.map(|it| seconds(py, it)).transpose()?);
        job.catalog = catalog.map(|parts| {
            let mut catalog = UnityCatalog::default();
            (catalog.url, catalog.schema, catalog.principals) = parts;
            catalog
        });
        call(py, || {
            job.mode = mode.parse()?;
            branch.0.sync(job, rebuild).map(report)
        })
    }

    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(call(py, || self.0.syncs())?.into_iter().map(|job| job.name).collect())
    }

    fn run(&self, py: Python<'_>, name: &str, rebuild: bool) -> PyResult<PyReport> {
        call(py, || self.0.run_sync(name, rebuild)).map(report)
    }

    fn follow(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || Err(SyncRunner::new(&self.0, name).follow(drop)))
    }

    fn remove(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.drop_sync(name))
    }
}
