//! The JSON API.

use axum::Router;

/// Each request carries its `Arc<Peer>` as an extension.
pub(super) fn router() -> Router {
    Router::new()
}
