//! The console's files, which need no token.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;

pub(super) fn routes() -> Router {
    // Relative, since a proxy may have put the server under a path.
    let to_console = get(async || Redirect::to("console/"));
    Router::new()
        .route("/", to_console.clone())
        .route("/console", to_console)
        .route("/console/", get(async || file(Path("index.html".to_owned())).await))
        .route("/console/{file}", get(file))
}

/// Its login is one of them.
pub(super) fn has_route(route: &str) -> bool {
    route == "/" || route.starts_with("/console")
}

async fn file(Path(name): Path<String>) -> impl IntoResponse {
    let file = anabranch_console::file(&name).ok_or(StatusCode::NOT_FOUND);
    file.map(|file| ([(CONTENT_TYPE, file.media_type)], file.bytes))
}
