//! What operations return, as the values and dataclasses of the Python package.

use std::sync::Arc;
use std::time::Duration;

use anabranch::{
    Collection, CommitId, ConflictKind, DeliveryReport, ErasureReport, Op, RetentionReport,
    SchemaOp, Side, SyncReport, Timestamp, TokenInfo, Verification, output,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use crate::sql_values;

pub type PyOutput<'py> = PyResult<Bound<'py, PyAny>>;

/// PyO3's own trait cannot be implemented for the types of another crate.
pub trait ToPython {
    fn to_python(self, py: Python<'_>) -> PyOutput<'_>;
}

/// A struct that Python has as a dataclass.
pub trait Dataclass: Sized {
    fn class(py: Python<'_>) -> PyOutput<'_>;

    fn fields(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>>;
}

impl<T: Dataclass> ToPython for T {
    fn to_python(self, py: Python<'_>) -> PyOutput<'_> {
        T::class(py)?.call((), Some(&self.fields(py)?))
    }
}

/// Each entry is `Struct => PythonClass { fields; the rest of the pattern }`. A field goes through
/// [`ToPython`], and with `as dict` its list of pairs becomes a dictionary. `as tuple` is alike.
macro_rules! dataclasses {
    ($($own:ty => $class:ident { $($field:ident $(as $shape:ident)?),* $(; $($rest:tt)*)? })*) => {$(
        impl Dataclass for $own {
            fn class(py: Python<'_>) -> PyOutput<'_> {
                public_class(intern!(py, stringify!($class)))
            }

            fn fields(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
                let (Self { $($field,)* $($($rest)*)? }, fields) = (self, PyDict::new(py));
                $(
                    let value = $field.to_python(py)?;
                    $(let value = $shape(&value)?;)?
                    fields.set_item(intern!(py, stringify!($field)), value)?;
                )*
                Ok(fields)
            }
        }
    )*};
}

dataclasses! {
    output::Commit => Commit {
        id, parents, time, actor, message, branch, thread_id, checkpoint_id, node, reads as dict, writes
    }
    output::DiscardedBranch => DiscardedBranch {
        name, id, parent, head, discarded_at, discarded_by, expires_at
    }
    output::Blame => Blame { commit, columns, merge, exact }
    output::SchemaChange => SchemaChange { op, kind, table, name, before, after }
    output::ThreadChange => ThreadChange { id, op, before, after }
    output::ItemChange => ItemChange { namespace as tuple, key, op, before, after }
    output::Conflict => Conflict {
        table, key, column, kind, base, source, target, fork, other, hint, brief, sql, parameters,
        thread_id, checkpoint_id, node; id: _
    }
    output::MergeResult => MergeResult { commit, counts as dict, conflicts, resolved, threads, note, effects }
    output::AuditReport => AuditReport { entries, anchor }
    Collection => GcReport { objects_removed, bytes_before, bytes_after; .. }
    Verification => CheckReport { objects, bytes; .. }
    TokenInfo => TokenInfo { id, role, note, created_at, expires_at, branch; .. }
    RetentionReport => RetentionReport {
        history_before, threads, items, forks, audit_entries, kept as dict, discarded; ..
    }
    ErasureReport => ErasureReport { versions, unreached; .. }
    DeliveryReport => DeliveryReport { delivered, stopped_at, is_unknown; .. }
    SyncReport => SyncReport { name, position, rows, notes; .. }
}

#[cfg(feature = "lake")]
dataclasses! {
    anabranch_lake::ImportReport => ImportReport { tables as dict, notes; .. }
}

fn public_class<'py>(name: &Bound<'py, PyString>) -> PyOutput<'py> {
    static NAMES: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let py = name.py();
    NAMES
        .get_or_try_init(py, || py.import("anabranch._api").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

pub fn dict<'py>(pairs: &Bound<'py, PyAny>) -> PyOutput<'py> {
    PyDict::from_sequence(pairs).map(Bound::into_any)
}

fn tuple<'py>(list: &Bound<'py, PyAny>) -> PyOutput<'py> {
    list.py().get_type::<PyTuple>().call1((list,))
}

/// Each entry is `Type: |value, py| its form in Python`.
macro_rules! conversions {
    ($($own:ty: |$value:pat_param, $py:ident| $convert:expr;)*) => {$(
        impl ToPython for $own {
            fn to_python(self, $py: Python<'_>) -> PyOutput<'_> {
                let $value = self;
                $convert.into_bound_py_any($py)
            }
        }
    )*};
}

conversions! {
    bool: |flag, py| flag;
    u64: |number, py| number;
    String: |text, py| text;
    &'static str: |text, py| text;
    Duration: |duration, py| duration.as_secs_f64();
    Timestamp: |time, py| datetime(py, time)?;
    CommitId: |id, py| id.to_string();
    Op: |op, py| op.as_str();
    SchemaOp: |op, py| op.as_str();
    ConflictKind: |kind, py| kind.as_str();
    output::Id: |id, py| id.0.to_python(py)?;
    output::Time: |time, py| time.0.to_python(py)?;
    output::Reads: |reads, py| reads.0.to_python(py)?;
    output::Row: |row, py| RowDicts::default().dict(py, Some(row))?;
    output::ItemValue: |value, py| from_json(py, &value.0.to_string())?;
    output::Side: |side, py| match side.0 {
        Side::Absent => None,
        Side::Value(value) => Some(sql_values::to_python(py, value)?),
        Side::Row(row) => Some(output::Row(row).to_python(py)?),
        Side::Rows(rows) => {
            let tuples = rows.into_iter().map(|row| sql_values::tuple(py, row));
            Some(PyList::new(py, tuples.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
    };
    output::Counts: |output::Counts { table, inserted, updated, deleted }, py| {
        (table, public_class(intern!(py, "Counts"))?.call1((inserted, updated, deleted))?)
    };
}

fn datetime(py: Python<'_>, time: Timestamp) -> PyOutput<'_> {
    static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CONVERT.import(py, "anabranch._time", "from_micros")?.call1((time.micros(),))
}

fn from_json<'py>(py: Python<'py>, text: &str) -> PyOutput<'py> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    LOADS.import(py, "json", "loads")?.call1((text,))
}

impl<T: ToPython> ToPython for Option<T> {
    fn to_python(self, py: Python<'_>) -> PyOutput<'_> {
        self.map(|value| value.to_python(py)).transpose()?.into_bound_py_any(py)
    }
}

impl<T: ToPython> ToPython for Vec<T> {
    fn to_python(self, py: Python<'_>) -> PyOutput<'_> {
        let items = self.into_iter().map(|item| item.to_python(py));
        PyList::new(py, items.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
    }
}

impl<A: ToPython, B: ToPython> ToPython for (A, B) {
    fn to_python(self, py: Python<'_>) -> PyOutput<'_> {
        (self.0.to_python(py)?, self.1.to_python(py)?).into_bound_py_any(py)
    }
}

type PyRow<'py> = Option<Bound<'py, PyDict>>;

/// Turns rows into dictionaries. A row with the same columns as the last one shares its keys.
#[derive(Default)]
struct RowDicts<'py> {
    columns: Arc<[String]>,
    keys: Vec<Bound<'py, PyString>>,
}

impl<'py> RowDicts<'py> {
    fn dict(&mut self, py: Python<'py>, row: Option<output::Row>) -> PyResult<PyRow<'py>> {
        let Some(output::Row(row)) = row else { return Ok(None) };
        if self.columns != row.columns {
            self.keys = row.columns.iter().map(|name| PyString::new(py, name)).collect();
            self.columns = row.columns;
        }
        let dict = PyDict::new(py);
        for (name, value) in self.keys.iter().zip(row.values) {
            dict.set_item(name, sql_values::to_python(py, value)?)?;
        }
        Ok(Some(dict))
    }
}

/// The fields of a `Change` in their order. There can be millions, and keywords would cost time.
pub type PyChange<'py> = (String, &'static str, PyRow<'py>, PyRow<'py>, PyRow<'py>);

/// Converts the changes of one batch.
#[derive(Default)]
pub struct ChangeConverter<'py> {
    keys: RowDicts<'py>,
    rows: RowDicts<'py>,
}

impl<'py> ChangeConverter<'py> {
    pub fn convert(&mut self, py: Python<'py>, change: output::Change) -> PyResult<PyChange<'py>> {
        let output::Change { table, op, key, before, after } = change;
        let (before, after) = (self.rows.dict(py, before)?, self.rows.dict(py, after)?);
        Ok((table, op.as_str(), self.keys.dict(py, key)?, before, after))
    }
}
