//! The console's files, and its one-time login. Neither takes a token.

use std::sync::Arc;

use anabranch::ErrorKind;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::call::{Input, Reply};
use super::failure::{Failure, Kind};
use crate::peer::Peer;

pub(super) fn routes() -> Router {
    // Relative, since a proxy may have put the server under a path.
    let to_console = get(async || Redirect::to("console/"));
    Router::new()
        .route("/", to_console.clone())
        .route("/console", to_console)
        .route("/console/", get(async || file(Path("index.html".to_owned())).await))
        .route("/console/login", post(log_in))
        .route("/console/{file}", get(file))
}

pub(super) fn has_route(route: &str) -> bool {
    route == "/" || route.starts_with("/console")
}

async fn file(Path(name): Path<String>) -> impl IntoResponse {
    let file = anabranch_console::file(&name).ok_or(StatusCode::NOT_FOUND);
    file.map(|file| ([(CONTENT_TYPE, file.media_type)], file.bytes))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    code: String,
}

async fn log_in(Extension(peer): Extension<Arc<Peer>>, Input(login): Input<Login>) -> Reply {
    match peer.server.db.start_session(&login.code) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            peer.note_refused_login();
            Err(Failure::new(Kind::Unauthenticated, error.message()))
        }
        token => Ok(Json(json!({"token": token?})).into_response()),
    }
}
