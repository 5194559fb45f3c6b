//! Running SQL: the base classes of all that does.
//!
//! They hold nothing, and find their subclass by comparing type pointers, so a handle is no larger
//! and a call makes no extra step through Python.

use anabranch::workspace::{Access, Confinement};
use anabranch::{Error, ErrorKind, Params, Rows, Statements};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::attempt::Attempt;
use crate::branch::Branch;
use crate::call::call;
use crate::connection::Connection;
use crate::errors::raise;
use crate::many_rows::ManyRows;
use crate::postgres::{self, InPostgres};
use crate::snapshot::Snapshot;
use crate::sql_values::{self, PyRows};
use crate::transaction::Transaction;

/// Data on which each statement stands alone.
enum Source<'a> {
    Branch(&'a anabranch::Branch),
    Snapshot(&'a anabranch::Snapshot),
    PrivateFork(&'a anabranch::workspace::PrivateFork),
    Postgres(Box<Statements>),
}

impl<'a> Source<'a> {
    fn of(object: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(if let Ok(branch) = object.cast_exact::<Branch>() {
            Self::Branch(&branch.get().0)
        } else if let Ok(snapshot) = object.cast_exact::<Snapshot>() {
            Self::Snapshot(&snapshot.get().0)
        } else if let Ok(translated) = object.cast_exact::<InPostgres>() {
            Self::Postgres(match Source::of(translated.get().0.bind(object.py()))? {
                Source::Branch(it) => it.in_postgres().into(),
                Source::Snapshot(it) => it.in_postgres().into(),
                Source::PrivateFork(it) => it.in_postgres().into(),
                Source::Postgres(it) => it,
            })
        } else {
            Self::PrivateFork(object.cast_exact::<Attempt>()?.get().0.fork())
        })
    }
}

enum Target<'a> {
    Source(Source<'a>),
    Connection(&'a Connection),
    Transaction(&'a Transaction),
}

impl<'a> Target<'a> {
    fn of(object: &'a Bound<'_, SqlRunner>) -> PyResult<Self> {
        Ok(if let Ok(connection) = object.cast_exact::<Connection>() {
            Self::Connection(connection.get())
        } else if let Ok(transaction) = object.cast_exact::<Transaction>() {
            Self::Transaction(transaction.get())
        } else {
            Self::Source(Source::of(object)?)
        })
    }
}

fn is_postgres(runner: &Bound<'_, PyAny>) -> bool {
    runner.is_exact_instance_of::<InPostgres>()
        || runner.cast_exact::<Connection>().is_ok_and(|it| it.get().is_postgres)
}

fn params_for(runner: &Bound<'_, PyAny>, params: &Bound<'_, PyAny>) -> PyResult<Params> {
    if is_postgres(runner) { postgres::params(params) } else { sql_values::params(params) }
}

pub fn execute(
    runner: &Bound<'_, SqlRunner>,
    sql: &str,
    params: &Bound<'_, PyAny>,
) -> PyResult<Rows> {
    let (py, params) = (runner.py(), params_for(runner, params)?);
    match Target::of(runner)? {
        Target::Source(source) => call(py, || match source {
            Source::Branch(it) => it.execute(sql, params),
            Source::Snapshot(it) => it.execute(sql, params),
            Source::PrivateFork(it) => it.execute(sql, params),
            Source::Postgres(it) => it.execute(sql, params),
        }),
        Target::Connection(it) => it.inner.with(py, |it| it.execute(sql, params)),
        Target::Transaction(it) => it.with(py, |it| it.execute(sql, params)),
    }
}

pub fn execute_many(
    runner: &Bound<'_, SqlRunner>,
    sql: &str,
    rows: &Bound<'_, PyAny>,
) -> PyResult<Rows> {
    let (py, rows) = (runner.py(), ManyRows::new(rows, is_postgres(runner))?);
    match Target::of(runner)? {
        Target::Source(source) => call(py, || match source {
            Source::Branch(it) => it.execute_many(sql, rows),
            Source::Snapshot(it) => it.connect()?.execute_many(sql, rows),
            Source::PrivateFork(it) => it.execute_many(sql, rows),
            Source::Postgres(it) => it.execute_many(sql, rows),
        }),
        Target::Connection(it) => it.inner.with(py, |it| it.execute_many(sql, rows)),
        Target::Transaction(it) => it.with(py, |it| it.execute_many(sql, rows)),
    }
}

#[pyclass(frozen, subclass, module = "anabranch._native")]
pub struct SqlRunner;

#[pymethods]
impl SqlRunner {
    fn execute<'py>(
        runner: &Bound<'py, Self>,
        sql: &str,
        params: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::rows(runner.py(), execute(runner, sql, params)?)
    }

    fn execute_unwatched<'py>(
        runner: &Bound<'py, Self>,
        sql: &str,
        params: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        let (py, params) = (runner.py(), params_for(runner, params)?);
        let rows = match Target::of(runner)? {
            Target::Source(source) => call(py, || match source {
                Source::Branch(it) => it.execute_unwatched(sql, params),
                Source::Snapshot(it) => it.execute_unwatched(sql, params),
                Source::PrivateFork(it) => it.execute_unwatched(sql, params),
                Source::Postgres(it) => it.execute_unwatched(sql, params),
            }),
            Target::Connection(it) => it.inner.with(py, |it| it.execute_unwatched(sql, params)),
            Target::Transaction(it) => it.with(py, |it| it.execute_unwatched(sql, params)),
        };
        sql_values::rows(py, rows?)
    }

    fn executemany<'py>(
        runner: &Bound<'py, Self>,
        sql: &str,
        rows: &Bound<'py, PyAny>,
    ) -> PyResult<PyRows<'py>> {
        sql_values::rows(runner.py(), execute_many(runner, sql, rows)?)
    }

    fn executescript(runner: &Bound<'_, Self>, script: &str) -> PyResult<()> {
        let py = runner.py();
        match Target::of(runner)? {
            Target::Source(source) => call(py, || match source {
                Source::Branch(it) => it.execute_script(script),
                Source::Snapshot(it) => it.connect()?.run_script(script),
                Source::PrivateFork(it) => it.execute_script(script),
                Source::Postgres(it) => it.execute_script(script),
            }),
            Target::Connection(it) => it.inner.with(py, |it| it.run_script(script)),
            Target::Transaction(it) => it.with(py, |it| it.execute_script(script)),
        }
    }

    fn defer(runner: &Bound<'_, Self>, queue: &str, payload: &str) -> PyResult<()> {
        let py = runner.py();
        if let Ok(translated) = runner.cast_exact::<InPostgres>() {
            return Self::defer(translated.get().0.bind(py).as_super(), queue, payload);
        }
        if let Ok(attempt) = runner.cast_exact::<Attempt>().map(Bound::get) {
            return call(py, || attempt.0.defer(queue, payload));
        }
        match Target::of(runner)? {
            Target::Source(Source::Branch(it)) => call(py, || it.defer(queue, payload)),
            Target::Transaction(it) => it.defer(py, queue, payload),
            _ => {
                Err(raise(py, &Error::new(ErrorKind::PermissionDenied, "a snapshot is read-only")))
            }
        }
    }
}

