//! What a handler gets: the client's database handle under the server's limits.

use std::sync::Arc;

use anabranch::{Database, Result};
use anabranch_server::{Peer, Stopped};
use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::failure::{Failure, Kind};
use super::idempotency::Key;

pub(super) type Reply = Result<Response, Failure>;

#[derive(Clone)]
pub(super) struct Call {
    pub peer: Arc<Peer>,
    pub db: Database,
    pub key: Option<Key>,
}

impl Call {
    pub fn read<T: Serialize>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Reply {
        self.limited(|| Ok(Json(work(&self.db)?).into_response()))
    }

    /// [`Self::read`], but at most once for each idempotency key.
    pub fn write<T: Serialize>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Reply {
        match &self.key {
            Some(key) => self.limited(|| key.once(&self.peer.server.db, &self.db, work)),
            None => self.read(work),
        }
    }

    /// The most that a response may hold.
    pub fn max_bytes(&self) -> usize {
        self.peer.server.limits.max_message_bytes
    }

    pub fn limited(&self, work: impl FnOnce() -> Reply) -> Reply {
        match self.peer.run(self.peer.server.limits.statement_timeout, work) {
            (Err(Failure { kind: Kind::Interrupted, .. }), Some(stopped)) => {
                let kind = match stopped {
                    Stopped::Shutdown => Kind::Unavailable,
                    Stopped::Revoked => Kind::Unauthenticated,
                    _ => Kind::Interrupted,
                };
                Err(Failure::new(kind, stopped.explain()))
            }
            (reply, _) => reply,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Failure> {
        let missing = || Failure::new(Kind::Internal, "the request did not pass the middleware");
        head.extensions.remove().ok_or_else(missing)
    }
}

/// The answer of a write that has nothing to tell.
#[derive(Serialize, utoipa::ToSchema)]
pub(super) struct Done {}
