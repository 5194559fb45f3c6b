//! Opening a database, and its own operations. Those for admins are in `governance.rs`.

use std::path::PathBuf;
use std::sync::Arc;

use anabranch::{
    BranchInfo, Claim, Durability, Error, ErrorKind, OnceOptions, Options, TokenOptions,
};
use anabranch_backends::Password;
use anabranch_client::ClientOptions;
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::branch::Branch;
use crate::call::call;
use crate::codec::Stored;
use crate::effects::{Effect, EffectStep, PyDeliveryOptions, deliver};
use crate::results::{PyOutput, ToPython};

#[derive(IntoPyObject)]
enum PyClaim {
    Done(Stored),
    Ours(Effect),
}

fn password_from(function: Py<PyAny>) -> Password {
    Arc::new(move || {
        let ask = |py: Python<'_>| {
            function.call0(py).and_then(|it| it.extract(py)).map_err(|it| it.to_string())
        };
        let answer = Python::try_attach(ask).unwrap_or_else(|| Err("Python is ending".to_owned()));
        answer.map_err(|why| {
            Error::new(ErrorKind::PermissionDenied, format!("the password function failed: {why}"))
        })
    })
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Database(pub anabranch::Database);

#[pymethods]
impl Database {
    #[new]
    fn open(
        py: Python<'_>,
        path: PathBuf,
        access: (Option<bool>, Option<Py<PyAny>>),
        relaxed: bool,
        sizes: (usize, Option<usize>, Option<usize>),
        timeout: PyDuration,
        who: (Option<String>, Option<String>),
    ) -> PyResult<Self> {
        let mut options = Options::default();
        let (create, password) = access;
        options.create = create.unwrap_or(true);
        options.durability = if relaxed { Durability::Relaxed } else { Durability::Full };
        let ((cache_bytes, memory, disk), budget) = (sizes, &mut options.statement_budget);
        budget.memory_bytes = memory.unwrap_or(budget.memory_bytes);
        budget.disk_bytes = disk.unwrap_or(budget.disk_bytes);
        options.cache_bytes = cache_bytes;
        options.timeout = timeout.0;
        let (actor, role) = who;
        (options.actor, options.role) = (actor.or(role.clone()).unwrap_or(options.actor), role);
        let Some(url) = path.to_str().filter(|it| anabranch_backends::is_url(it)) else {
            return call(py, || anabranch::Database::open_with(path, options)).map(Self);
        };
        let password = password.map(password_from);
        let open = || {
            if create == Some(true) && options.role.is_none() {
                anabranch_backends::create(url, password.clone())?;
            }
            anabranch_backends::open(url, options, password)
        };
        call(py, open).map(Self)
    }

    /// A URL without its password.
    #[staticmethod]
    fn shown(place: &str) -> String {
        anabranch_backends::shown(place)
    }

    #[staticmethod]
    fn on_server(
        py: Python<'_>,
        url: &str,
        token: Option<String>,
        ca_file: Option<PathBuf>,
        cache_bytes: usize,
        timeout: PyDuration,
        actor: Option<String>,
    ) -> PyResult<Self> {
        let mut options = ClientOptions::default();
        (options.token, options.ca_file, options.actor) = (token, ca_file, actor);
        (options.cache_bytes, options.timeout) = (cache_bytes, timeout.0);
        call(py, || anabranch_client::open(url, options)).map(Self)
    }

    fn create_token(
        &self,
        py: Python<'_>,
        role: &str,
        ttl: Option<PyDuration>,
        note: Option<String>,
    ) -> PyResult<String> {
        call(py, || self.0.create_token(role, TokenOptions { ttl: ttl.map(Into::into), note }))
    }

    fn tokens<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        call(py, || self.0.tokens())?.to_python(py)
    }

    fn revoke_token(&self, py: Python<'_>, token: &str) -> PyResult<()> {
        call(py, || self.0.revoke_token(token)).map(drop)
    }

    fn main(&self) -> Branch {
        Branch(self.0.main())
    }

    fn branch(&self, py: Python<'_>, name: &str) -> PyResult<Branch> {
        call(py, || self.0.branch(name)).map(Branch)
    }

    fn branches(&self, py: Python<'_>) -> PyResult<Vec<Branch>> {
        let handle = |info: BranchInfo| Branch(self.0.listed_branch(&info));
        Ok(call(py, || self.0.branches())?.into_iter().map(handle).collect())
    }

    fn discarded<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        let all = call(py, || self.0.discarded())?.into_iter();
        all.map(anabranch::output::DiscardedBranch::from).collect::<Vec<_>>().to_python(py)
    }

    fn restore(
        &self,
        py: Python<'_>,
        name: &str,
        id: Option<String>,
        new_name: Option<String>,
    ) -> PyResult<Branch> {
        let options = anabranch::RestoreOptions { id, new_name };
        call(py, || self.0.restore_with(name, options)).map(Branch)
    }

    fn tags<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        call(py, || self.0.tags())?.to_python(py)
    }

    fn delete_tag(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.delete_tag(name))
    }

    fn claim_effect(
        &self,
        py: Python<'_>,
        key: &str,
        options: (bool, Option<PyDuration>, Option<String>),
        step: Option<&EffectStep>,
        wait: PyDuration,
    ) -> PyResult<PyClaim> {
        let ((retry, ttl, thread), step) = (options, step.map(|it| it.0.clone()));
        let options = OnceOptions { retry, ttl: ttl.map(Into::into), thread, step };
        Ok(match call(py, || self.0.claim_effect(key, &options, wait.0))? {
            Claim::Done(result) => PyClaim::Done(result.into()),
            Claim::Ours(effect) => PyClaim::Ours(Effect::new(effect)),
        })
    }

    fn deliver<'py>(
        &self,
        py: Python<'py>,
        queue: &str,
        options: PyDeliveryOptions,
        handler: Py<PyAny>,
        on_unknown: Py<PyAny>,
    ) -> PyOutput<'py> {
        deliver(py, &self.0, queue, options, [handler, on_unknown])
    }

    fn resolve_effect(&self, py: Python<'_>, key: &str, result: Stored) -> PyResult<()> {
        call(py, || self.0.resolve_stored(key, &result.into_part()?))
    }

    fn forget_effect(&self, py: Python<'_>, key: &str) -> PyResult<bool> {
        call(py, || self.0.forget(key))
    }

    fn gc<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        call(py, || self.0.gc())?.to_python(py)
    }

    fn check<'py>(&self, py: Python<'py>) -> PyOutput<'py> {
        call(py, || self.0.check())?.to_python(py)
    }

    fn backup(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        call(py, || anabranch_backends::backup(&self.0, &path))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.close())
    }
}
