//! The calls of a PEP 249 cursor that come once for each statement or row. `dbapi.py` has the rest.

use anabranch::{Error, Rows, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::errors::raise;
use crate::sql::{self, SqlRunner};
use crate::sql_values;

/// It is never borrowed while Python code or the engine runs, so threads and callbacks can use it.
#[derive(Default)]
#[pyclass(subclass, module = "anabranch._native")]
pub struct Cursor {
    /// These two are `None` until `__init__`.
    #[pyo3(get)]
    connection: Option<Py<PyAny>>,
    native: Option<Py<PyAny>>,
    #[pyo3(get)]
    row_factory: Option<Py<PyAny>>,
    #[pyo3(get)]
    rowcount: i64,
    #[pyo3(get)]
    lastrowid: Option<i64>,
    #[pyo3(get, name = "_columns")]
    columns: Vec<String>,
    /// `None` unless it is open.
    rows: Option<std::vec::IntoIter<Vec<Value>>>,
}

type Statement = fn(&Bound<'_, SqlRunner>, &str, &Bound<'_, PyAny>) -> PyResult<Rows>;

impl Cursor {
    /// A workspace puts a Python object in front of its connection, whose `method` is called instead.
    fn run<'py>(
        cursor: Bound<'py, Self>,
        (method, direct): (&str, Statement),
        sql: &Bound<'py, PyAny>,
        parameters: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::_require_open(&cursor)?;
        let native = cursor.borrow().native.as_ref().expect("it is open").bind(cursor.py()).clone();
        let run = || match native.cast::<SqlRunner>() {
            Ok(connection) => direct(connection, sql.extract()?, parameters),
            Err(_) => sql_values::rows_of(&native.call_method1(method, (sql, parameters))?),
        };
        let (Rows { columns, rows, changed, last_rowid, .. }, outcome) = match run() {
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
    /// Takes whatever the `__init__` of a subclass does.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    fn __init__(cursor: &Bound<'_, Self>, connection: Bound<'_, PyAny>) -> PyResult<()> {
        let py = connection.py();
        let opened = Self {
            native: Some(connection.getattr(intern!(py, "_native"))?.unbind()),
            row_factory: connection.getattr(intern!(py, "row_factory"))?.extract()?,
            connection: Some(connection.unbind()),
            rowcount: -1,
            rows: Some(Vec::new().into_iter()),
            ..Self::default()
        };
        let _dropped_after_the_borrow = std::mem::replace(&mut *cursor.borrow_mut(), opened);
        Ok(())
    }

    #[setter]
    fn set_row_factory(cursor: &Bound<'_, Self>, factory: Option<Py<PyAny>>) {
        let _dropped_after_the_borrow =
            std::mem::replace(&mut cursor.borrow_mut().row_factory, factory);
    }

    #[pyo3(signature = (sql, parameters = None))]
    fn execute<'py>(
        cursor: Bound<'py, Self>,
        sql: &Bound<'py, PyAny>,
        parameters: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let none = PyTuple::empty(cursor.py()).into_any();
        Self::run(cursor, ("execute", sql::execute), sql, parameters.unwrap_or(&none))
    }

    fn executemany<'py>(
        cursor: Bound<'py, Self>,
        sql: &Bound<'py, PyAny>,
        rows: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        Self::run(cursor, ("executemany", sql::execute_many), sql, rows)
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

    /// A negative size gives all rows.
    #[pyo3(signature = (size = None))]
    fn fetchmany<'py>(
        cursor: &Bound<'py, Self>,
        size: Option<isize>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Self::_require_open(cursor)?;
        let size =
            size.map_or_else(|| cursor.getattr(intern!(cursor.py(), "arraysize"))?.extract(), Ok)?;
        let rows = std::iter::from_fn(|| Self::fetchone(cursor).transpose());
        rows.take(size.try_into().unwrap_or(usize::MAX)).collect()
    }

    fn fetchall<'py>(cursor: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Self::fetchmany(cursor, Some(-1))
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
        visit.call(&self.native)?;
        visit.call(&self.row_factory)
    }

    fn __clear__(cursor: &Bound<'_, Self>) {
        Self::set_row_factory(cursor, None);
    }
}
