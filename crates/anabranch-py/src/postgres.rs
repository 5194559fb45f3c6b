//! PostgreSQL's dialect: the handle that runs it, and its values, which `_postgres_values.py` converts.

use anabranch::{Params, TypedValue};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

use crate::sql::DataSource;
use crate::sql_values::adapted_value;

const MODULE: &str = "anabranch._postgres_values";

/// A branch, a snapshot or an attempt, whose SQL is in PostgreSQL's dialect.
#[pyclass(frozen, extends = DataSource, module = "anabranch._native")]
pub struct InPostgres(pub Py<DataSource>);

pub fn params(object: &Bound<'_, PyAny>) -> PyResult<Params> {
    static DUMP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let dumped = DUMP.import(object.py(), MODULE, "dump_parameters")?.call1((object,))?;
    if dumped.is_none() {
        return Ok(().into());
    }
    let typed = |item: PyResult<Bound<'_, PyAny>>| {
        let (name, oid, value): (_, _, Bound<'_, PyAny>) = item?.extract()?;
        Ok(TypedValue { name, oid, value: adapted_value(&value)? })
    };
    dumped.try_iter()?.map(typed).collect::<PyResult<_>>().map(Params::Typed)
}

pub fn load_rows<'py>(types: &[u32], rows: Bound<'py, PyList>) -> PyResult<Bound<'py, PyList>> {
    static LOAD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(LOAD.import(rows.py(), MODULE, "load_rows")?.call1((types, rows))?.cast_into()?)
}
