//! MCP over HTTP, with the rights of the request's token.

use std::sync::Arc;

use anabranch::{Error, ErrorKind};
use anabranch_mcp::Work;
use anabranch_server::Stopped;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use axum::routing::any;

use super::call::Call;

pub(super) const PATH: &str = "/mcp";

pub(super) fn routes() -> Router {
    Router::new().route(PATH, any(answer))
}

async fn answer(Call { peer, db, .. }: Call, request: Request) -> Response {
    let options = peer.server.mcp;
    let supervise = move |work: Work<'_>| match peer.run(peer.server.limits.statement_timeout, work)
    {
        (Err(error), Some(stopped)) if error.kind() == ErrorKind::Interrupted => {
            Err(match stopped {
                Stopped::Revoked => Error::new(ErrorKind::PermissionDenied, stopped.explain()),
                _ => Error::limit(stopped.explain()),
            })
        }
        (result, _) => result,
    };
    anabranch_mcp::answer_http(db, options, Arc::new(supervise), request).await.map(Body::new)
}
