//! What a handler gets: the client's database handle under the server's limits, and its input.

use std::sync::Arc;

use anabranch::{Database, Result};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::{Failure, Kind};
use super::idempotency::Key;
use crate::peer::{Peer, Stopped};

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
                let is_ours = stopped == Stopped::Shutdown;
                let kind = if is_ours { Kind::Unavailable } else { Kind::Interrupted };
                Err(Failure::new(kind, stopped.explain()))
            }
            (reply, _) => reply,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Failure> {
        let missing = || Failure::new(Kind::Internal, "the request did not pass the gate");
        head.extensions.remove().ok_or_else(missing)
    }
}

/// A JSON object, whatever type the request claims. No body counts as `{}`.
pub(super) struct Input<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let wrong = |message| Failure::new(Kind::InvalidInput, message);
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|error| wrong(error.body_text()))?;
        let body: &[u8] = match body.trim_ascii_start().first() {
            None => b"{}",
            Some(b'{') => &body,
            Some(_) => return Err(wrong("the body must be a JSON object".to_owned())),
        };
        if has_huge_integer(body) {
            return Err(wrong(
                "an integer in the body has over 64 bits; send it as text".to_owned(),
            ));
        }
        Json::from_bytes(body).map(|json| Self(json.0)).map_err(|error| wrong(error.body_text()))
    }
}

/// The parser would round it to a float.
fn has_huge_integer(json: &[u8]) -> bool {
    let (mut in_text, mut is_escaped) = (false, false);
    let mut numbers = json.split(|&byte| {
        in_text ^= byte == b'"' && !is_escaped;
        is_escaped = in_text && byte == b'\\' && !is_escaped;
        in_text || !(byte.is_ascii_digit() || b"+-.eE".contains(&byte))
    });
    numbers.any(|number| {
        let text = str::from_utf8(number).unwrap_or_default();
        let is_long = text.len() > 18 && !text.contains(['.', 'e', 'E']);
        is_long && text.parse::<i64>().is_err() && text.parse::<u64>().is_err()
    })
}

/// The answer of a write that has nothing to tell.
#[derive(Serialize, utoipa::ToSchema)]
pub(super) struct Done {}
