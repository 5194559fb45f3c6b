//! PostgreSQL's errors as the library's: a kind that says what to do, and the SQLSTATE beside it.

use anabranch::{Connection, ErrorKind, SqlState};

use crate::Error;

pub(super) const CANCELLED: &str = "57014";

fn kind_of(code: &str) -> ErrorKind {
    match code {
        CANCELLED => ErrorKind::Interrupted,
        "42501" | "25006" => ErrorKind::PermissionDenied,
        "40001" | "40P01" | "55P03" => ErrorKind::Busy,
        "40003" => ErrorKind::UnknownOutcome,
        "3D000" => ErrorKind::NotFound,
        "42P04" => ErrorKind::AlreadyExists,
        "58030" => ErrorKind::Storage,
        "XX000" => ErrorKind::Internal,
        "XX001" => ErrorKind::Corrupt,
        _ if code.starts_with("23") => ErrorKind::Constraint,
        _ if code.starts_with("53") || code.starts_with("54") => ErrorKind::LimitExceeded,
        _ => ErrorKind::Sql,
    }
}

/// An error that is not the dialect's, such as one from the caller's own code, stays as it is.
pub(super) fn with_state(error: anabranch::Error, connection: &mut Connection) -> anabranch::Error {
    let Some(own) = error.detail::<Error>() else { return error };
    // No SQLSTATE tells of a workspace or a database that has been closed.
    if matches!(own.code, "XX000" | "22023")
        && let Err(closed) = connection.schema_id()
    {
        return closed;
    }
    let mut message = own.message.clone();
    for (label, text) in [("DETAIL", &own.detail), ("HINT", &own.hint)] {
        message.extend(text.iter().map(|text| format!("\n{label}:  {text}")));
    }
    anabranch::Error::new(kind_of(own.code), message).with_detail(SqlState(own.code.into()))
}

pub(super) fn timed_out() -> anabranch::Error {
    anabranch::Error::limit("canceling statement due to the session's statement_timeout")
        .with_detail(SqlState(CANCELLED.into()))
}
