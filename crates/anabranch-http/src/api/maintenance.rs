//! The database as a whole: its size, collection, and its audit trail.

use std::time::Duration;

use anabranch::output::AuditReport;
use anabranch::{Collection, Retention};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::{Call, Reply};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(storage))
        .routes(routes!(collect))
        .routes(routes!(verify_audit))
}

/// In seconds. Null is for ever.
#[derive(Serialize, ToSchema)]
#[schema(as = Retention)]
struct RetentionSeconds {
    history: Option<u64>,
    threads: Option<u64>,
    items: Option<u64>,
    forks: Option<u64>,
    audit: Option<u64>,
    discarded: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Storage {
    bytes: u64,
    retention: RetentionSeconds,
}

/// Show the database's size, and how long things are kept
#[utoipa::path(get, path = "/v1/storage", tag = "server", responses((status = OK, body = Storage)))]
async fn storage(call: Call) -> Reply {
    call.read(|db| {
        let Retention { history, threads, items, forks, audit, discarded, .. } = db.retention()?;
        let [history, threads, items, forks, audit, discarded] =
            [history, threads, items, forks, audit, discarded]
                .map(|it| it.as_ref().map(Duration::as_secs));
        let retention = RetentionSeconds { history, threads, items, forks, audit, discarded };
        Ok(Storage { bytes: db.stored_bytes()?, retention })
    })
}

#[derive(Serialize, ToSchema)]
struct Collected {
    bytes_before: u64,
    bytes_after: u64,
}

/// Collect garbage now
#[utoipa::path(post, path = "/v1/gc", tag = "server", responses((status = OK, body = Collected)))]
async fn collect(call: Call) -> Reply {
    call.write(|db| {
        let Collection { bytes_before, bytes_after, .. } = db.gc()?;
        Ok(Collected { bytes_before, bytes_after })
    })
}

/// Follow the audit trail's hash chain
#[utoipa::path(get, path = "/v1/audit/verify", tag = "server",
    responses((status = OK, body = AuditReport)))]
async fn verify_audit(call: Call) -> Reply {
    call.read(|db| db.verify_audit(None).map(AuditReport::from))
}
