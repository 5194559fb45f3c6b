//! Sync jobs.

use std::collections::BTreeMap;

use anabranch::{Direction, SyncJob, SyncRunner, UnityCatalog};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::branch::Branch;
use crate::call::call;
use crate::database::Database;
use crate::results::{PyOutput, ToPython};

type Text = Option<String>;
/// Name, mode, and the time between a server's runs.
type PySchedule = (Text, String, Option<PyDuration>);
/// URL, schema and principals.
type PyCatalog = (String, Text, BTreeMap<String, String>);

#[pyclass(frozen, module = "anabranch._native")]
pub struct Syncs(anabranch::Database);

#[pymethods]
impl Syncs {
    #[new]
    fn new(db: &Database) -> Self {
        Self(db.0.clone())
    }

    /// With a `table` it syncs from Delta and `names` are its key. Otherwise they are the tables,
    /// and with a `write_back` it syncs from PostgreSQL.
    #[staticmethod]
    fn define<'py>(
        py: Python<'py>,
        branch: &Branch,
        what: (String, Text, Option<Vec<String>>, Option<bool>),
        schedule: PySchedule,
        catalog: Option<PyCatalog>,
        rebuild: bool,
    ) -> PyOutput<'py> {
        let ((location, table, names, write_back), (name, mode, every)) = (what, schedule);
        let direction = match (table, write_back) {
            (_, Some(write_back)) => Direction::FromPostgres { tables: names, write_back },
            (Some(table), _) => Direction::FromDelta { table, key: names.unwrap_or_default() },
            _ => Direction::ToDelta { tables: names },
        };
        let mut job = SyncJob::new(direction, location);
        (job.name, job.every) = (name.unwrap_or_default(), every.map(Into::into));
        job.catalog = catalog.map(|parts| {
            let mut catalog = UnityCatalog::default();
            (catalog.url, catalog.schema, catalog.principals) = parts;
            catalog
        });
        let report = call(py, || {
            job.mode = mode.parse()?;
            branch.0.sync(job, rebuild)
        });
        report?.to_python(py)
    }

    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(call(py, || self.0.syncs())?.into_iter().map(|job| job.name).collect())
    }

    fn run<'py>(&self, py: Python<'py>, name: &str, rebuild: bool) -> PyOutput<'py> {
        call(py, || self.0.run_sync(name, rebuild))?.to_python(py)
    }

    fn follow(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || Err(SyncRunner::new(&self.0, name).follow(drop)))
    }

    fn remove(&self, py: Python<'_>, name: &str, force: bool) -> PyResult<()> {
        call(py, || if force { self.0.force_drop_sync(name) } else { self.0.drop_sync(name) })
    }
}
