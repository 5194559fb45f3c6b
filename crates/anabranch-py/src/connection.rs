use anabranch::{Error, Rows, Step};
use pyo3::prelude::*;

use crate::calls::{Exclusive, carry};
use crate::many_rows::ManyRows;
use crate::sql_values::{self, PyRows};
use crate::thread::PyState;

#[pyclass(frozen, module = "anabranch._native")]
pub struct Connection(Exclusive<anabranch::Connection>);

impl Connection {
    pub fn new(connection: anabranch::Connection) -> Self {
        Self(Exclusive::new(connection, "the connection is closed"))
    }

    pub fn run_once(&self, sql: &str, params: &Bound<'_, PyAny>) -> PyResult<Rows> {
        let (py, params) = (params.py(), sql_values::params(params)?);
        self.0.with(py, |connection| connection.execute(sql, params))
    }

    pub fn run_many(&self, sql: &str, rows: &Bound<'_, PyAny>) -> PyResult<Rows> {
        let (py, rows) = (rows.py(), ManyRows::new(rows)?);
        self.0.with(py, |connection| connection.execute_many(sql, rows))
    }
}

#[pymethods]
impl Connection {
    fn set_implicit_transactions(&self, py: Python<'_>, implicit: bool) -> PyResult<()> {
        self.0.with(py, |connection| connection.set_implicit_transactions(implicit))
    }

    fn execute<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        params: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::rows(py, self.run_once(sql, params)?)
    }

    fn executemany<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        rows: &Bound<'_, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::rows(py, self.run_many(sql, rows)?)
    }

    fn executescript(&self, py: Python<'_>, script: &str) -> PyResult<()> {
        self.0.with(py, |connection| connection.execute_script(script, |_| Ok(())))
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
        self.0.with(py, |connection| {
            connection.create_function(name, arguments, deterministic, apply)
        })
    }

    fn in_transaction(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.with(py, |connection| Ok(connection.in_transaction()))
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, anabranch::Connection::commit)
    }

    fn commit_if_open(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with_slot(py, |connection| {
            connection.as_mut().map_or(Ok(()), anabranch::Connection::commit)
        })
    }

    fn rollback(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |connection| {
            connection.rollback();
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}

enum Open {
    Plain(Box<anabranch::Transaction>),
    Step(Box<Step>),
}

impl Open {
    fn sql(&mut self) -> &mut anabranch::Transaction {
        match self {
            Self::Plain(transaction) => transaction,
            Self::Step(step) => step.transaction(),
        }
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Transaction(Exclusive<Open>);

const ENDED: &str = "the transaction has ended; use it only inside its `with` block";

impl Transaction {
    pub fn plain(transaction: anabranch::Transaction) -> Self {
        Self(Exclusive::new(Open::Plain(Box::new(transaction)), ENDED))
    }

    pub fn step(step: Step) -> Self {
        Self(Exclusive::new(Open::Step(Box::new(step)), ENDED))
    }
}

#[pymethods]
impl Transaction {
    fn execute<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        params: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::execute(params, |params| {
            self.0.with(py, |open| open.sql().execute(sql, params))
        })
    }

    fn executemany<'py>(
        &self,
        py: Python<'py>,
        sql: &str,
        rows: &Bound<'_, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        let rows = ManyRows::new(rows)?;
        sql_values::rows(py, self.0.with(py, |open| open.sql().execute_many(sql, rows))?)
    }

    fn executescript(&self, py: Python<'_>, script: &str) -> PyResult<()> {
        self.0.with(py, |open| open.sql().execute_script(script))
    }

    /// A step takes its next state, and gives the id of its checkpoint.
    fn commit(&self, py: Python<'_>, state: Option<PyState>) -> PyResult<Option<String>> {
        self.0.consume(py, |open| match (open, state) {
            (Open::Plain(transaction), None) => transaction.commit().map(|()| None),
            (Open::Step(step), Some(state)) => step.commit_stored(state.try_into()?).map(Some),
            _ => Err(Error::invalid("a step, and only a step, commits with a state")),
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}
