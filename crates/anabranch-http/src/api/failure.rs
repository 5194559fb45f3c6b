//! The one shape of every error.

use anabranch::output::Conflict;
use anabranch::{Error, ErrorKind, conflicts_of};
use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErrorKind)]
pub(super) enum Kind {
    InvalidInput,
    Sql,
    Unauthenticated,
    PermissionDenied,
    NotFound,
    AlreadyExists,
    Constraint,
    MergeConflict,
    Busy,
    UnknownOutcome,
    LimitExceeded,
    Interrupted,
    Unavailable,
    Corrupt,
    Storage,
    Internal,
}

impl Kind {
    fn status(self) -> StatusCode {
        match self {
            Self::InvalidInput | Self::Sql => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::PermissionDenied => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::AlreadyExists
            | Self::Constraint
            | Self::MergeConflict
            | Self::Busy
            | Self::UnknownOutcome => StatusCode::CONFLICT,
            Self::LimitExceeded | Self::Interrupted => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Corrupt | Self::Storage | Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub(super) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    pub kind: Kind,
    /// What happened, and what to do.
    pub message: String,
    /// Those that stopped a merge.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    conflicts: Vec<Conflict>,
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { status: kind.status(), kind, message: message.into(), conflicts: Vec::new() }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Sql => Kind::Sql,
            ErrorKind::Constraint => Kind::Constraint,
            ErrorKind::MergeConflict => Kind::MergeConflict,
            ErrorKind::InvalidInput | ErrorKind::Workspace => Kind::InvalidInput,
            ErrorKind::NotFound => Kind::NotFound,
            ErrorKind::AlreadyExists | ErrorKind::AlreadyPublished => Kind::AlreadyExists,
            ErrorKind::Busy => Kind::Busy,
            ErrorKind::PermissionDenied => Kind::PermissionDenied,
            ErrorKind::LimitExceeded => Kind::LimitExceeded,
            ErrorKind::Corrupt | ErrorKind::Format => Kind::Corrupt,
            ErrorKind::Storage => Kind::Storage,
            ErrorKind::UnknownOutcome => Kind::UnknownOutcome,
            ErrorKind::Interrupted => Kind::Interrupted,
            _ => Kind::Internal,
        };
        let conflicts = conflicts_of(&error).iter().map(Conflict::with_id).collect();
        Self { conflicts, ..Self::new(kind, error.message()) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        response.headers_mut().extend(match self.kind {
            Kind::Busy | Kind::Unavailable => Some((RETRY_AFTER, HeaderValue::from(1))),
            Kind::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        response.extensions_mut().insert(self.kind);
        response
    }
}
