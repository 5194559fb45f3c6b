//! The engine's errors as the exceptions of `_errors.py`.

use anabranch::output::Conflict;
use anabranch::{Error, ErrorKind, SqlState, conflicts_of};
use pyo3::prelude::*;

use crate::results::ToPython;

pub fn raise(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Sql => "SqlError",
        ErrorKind::Constraint => "ConstraintError",
        ErrorKind::MergeConflict => "MergeConflict",
        ErrorKind::InvalidInput => "InvalidInput",
        ErrorKind::NotFound => "NotFound",
        ErrorKind::AlreadyExists => "AlreadyExists",
        ErrorKind::Busy => "Busy",
        ErrorKind::PermissionDenied => "PermissionDenied",
        ErrorKind::LimitExceeded => "LimitExceeded",
        ErrorKind::Corrupt => "Corrupt",
        ErrorKind::Format => "FormatError",
        ErrorKind::Storage => "StorageError",
        ErrorKind::UnknownOutcome => "UnknownOutcome",
        ErrorKind::Workspace => "WorkspaceError",
        ErrorKind::AlreadyPublished => "AlreadyPublished",
        _ => "Error",
    };
    let exception = || {
        if let Some(state) = SqlState::of(error) {
            let module = py.import("anabranch._postgres_errors")?;
            return module.call_method1("with_sqlstate", (class, error.message(), state));
        }
        let exception = py.import("anabranch._errors")?.call_method1(class, (error.message(),))?;
        if error.kind() == ErrorKind::MergeConflict {
            let conflicts: Vec<_> = conflicts_of(error).iter().map(Conflict::from).collect();
            exception.setattr("conflicts", conflicts.to_python(py)?)?;
        }
        Ok(exception)
    };
    exception().map_or_else(|failure| failure, PyErr::from_value)
}
