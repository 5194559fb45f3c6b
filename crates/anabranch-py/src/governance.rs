//! Roles, audit, retention and erasure.

use anabranch::{Erasure, Grant, LegalHold, Params, Quota, Result, Retention, Row, Timestamp};
use pyo3::prelude::*;

use crate::calls::{call, raise, seconds};
use crate::database::Database;
use crate::sql_values;

type Text = Option<String>;
type Names = Option<Vec<String>>;
/// Privilege, branch, table, columns, threads and namespace.
type PyGrant = (String, Text, Text, Names, Text, Names);
/// Seconds of history, threads, items, forks and audit.
type PyWindows = [Option<f64>; 5];
type Pairs = Vec<(String, String)>;
/// The start of history, threads, items, forks, audit entries, and what is kept.
type PyRetentionReport = (Option<i64>, Pairs, u64, Vec<String>, u64, Pairs);

fn grant((privilege, branch, table, columns, threads, namespace): PyGrant) -> Result<Grant> {
    let mut grant = Grant::new(privilege.parse()?);
    (grant.branch, grant.table, grant.columns) = (branch, table, columns);
    (grant.threads, grant.namespace) = (threads, namespace);
    Ok(grant)
}

fn retention(py: Python<'_>, windows: PyWindows) -> PyResult<Retention> {
    let window =
        |it: f64| if it == f64::INFINITY { Ok(Retention::FOREVER) } else { seconds(py, it) };
    let [history, threads, items, forks, audit] = windows.map(|it| it.map(window).transpose());
    let mut all = Retention::default();
    (all.history, all.threads, all.items, all.forks, all.audit) =
        (history?, threads?, items?, forks?, audit?);
    Ok(all)
}

pub fn key(py: Python<'_>, cells: &Bound<'_, PyAny>) -> PyResult<Row> {
    match sql_values::params(cells)? {
        Params::Named(cells) => Ok(cells.into_iter().collect()),
        Params::Positional(_) => {
            Err(raise(py, &anabranch::Error::invalid("a key is a mapping, such as {\"id\": 4}")))
        }
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Governance(anabranch::Database);

impl Governance {
    fn erase(&self, py: Python<'_>, erasure: Erasure) -> PyResult<(u64, Vec<String>)> {
        call(py, || self.0.erase(erasure)).map(|report| (report.versions, report.unreached))
    }
}

#[pymethods]
impl Governance {
    #[new]
    fn new(db: &Database) -> Self {
        Self(db.0.clone())
    }

    fn create_role(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.create_role(name))
    }

    fn drop_role(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.drop_role(name))
    }

    fn set_quota(
        &self,
        py: Python<'_>,
        role: &str,
        forks: Option<u64>,
        bytes: Option<u64>,
    ) -> PyResult<()> {
        let mut quota = Quota::default();
        (quota.forks, quota.bytes) = (forks, bytes);
        call(py, || self.0.set_quota(role, quota))
    }

    fn grant(&self, py: Python<'_>, role: &str, what: PyGrant) -> PyResult<()> {
        call(py, || self.0.grant(role, grant(what)?))
    }

    fn revoke(&self, py: Python<'_>, role: &str, what: PyGrant) -> PyResult<()> {
        call(py, || self.0.revoke(role, grant(what)?))
    }

    fn audit_reads(&self, py: Python<'_>, tables: Vec<String>) -> PyResult<()> {
        call(py, || self.0.audit_reads(tables))
    }

    fn verify_audit(&self, py: Python<'_>, anchor: Option<&str>) -> PyResult<(u64, String)> {
        let verified = call(py, || self.0.verify_audit(anchor.map(str::parse).transpose()?))?;
        Ok((verified.0, verified.1.to_string()))
    }

    fn retention(&self, py: Python<'_>) -> PyResult<Vec<(&'static str, Option<f64>)>> {
        let windows = call(py, || self.0.retention())?.windows();
        Ok(windows.map(|(name, window)| (name, window.map(|it| it.as_secs_f64()))).into())
    }

    fn set_retention(&self, py: Python<'_>, windows: PyWindows) -> PyResult<()> {
        let change = retention(py, windows)?;
        call(py, || self.0.set_retention(change))
    }

    fn preview_retention(&self, py: Python<'_>, windows: PyWindows) -> PyResult<PyRetentionReport> {
        let change = retention(py, windows)?;
        let it = call(py, || self.0.preview_retention(change))?;
        Ok((
            it.history_before.map(Timestamp::micros),
            it.threads,
            it.items,
            it.forks,
            it.audit_entries,
            it.kept,
        ))
    }

    fn hold(&self, py: Python<'_>, name: &str, threads: Text, namespace: Names) -> PyResult<()> {
        let mut hold = LegalHold::default();
        (hold.threads, hold.namespace) = (threads, namespace);
        call(py, || self.0.hold(name, hold))
    }

    fn release_hold(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.release_hold(name))
    }

    fn erase_thread(&self, py: Python<'_>, id: String) -> PyResult<(u64, Vec<String>)> {
        self.erase(py, Erasure::Thread(id))
    }

    fn erase_namespace(&self, py: Python<'_>, path: Vec<String>) -> PyResult<(u64, Vec<String>)> {
        self.erase(py, Erasure::Namespace(path))
    }

    fn erase_row(
        &self,
        py: Python<'_>,
        table: String,
        cells: &Bound<'_, PyAny>,
        cascade: bool,
    ) -> PyResult<(u64, Vec<String>)> {
        self.erase(py, Erasure::Row { table, key: key(py, cells)?, cascade })
    }
}
