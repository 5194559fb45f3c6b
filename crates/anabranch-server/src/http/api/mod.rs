//! The JSON API.
//!
//! A request passes the [`gate`], which checks its token and reads its body. Its handler then gives
//! a closure over the operations layer to [`call::Call`], which runs it under the server's limits.

mod branches;
mod call;
mod changes;
mod diff;
mod failure;
mod gate;
mod history;
mod idempotency;
mod merge;
mod page;
mod sql;
mod status;
mod store;
mod threads;

use axum::extract::DefaultBodyLimit;
use axum::{Extension, Router, middleware};
pub(super) use gate::bearer_token;
use utoipa_axum::router::OpenApiRouter;

/// Each request carries its `Arc<Peer>` as an extension.
pub(super) fn router() -> Router {
    let parts = [
        status::routes,
        sql::routes,
        branches::routes,
        history::routes,
        changes::routes,
        diff::routes,
        merge::routes,
        threads::routes,
        store::routes,
    ];
    let all = parts.into_iter().fold(OpenApiRouter::new(), |all, routes| all.merge(routes()));
    let (router, paths) = all.split_for_parts();
    router
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn(gate::pass))
        .layer(Extension(status::Document::new(paths)))
}
