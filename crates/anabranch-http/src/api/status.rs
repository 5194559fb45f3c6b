//! What the server says about itself: its health and its metrics.

use std::sync::Arc;

use anabranch_server::Peer;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::{Call, Done};
use super::failure::{Failure, Kind};

pub(super) const HEALTH: &str = "/health";

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(metrics))
}

/// Whether the server takes requests
#[utoipa::path(get, path = HEALTH, tag = "server", security(()), responses((status = OK, body = Done)))]
async fn health(Extension(peer): Extension<Arc<Peer>>) -> Result<Json<Done>, Failure> {
    let lost = "the database's file has been deleted or replaced; restart the server";
    match peer.server.db.is_lost() {
        true => Err(Failure::new(Kind::Unavailable, lost)),
        false => Ok(Json(Done {})),
    }
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "server",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(call: Call) -> impl IntoResponse {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, format)], call.peer.server.metrics.render())
}
