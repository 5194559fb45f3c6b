//! The JSON API, the console and MCP.
//!
//! A request passes the [`gate`], which checks its token and reads its body. Its handler then gives
//! a closure over the operations layer to [`call::Call`], which runs it under the server's limits.

mod branches;
mod browsers;
mod call;
mod changes;
mod console;
mod diff;
mod failure;
mod gate;
mod history;
mod idempotency;
mod mcp;
mod merge;
mod page;
mod sql;
mod status;
mod store;
mod threads;
mod upkeep;

use axum::extract::DefaultBodyLimit;
use axum::{Extension, Router, middleware};
pub(crate) use browsers::Hosts;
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
        upkeep::routes,
    ];
    let all = parts.into_iter().fold(OpenApiRouter::new(), |all, routes| all.merge(routes()));
    let (router, paths) = all.split_for_parts();
    router
        .merge(console::routes())
        .merge(mcp::routes())
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn(gate::pass))
        .layer(Extension(status::Document::new(paths)))
}
