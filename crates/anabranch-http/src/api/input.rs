//! A request's JSON body.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use serde::de::DeserializeOwned;

use super::failure::{Failure, Kind};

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
