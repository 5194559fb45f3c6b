//! The connection under `dbapi.py`. It runs SQL through `sql.rs`.

use pyo3::prelude::*;

use crate::call::carry;
use crate::exclusive::Exclusive;
use crate::sql::SqlRunner;
use crate::sql_values;

#[pyclass(frozen, extends = SqlRunner, module = "anabranch._native")]
pub struct Connection {
    pub inner: Exclusive<anabranch::Connection>,
    pub is_postgres: bool,
}

impl Connection {
    pub fn new(connection: anabranch::Connection, is_postgres: bool) -> Self {
        Self { inner: Exclusive::new(connection, "the connection is closed"), is_postgres }
    }
}

#[pymethods]
impl Connection {
    fn set_implicit_transactions(&self, py: Python<'_>, implicit: bool) -> PyResult<()> {
        self.inner.with(py, |connection| connection.set_implicit_transactions(implicit))
    }

    fn stop_watching(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.with(py, |connection| connection.set_watching(false).map(drop))
    }

    fn create_function(
        &self,
        py: Python<'_>,
        name: &str,
        arguments: i32,
        function: Py<PyAny>,
        deterministic: bool,
    ) -> PyResult<()> {
        let apply = move |values| {
            let result = Python::attach(|py| {
                sql_values::value(&function.bind(py).call1(sql_values::tuple(py, values)?)?)
            });
            result.map_err(carry)
        };
        self.inner.with(py, |connection| {
            connection.create_function(name, arguments, deterministic, apply)
        })
    }

    fn in_transaction(&self, py: Python<'_>) -> PyResult<bool> {
        self.inner.with(py, |connection| Ok(connection.in_transaction()))
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.with(py, anabranch::Connection::commit)
    }

    fn commit_if_open(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.with_slot(py, |connection| {
            connection.as_mut().map_or(Ok(()), anabranch::Connection::commit)
        })
    }

    fn rollback(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.with(py, |connection| {
            connection.rollback();
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.close(py)
    }
}
