//! Roles, audit, retention and erasure.

use anabranch::{Erasure, Grant, LegalHold, Quota, Result, Retention, output};
use pyo3::prelude::*;

use crate::arguments::{PyDuration, PyKey};
use crate::call::call;
use crate::database::Database;
use crate::results::{PyOutput, ToPython};

type Text = Option<String>;
type Names = Option<Vec<String>>;
/// Privilege, branch, table, columns, threads and namespace.
type PyGrant = (String, Text, Text, Names, Text, Names);
/// How long history, threads, items, forks, audit entries and discarded branches are kept.
type PyWindows = [Option<PyDuration>; 6];

fn grant((privilege, branch, table, columns, threads, namespace): PyGrant) -> Result<Grant> {
    let mut grant = Grant::new(privilege.parse()?);
    (grant.branch, grant.table, grant.columns) = (branch, table, columns);
    (grant.threads, grant.namespace) = (threads, namespace);
    Ok(grant)
}

fn retention(windows: PyWindows) -> Retention {
    let mut all = Retention::default();
    [all.history, all.threads, all.items, all.forks, all.audit, all.discarded] =
        windows.map(|window| window.map(Into::into));
    all
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Governance(anabranch::Database);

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

    fn verify_audit<'py>(&self, py: Python<'py>, anchor: Option<&str>) -> PyOutput<'py> {
        let verified = call(py, || self.0.verify_audit(anchor.map(str::parse).transpose()?))?;
        output::AuditReport::from(verified).to_python(py)
    }

    /// The name of each window, and its seconds.
    fn retention<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        Vec::from(call(py, || self.0.retention())?.windows()).to_python(py)
    }

    fn set_retention(&self, py: Python<'_>, windows: PyWindows) -> PyResult<()> {
        call(py, || self.0.set_retention(retention(windows)))
    }

    fn preview_retention<'py>(&self, py: Python<'py>, windows: PyWindows) -> PyOutput<'py> {
        call(py, || self.0.preview_retention(retention(windows)))?.to_python(py)
    }

    fn hold(&self, py: Python<'_>, name: &str, threads: Text, namespace: Names) -> PyResult<()> {
        let mut hold = LegalHold::default();
        (hold.threads, hold.namespace) = (threads, namespace);
        call(py, || self.0.hold(name, hold))
    }

    fn release_hold(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.release_hold(name))
    }

    fn erase_thread<'py>(&self, py: Python<'py>, id: String) -> PyOutput<'py> {
        call(py, || self.0.erase(Erasure::Thread(id)))?.to_python(py)
    }

    fn erase_namespace<'py>(&self, py: Python<'py>, path: Vec<String>) -> PyOutput<'py> {
        call(py, || self.0.erase(Erasure::Namespace(path)))?.to_python(py)
    }

    fn erase_row<'py>(
        &self,
        py: Python<'py>,
        table: String,
        key: PyKey,
        cascade: bool,
    ) -> PyOutput<'py> {
        call(py, || self.0.erase(Erasure::Row { table, key: key.0, cascade }))?.to_python(py)
    }
}
