//! The JSON API, the console and MCP.
//!
//! A request passes the [`middleware`], which checks its token and reads its body. Its handler then
//! gives a closure over the operations layer to [`call::Call`], which runs it under the
//! server's limits.

mod allowed_hosts;
mod body;
mod branches;
mod call;
mod caller;
mod changes;
mod console;
mod diff;
mod failure;
mod history;
mod idempotency;
mod input;
mod maintenance;
mod mcp;
mod merge;
mod middleware;
mod openapi;
mod page;
mod security_headers;
mod sql;
mod status;
mod store;
mod threads;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn;
use axum::{Extension, Router};
pub(super) use middleware::bearer_token;
use utoipa_axum::router::OpenApiRouter;

/// Each request carries its `Arc<Peer>` as an extension.
pub(super) fn router() -> Router {
    let parts = [
        status::routes,
        openapi::routes,
        caller::routes,
        sql::routes,
        branches::routes,
        history::routes,
        changes::routes,
        diff::routes,
        merge::routes,
        threads::routes,
        store::routes,
        maintenance::routes,
    ];
    let all = parts.into_iter().fold(OpenApiRouter::new(), |all, routes| all.merge(routes()));
    let (router, paths) = all.split_for_parts();
    router
        .merge(console::routes())
        .merge(mcp::routes())
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn(middleware::handle))
        .layer(Extension(openapi::Document::new(paths)))
}
