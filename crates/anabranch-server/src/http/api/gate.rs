//! What every request passes: its token, the limits on its body and its response, and the log.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use anabranch::{Database, ErrorKind};
use axum::Extension;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{MatchedPath, Request};
use axum::http::header::{ALLOW, AUTHORIZATION, CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::body::{Frame, SizeHint};

use super::call::Call;
use super::changes::EVENT_STREAM;
use super::failure::{Failure, Kind};
use super::idempotency::Key;
use super::status::{Document, HEALTH};
use super::{browsers, console, mcp};
use crate::peer::{Ending, Peer, Phase};

/// A body has the login timeout for each of these, so that it can be large but cannot trickle.
const BODY_STEP_BYTES: usize = 1 << 20;
const PUBLIC_BODY_BYTES: usize = 1 << 10;
/// A response has the write timeout for each of these.
const RESPONSE_STEP_BYTES: usize = 64 << 10;

pub(super) async fn pass(
    Extension(peer): Extension<Arc<Peer>>,
    Extension(document): Extension<Document>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    // The path itself holds names that users chose.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let (method, route) = (request.method().clone(), route.as_ref().map(MatchedPath::as_str));
    let is_public = route.is_some_and(|route| route == HEALTH || console::has_route(route));
    let mut response = match admit(&peer, request, route, is_public).await {
        Ok(request) => {
            let query = request.uri().query().zip(route.filter(|route| *route != HEALTH));
            match query.map(|(query, route)| document.require_known(route, method.as_str(), query))
            {
                Some(Err(failure)) => failure.into_response(),
                _ if route == Some(mcp::PATH) => next.run(request).await,
                _ => in_our_shape(next.run(request).await).await,
            }
        }
        Err(failure) => closing(failure.into_response()),
    };
    if is_public {
        response = closing(response);
    }
    browsers::protect(response.headers_mut());
    let (status, micros) = (response.status().as_u16(), started.elapsed().as_micros() as u64);
    let (method, kind) = (route.and(Some(method.as_str())), response.extensions().get::<Kind>());
    let kind = kind.map(tracing::field::debug);
    match status {
        500.. => tracing::warn!(method, route, status, kind, micros, "request failed"),
        400.. => tracing::info!(method, route, status, kind, micros, "request failed"),
        _ => tracing::debug!(method, route, status, micros, "request"),
    }
    if response.headers().get(CONTENT_TYPE).is_some_and(|it| it == EVENT_STREAM) {
        return response;
    }
    let (head, body) = response.into_parts();
    let rest = to_bytes(body, usize::MAX).await.expect("every other response is in memory");
    Response::from_parts(head, Body::new(Paced { peer, rest }))
}

/// Only a client with a token may keep one of the server's connections.
fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn admit(
    peer: &Arc<Peer>,
    request: Request,
    route: Option<&str>,
    is_public: bool,
) -> Result<Request, Failure> {
    if peer.is_over_limit {
        return Err(Failure::new(Kind::Unavailable, peer.too_many_connections()));
    }
    if route == Some(HEALTH) {
        return Ok(request);
    }
    let (mut head, body) = request.into_parts();
    peer.server.hosts.admit(&head.headers, is_public && head.method == Method::GET)?;
    if is_public {
        return Ok(Request::from_parts(head, read(peer, body, PUBLIC_BODY_BYTES).await?.into()));
    }
    let db = log_in(peer, &head.headers)?;
    let body = read(peer, body, peer.server.limits.max_message_bytes).await?;
    peer.enter(Phase::Working).map_err(|ending| ended(peer, ending))?;
    let call = Call { peer: peer.clone(), db, key: Key::of(&head, &body)? };
    head.extensions.insert(call);
    Ok(Request::from_parts(head, body.into()))
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn log_in(peer: &Peer, headers: &HeaderMap) -> Result<Database, Failure> {
    let refuse = |message: &str| {
        peer.note_refused_login();
        Failure::new(Kind::Unauthenticated, message)
    };
    let Some(token) = bearer_token(headers) else {
        return Err(refuse("send a token in the header `Authorization: Bearer TOKEN`"));
    };
    peer.server.log_in(token).inspect(|db| peer.note_login(db)).map_err(|error| {
        match error.kind() {
            ErrorKind::PermissionDenied => refuse(error.message()),
            _ => error.into(),
        }
    })
}

async fn read(peer: &Peer, mut body: Body, limit: usize) -> Result<Bytes, Failure> {
    let (mut bytes, mut next_step) = (Vec::new(), 0);
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
            let message = match limit {
                PUBLIC_BODY_BYTES => "the body is too long for a login".to_owned(),
                _ => format!("the body is over the server's --max-message of {limit} bytes"),
            };
            let failure = Failure::new(Kind::LimitExceeded, message);
            return Err(failure.with_status(StatusCode::PAYLOAD_TOO_LARGE));
        }
        if bytes.len() >= next_step {
            peer.enter(Phase::LoggingIn).map_err(|ending| ended(peer, ending))?;
            next_step = bytes.len() + BODY_STEP_BYTES;
        }
        match poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            None => return Ok(bytes.into()),
            Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => {
                let broken = || Failure::new(Kind::InvalidInput, error.to_string());
                return Err(peer.ending().map_or_else(broken, |ending| ended(peer, ending)));
            }
        }
    }
}

fn ended(peer: &Peer, ending: Ending) -> Failure {
    let limits = &peer.server.limits;
    let message = match ending {
        Ending::Shutdown => return Failure::new(Kind::Unavailable, ending.explain(limits)),
        Ending::LoginTimeout => format!(
            "the request came too slowly: each MiB must come within the server's --{} of {:?}",
            ending.name(),
            limits.login_timeout
        ),
        _ => ending.explain(limits),
    };
    Failure::new(Kind::LimitExceeded, message).with_status(StatusCode::REQUEST_TIMEOUT)
}

/// Axum answers in plain text, or not at all, where it finds no route or cannot read a parameter.
async fn in_our_shape(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let (kind, message) = match head.status {
        StatusCode::NOT_FOUND => (
            Kind::NotFound,
            "there is no such route; /openapi.json lists them. Write a / in a name as %2F".into(),
        ),
        StatusCode::METHOD_NOT_ALLOWED => {
            (Kind::InvalidInput, "this route takes another method; see the Allow header".into())
        }
        _ => (Kind::InvalidInput, String::from_utf8_lossy(&text)),
    };
    let mut response = Failure::new(kind, message).with_status(head.status).into_response();
    response.headers_mut().extend(head.headers.remove(ALLOW).map(|methods| (ALLOW, methods)));
    response
}

/// A response that is handed over piece by piece, so that a client who stops reading is noticed.
struct Paced {
    peer: Arc<Peer>,
    rest: Bytes,
}

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // A connection that has been ended still gets its last answer.
        let _ = self.peer.enter(Phase::Sending);
        let length = self.rest.len().min(RESPONSE_STEP_BYTES);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        let _ = self.peer.enter(Phase::Resting);
    }
}
