//! What every request passes: the checks of its host and its token, and the log.

use std::sync::Arc;
use std::time::Instant;

use anabranch::budget::Held;
use anabranch::{Database, ErrorKind};
use anabranch_server::{Peer, Phase};
use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request};
use axum::http::header::{ALLOW, AUTHORIZATION, CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::allowed_hosts::Hosts;
use super::body::{ChunkedResponse, PUBLIC_BODY_BYTES, ended, read};
use super::call::Call;
use super::changes::EVENT_STREAM;
use super::failure::{Failure, Kind};
use super::idempotency::Key;
use super::openapi::Document;
use super::status::HEALTH;
use super::{console, mcp, security_headers};

pub(super) async fn handle(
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
        Ok((request, _memory)) => {
            let query = request.uri().query().zip(route.filter(|route| *route != HEALTH));
            match query.map(|(query, route)| document.require_known(route, method.as_str(), query))
            {
                Some(Err(failure)) => failure.into_response(),
                _ if route == Some(mcp::PATH) => next.run(request).await,
                _ => with_json_error(next.run(request).await).await,
            }
        }
        Err(failure) => closing(failure.into_response()),
    };
    if is_public {
        response = closing(response);
    }
    security_headers::add(response.headers_mut());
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
    let _memory = Held::already_allocated(rest.len());
    Response::from_parts(head, Body::new(ChunkedResponse { peer, rest, _memory }))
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
) -> Result<(Request, Held), Failure> {
    if peer.is_over_limit {
        return Err(Failure::new(Kind::Unavailable, peer.too_many_connections()));
    }
    if route == Some(HEALTH) {
        return Ok((request, Held::default()));
    }
    let (mut head, body) = request.into_parts();
    Hosts::of(&peer.server).admit(&head.headers, is_public && head.method == Method::GET)?;
    if is_public {
        let (body, memory) = read(peer, body, PUBLIC_BODY_BYTES).await?;
        return Ok((Request::from_parts(head, body.into()), memory));
    }
    let db = log_in(peer, &head.headers)?;
    let (body, memory) = read(peer, body, peer.server.limits.max_message_bytes).await?;
    peer.enter(Phase::Working).map_err(|ending| ended(peer, ending))?;
    let call = Call { peer: peer.clone(), db, key: Key::of(&head, &body)? };
    head.extensions.insert(call);
    Ok((Request::from_parts(head, body.into()), memory))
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

/// Axum answers in plain text, or not at all, where it finds no route or cannot read a parameter.
async fn with_json_error(response: Response) -> Response {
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
