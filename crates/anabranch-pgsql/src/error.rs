//! Errors as PostgreSQL reports them, and the SQLSTATE of each of the engine's.

use std::fmt;
use std::ops::Deref;

use anabranch::ErrorKind;
use anabranch::dialect::LockFailure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error or a notice. Its fields are those of [`Report`].
#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The SQLSTATE.
    pub code: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub routine: Option<&'static str>,
}

impl Error {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self(Box::new(Report { code, message: message.into(), ..Report::default() }))
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub(crate) fn edit(mut self, edit: impl FnOnce(&mut Report)) -> Self {
        edit(&mut self.0);
        self
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self::new("0A000", format!("{} is not supported", excerpt(&what.to_string())))
    }

    pub(crate) fn too_complex() -> Self {
        Self::new("54001", "the statement is nested too deeply")
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new("22023", message)
    }

    pub(crate) fn syntax(message: impl Into<String>) -> Self {
        Self::new("42601", message)
    }

    pub(crate) fn bad_text(kind: impl fmt::Display, text: &str) -> Self {
        Self::new("22P02", format!("invalid input syntax for type {kind}: \"{}\"", excerpt(text)))
    }

    pub(crate) fn out_of_range(kind: impl fmt::Display) -> Self {
        Self::new("22003", format!("{kind} out of range"))
    }
}

/// The start of a text that may be huge.
pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

impl Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// SQLite gives most of its errors one code, so its words tell them apart.
const BY_WORDS: &[(&str, &str)] = &[
    ("UNIQUE constraint failed", "23505"),
    ("FOREIGN KEY constraint failed", "23503"),
    ("NOT NULL constraint failed", "23502"),
    ("CHECK constraint failed", "23514"),
    ("datatype mismatch", "42804"),
    ("cannot store", "42804"),
    ("no such table", "42P01"),
    ("no such sequence", "42P01"),
    ("no such view", "42P01"),
    ("no such column", "42703"),
    ("no such function", "42883"),
    ("no such index", "42704"),
    ("no such savepoint", "3B001"),
    ("ambiguous column", "42702"),
    ("duplicate column", "42701"),
    ("misuse of aggregate", "42803"),
    ("misuse of window", "42P20"),
    ("integer overflow", "22003"),
    ("malformed JSON", "22P02"),
    ("foreign key mismatch", "42830"),
    ("ON CONFLICT clause does not match", "42P10"),
    ("a fork, merge or discard commits", "25001"),
    ("already exists", "42P07"),
    ("there is already", "42P07"),
    ("syntax error", "42601"),
];

impl From<anabranch::Error> for Error {
    fn from(error: anabranch::Error) -> Self {
        if let Some(own) = error.detail::<Self>() {
            return own.clone();
        }
        let message = error.message();
        let by_words = |otherwise| {
            let opening = BY_WORDS.iter().find(|(words, _)| message.starts_with(words));
            let anywhere = || BY_WORDS.iter().find(|(words, _)| message.contains(words));
            opening.or_else(anywhere).map_or(otherwise, |found| found.1)
        };
        let code = match error.kind() {
            _ if let Some(failure) = error.detail::<LockFailure>() => match failure {
                LockFailure::NotAvailable => "55P03",
                LockFailure::Deadlock => "40P01",
                LockFailure::Serialization => "40001",
            },
            ErrorKind::Sql => by_words("42000"),
            ErrorKind::Constraint => by_words("23000"),
            ErrorKind::MergeConflict => "23000",
            ErrorKind::InvalidInput => "22023",
            ErrorKind::NotFound if message.contains("branch") => "3D000",
            ErrorKind::NotFound => "42704",
            ErrorKind::AlreadyExists if message.contains("branch") => "42P04",
            ErrorKind::AlreadyExists => "42710",
            ErrorKind::Busy if message.contains("has been writing") => "55P03",
            ErrorKind::Busy => "40001",
            ErrorKind::PermissionDenied if message.contains("read-only") => "25006",
            ErrorKind::PermissionDenied => "42501",
            ErrorKind::LimitExceeded if crate::catalog::has_ended(&error) => "2200H",
            ErrorKind::LimitExceeded if message.starts_with("numeric field overflow") => "22003",
            ErrorKind::LimitExceeded => "54000",
            ErrorKind::Corrupt | ErrorKind::Format => "XX001",
            ErrorKind::Storage => "58030",
            ErrorKind::UnknownOutcome => "40003",
            ErrorKind::Interrupted => {
                return Self::new("57014", "canceling statement due to user request");
            }
            _ => "XX000",
        };
        Self::new(code, message)
    }
}

/// So that an error of ours passes through the engine, from a function or a sink, unchanged.
impl From<Error> for anabranch::Error {
    fn from(error: Error) -> Self {
        Self::new(ErrorKind::Sql, error.message.clone()).with_detail(error)
    }
}
