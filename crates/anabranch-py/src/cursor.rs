//! The calls of a PEP 249 cursor that come once for each statement or row. `dbapi.py` has the rest.

use anabranch::{Error, Rows, Value};
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::calls::raise;
use crate::connection::Connection;
use crate::many_rows::ManyRows;
use crate::sql_values;

/// It is never borrowed while Python code or the engine runs, so threads and callbacks can use it.
#[pyclass(subclass, module = "anabranch._native")]
pub struct Cursor {
    #[pyo3(get)]
    connection: Py<PyAny>,
    native: Py<Connection>,
    #[pyo3(get, set)]
    row_factory: Option<Py<PyAny>>,
    #[pyo3(get)]
    rowcount: i64,
    #[pyo3(get)]
    lastrowid: Option<i64>,
    #[pyo3(get, name = "_columns")]
    columns: Vec<String>,
    /// `None` once closed.
    rows: Option<std::vec::IntoIter<Vec<Value>>>,
}

impl Cursor {
    fn run<'py>(
        cursor: Bound<'py, Self>,
        statement: impl FnOnce(&Connection) -> PyResult<Rows>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::_require_open(&cursor)?;
        let native = cursor.borrow().native.clone_ref(cursor.py());
        let (Rows { columns, rows, changed, last_rowid, .. }, outcome) =
            match statement(native.get()) {
                Ok(rows) => (rows, Ok(())),
                Err(exception) => (Rows::default(), Err(exception)),
            };
        let mut own = cursor.try_borrow_mut()?;
        (own.columns, own.rowcount) = (columns, changed.map_or(-1, |count| count as i64));
        own.lastrowid = last_rowid.or(own.lastrowid);
        own.rows = own.rows.is_some().then(|| rows.into_iter());
        drop(own);
        outcome.map(|()| cursor)
    }
}

#[pymethods]
impl Cursor {
    #[new]
    fn new(connection: Bound<'_, PyAny>) -> PyResult<Self> {
        let py = connection.py();
        Ok(Self {
            native: connection.getattr(intern!(py, "_native"))?.extract()?,
            row_factory: connection.getattr(intern!(py, "row_factory"))?.extract()?,
            connection: connection.unbind(),
            rowcount: -1,
            lastrowid: None,
            columns: Vec::new(),
            rows: Some(Vec::new().into_iter()),
        })
    }

    #[pyo3(signature = (sql, parameters = None))]
    fn execute<'py>(
        cursor: Bound<'py, Self>,
        sql: &str,
        parameters: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = cursor.py();
        Self::run(cursor, |native| {
            let params = parameters.map_or(Ok(().into()), sql_values::params)?;
            native.0.with(py, |connection| connection.execute(sql, params))
        })
    }

    fn executemany<'py>(
        cursor: Bound<'py, Self>,
        sql: &str,
        rows: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = cursor.py();
        Self::run(cursor, |native| {
            let rows = ManyRows::new(rows)?;
            native.0.with(py, |connection| connection.execute_many(sql, rows))
        })
    }

    fn fetchone<'py>(cursor: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = cursor.py();
        Self::_require_open(cursor)?;
        let mut own = cursor.try_borrow_mut()?;
        let Some(values) = own.rows.as_mut().and_then(Iterator::next) else { return Ok(None) };
        let has_factory = own.row_factory.is_some();
        drop(own);
        let row = sql_values::tuple(py, values)?.into_any();
        Ok(Some(if has_factory {
            cursor.call_method1(intern!(py, "_shaped"), (row,))?
        } else {
            row
        }))
    }

    fn fetchall<'py>(cursor: &Bound<'py, Self>) -> PyResult<Bound<'py, PyList>> {
        let rows = std::iter::from_fn(|| Self::fetchone(cursor).transpose());
        PyList::new(cursor.py(), rows.collect::<PyResult<Vec<_>>>()?)
    }

    fn __iter__(cursor: Bound<'_, Self>) -> Bound<'_, Self> {
        cursor
    }

    fn __next__<'py>(cursor: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::fetchone(cursor)
    }

    fn close(&mut self) {
        self.rows = None;
    }

    fn _require_open(cursor: &Bound<'_, Self>) -> PyResult<()> {
        let is_open = cursor.borrow().rows.is_some();
        let closed = || raise(cursor.py(), &Error::invalid("the cursor is closed"));
        is_open.then_some(()).ok_or_else(closed)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.connection)?;
        visit.call(&self.row_factory)
    }

    fn __clear__(&mut self) {
        self.row_factory = None;
    }
}