/// Access, rows, bytes, changes and time.
type PyLimits = (String, usize, usize, u64, PyDuration);

fn confinement(py: Python<'_>, limits: PyLimits) -> PyResult<Confinement> {
    let (access, max_rows, max_bytes, max_changes, PyDuration(timeout)) = limits;
    let access = match access.as_str() {
        "read" => Access::Read,
        "rows" => Access::Rows,
        "schema" => Access::Schema,
        other => return Err(raise(py, &Error::invalid(format!("{other:?} is no kind of access")))),
    };
    Ok(Confinement { access, reads_built_in: false, max_rows, max_bytes, max_changes, timeout })
}

/// A branch, a snapshot or an attempt.
#[pyclass(frozen, subclass, extends = SqlRunner, module = "anabranch._native")]
pub struct DataSource;

#[pymethods]
impl DataSource {
    fn connect(data: &Bound<'_, Self>) -> PyResult<Connection> {
        let source = Source::of(data)?;
        let connection = call(data.py(), || match source {
            Source::Branch(it) => it.connect(),
            Source::Snapshot(it) => it.connect(),
            Source::PrivateFork(it) => it.connect(),
            Source::Postgres(it) => it.connect(),
        });
        connection.map(|connection| Connection::new(connection, is_postgres(data)))
    }

    fn in_postgres(data: Py<Self>) -> InPostgres {
        InPostgres(data)
    }

    fn execute_confined<'py>(
        data: &Bound<'py, Self>,
        sql: &str,
        params: &Bound<'py, PyAny>,
        limits: PyLimits,
    ) -> PyResult<PyRows<'py>> {
        let (py, source) = (data.py(), Source::of(data)?);
        let (limits, params) = (confinement(py, limits)?, params_for(data, params)?);
        let rows = call(py, || match source {
            Source::Branch(it) => it.execute_confined(sql, params, limits),
            Source::Snapshot(it) => it.execute_confined(sql, params, limits),
            Source::PrivateFork(it) => it.execute_confined(sql, params, limits),
            Source::Postgres(it) => it.execute_confined(sql, params, limits),
        });
        sql_values::rows(py, rows?)
    }
}

/// PyO3 leaves it to a subclass to say how its object is made.
macro_rules! subclasses {
    ($($class:ident),* => $base:expr) => {$(
        impl<'py> IntoPyObject<'py> for $class {
            type Target = Self;
            type Output = Bound<'py, Self>;
            type Error = PyErr;

            fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
                Bound::new(py, $base.add_subclass(self))
            }
        }
    )*};
}

subclasses!(Connection, Transaction => PyClassInitializer::from(SqlRunner));
subclasses!(Branch, Snapshot, Attempt, InPostgres => PyClassInitializer::from(SqlRunner).add_subclass(DataSource));
