//! One error type for every layer. Its kind tells the caller what to do; its message says why.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use rusqlite::ErrorCode;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// New kinds go last, since clients know them by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The SQL is wrong or not allowed: change it.
    Sql,
    /// A constraint refused the write.
    Constraint,
    /// A merge stopped at conflicts, and changed nothing.
    MergeConflict,
    /// An argument is malformed, or the handle is closed.
    InvalidInput,
    /// The branch, tag, point, thread or file does not exist, or has expired.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// Another writer was in the way and nothing was changed: retry.
    Busy,
    /// The target cannot be written.
    PermissionDenied,
    /// A documented limit was passed.
    LimitExceeded,
    /// Stored data is damaged: restore a backup.
    Corrupt,
    /// The file is not an Anabranch database that this release can read.
    Format,
    /// The disk is full or failed, and nothing was changed.
    Storage,
    /// The write may or may not have happened: look before you retry.
    UnknownOutcome,
    /// A graph uses its workspace in a way that could lose or repeat writes: change the graph.
    Workspace,
    /// The thread has published another history.
    AlreadyPublished,
    /// The caller asked to stop.
    Interrupted,
    /// A bug in Anabranch.
    Internal,
    /// For the function of an effect to return: the effect certainly did not happen.
    NotDone,
}

#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    stale: bool,
    detail: Option<Arc<dyn Any + Send + Sync>>,
}

struct Restored;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), stale: false, detail: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Busy, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::LimitExceeded, message)
    }

    pub fn corrupt(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, format!("the database is damaged: {what}; restore a backup"))
    }

    /// A `Busy` that came from working on an outdated snapshot, so that an immediate rerun helps.
    pub(crate) fn stale(message: impl Into<String>) -> Self {
        Self { stale: true, ..Self::busy(message) }
    }

    /// See [`Backend::is_superseded`](crate::backend::Backend::is_superseded).
    #[doc(hidden)]
    pub fn restored() -> Self {
        let message = "the storage has been restored or replaced, or has failed over to an earlier \
                       state, since this work began; nothing was changed, start again";
        Self::busy(message).with_detail(Restored)
    }

    #[doc(hidden)]
    pub fn is_restored(&self) -> bool {
        self.kind == ErrorKind::Busy && self.detail::<Restored>().is_some()
    }

    /// Whether it may come from storage that is full or read-only, where reading goes on.
    pub fn forbids_writing(&self) -> bool {
        matches!(self.kind, ErrorKind::Storage | ErrorKind::PermissionDenied)
    }

    /// Describes a failed file operation on `subject`.
    pub fn io(subject: impl fmt::Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind as Io;
        let kind = match error.kind() {
            Io::NotFound => ErrorKind::NotFound,
            Io::AlreadyExists => ErrorKind::AlreadyExists,
            Io::PermissionDenied | Io::ReadOnlyFilesystem => ErrorKind::PermissionDenied,
            Io::IsADirectory | Io::NotADirectory | Io::InvalidInput | Io::InvalidFilename => {
                ErrorKind::InvalidInput
            }
            _ => ErrorKind::Storage,
        };
        Self::new(kind, format!("{subject}: {error}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    #[doc(hidden)]
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Attaches a value from a higher layer, for that layer to take out again.
    #[doc(hidden)]
    #[must_use]
    pub fn with_detail(self, detail: impl Any + Send + Sync) -> Self {
        Self { detail: Some(Arc::new(detail)), ..self }
    }

    #[doc(hidden)]
    pub fn detail<T: Any>(&self) -> Option<&T> {
        self.detail.as_ref()?.downcast_ref()
    }

    /// Says where the error happened, in front of its message.
    #[must_use]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Only Apple's file locking gives this code by itself.
const PASSED_THROUGH: i32 = rusqlite::ffi::SQLITE_IOERR_VNODE;

thread_local! {
    static LAST_PASSED: std::cell::Cell<Option<Error>> = const { std::cell::Cell::new(None) };
}

impl Error {
    /// The code for a file's callback to give SQLite. The error that comes back converts to this one.
    #[doc(hidden)]
    pub fn pass_through_sqlite(&self) -> i32 {
        LAST_PASSED.set(Some(self.clone()));
        PASSED_THROUGH
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let is_ours =
            error.sqlite_error().is_some_and(|it| it.extended_code.get() == PASSED_THROUGH);
        if let Some(cause) = is_ours.then(|| LAST_PASSED.take()).flatten() {
            return cause;
        }
        let (code, message) = match error {
            // Its own text repeats the whole statement, which may be huge.
            rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
            other => (other.sqlite_error_code(), other.to_string()),
        };
        let kind = match code {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                return Self::corrupt(message);
            }
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => ErrorKind::Constraint,
            Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => ErrorKind::Busy,
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => ErrorKind::PermissionDenied,
            Some(ErrorCode::TooBig | ErrorCode::OutOfMemory) => ErrorKind::LimitExceeded,
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
                ErrorKind::Storage
            }
            Some(ErrorCode::OperationInterrupted) => ErrorKind::Interrupted,
            _ => ErrorKind::Sql,
        };
        Self::new(kind, message)
    }
}
