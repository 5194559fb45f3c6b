//! Idempotency keys. A write that has one is an effect of `once`, whose result is the response.

use std::time::Duration;

use anabranch::{Database, Error, ErrorKind, OnceOptions, REPLY_PREFIX, Result};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::Reply;
use super::failure::{Failure, Kind};
use super::page::fingerprint;

pub(super) const HEADER: &str = "Idempotency-Key";
pub(super) const MAX_KEY_BYTES: usize = 255;
const REPLAYED: &str = "idempotent-replayed";
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// Below what `once` can record.
const MAX_KEPT_BYTES: usize = 15 << 20;

#[derive(Clone)]
pub(super) struct Key {
    name: String,
    request: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    request: String,
    status: u16,
    /// `None` if it was too large to keep.
    body: Option<String>,
}

impl Key {
    pub fn of(head: &Parts, body: &[u8]) -> Result<Option<Self>> {
        let Some(value) = head.headers.get(HEADER) else { return Ok(None) };
        let name = value.to_str().ok().filter(|name| (1..=MAX_KEY_BYTES).contains(&name.len()));
        let wrong = || {
            Error::invalid(format!("an {HEADER} has from 1 to {MAX_KEY_BYTES} ASCII characters"))
        };
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let request = fingerprint(&[head.method.as_str().as_bytes(), target.as_bytes(), body]);
        Ok(Some(Self { name: name.ok_or_else(wrong)?.to_owned(), request }))
    }

    /// The record is kept through `own`, since the client may have no right on effects.
    pub fn once<T: Serialize>(
        &self,
        own: &Database,
        db: &Database,
        work: impl FnOnce(&Database) -> Result<T>,
    ) -> Reply {
        // Only those who have the same rights share their keys.
        let client = db.token().map_or("", |it| {
            if it.id.contains(':') || it.branch.is_some() { &it.id } else { &it.role }
        });
        let options = OnceOptions { ttl: Some(KEPT_FOR), ..OnceOptions::default() };
        let (mut first, mut passing) = (None, None);
        let recorded = own.once(&format!("{REPLY_PREFIX}{client}/{}", self.name), &options, |_| {
            let (status, body) = match work(db) {
                Ok(value) => (StatusCode::OK, to_text(&value)),
                Err(error) => match error.kind() {
                    // Nothing was changed, and a retry may work.
                    ErrorKind::Busy | ErrorKind::Interrupted | ErrorKind::Storage => {
                        let message = passing.insert(error).message();
                        return Err(Error::new(ErrorKind::NotDone, message));
                    }
                    ErrorKind::UnknownOutcome => return Err(error),
                    _ => {
                        let failure = Failure::from(error);
                        (failure.status(), to_text(&failure))
                    }
                },
            };
            let kept = (body.len() <= MAX_KEPT_BYTES).then(|| body.clone());
            first = Some((status, body));
            Ok(json!(Record { request: self.request.clone(), status: status.as_u16(), body: kept }))
        });
        match (first, recorded) {
            // The client learns what happened, even if that could not be recorded.
            (Some((status, body)), _) => respond(status, body),
            (None, Ok(record)) => self.replay(record),
            (None, Err(error)) if error.kind() == ErrorKind::UnknownOutcome => Err(Failure::new(
                Kind::UnknownOutcome,
                format!(
                    "a request with this {HEADER} was started, and its outcome was never recorded; \
                     look whether it took effect, and if not, send it with a new key"
                ),
            )),
            (None, Err(error)) => Err(passing.unwrap_or(error).into()),
        }
    }

    fn replay(&self, record: serde_json::Value) -> Reply {
        if record.is_null() {
            let message = "this request was answered, and an erasure has since removed the answer";
            return Err(Failure::new(Kind::NotFound, message).with_status(StatusCode::GONE));
        }
        let record = serde_json::from_value::<Record>(record).ok();
        let Some(Record { status, body, .. }) = record.filter(|it| it.request == self.request)
        else {
            let message = format!("this {HEADER} was used for another request; send a new key");
            let failure = Failure::new(Kind::InvalidInput, message);
            return Err(failure.with_status(StatusCode::UNPROCESSABLE_ENTITY));
        };
        let too_large = || {
            let message = format!(
                "this request was answered with status {status}, but that was too large to keep"
            );
            Failure::new(Kind::LimitExceeded, message)
        };
        let body = body.ok_or_else(too_large)?;
        let mut response = respond(StatusCode::from_u16(status).unwrap_or_default(), body)?;
        response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
        Ok(response)
    }
}

fn to_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key of a response is text")
}

fn respond(status: StatusCode, body: String) -> Reply {
    Ok((status, [(CONTENT_TYPE, "application/json")], body).into_response())
}
