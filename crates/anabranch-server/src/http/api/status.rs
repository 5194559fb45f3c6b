//! What the server says about itself: its health, its metrics and its OpenAPI document.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::{Call, Done};
use super::failure::Failure;
use super::idempotency::{HEADER, MAX_KEY_BYTES};

pub(super) const HEALTH: &str = "/health";
/// Reads that are POSTs because their input is nested, and logging out, which can be repeated.
const TAKING_NO_KEY: [&str; 4] = ["get_item", "search_items", "list_namespaces", "end_session"];

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(metrics)).routes(routes!(openapi))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Anabranch", description = "SQL, branches, threads and long-term memory."),
    components(schemas(Failure))
)]
struct Frame;

#[derive(Clone)]
pub(super) struct Document(Bytes, Arc<Value>);

impl Document {
    /// Adds what all routes have in common.
    pub fn new(paths: utoipa::openapi::OpenApi) -> Self {
        let mut document = json!(Frame::openapi().merge_from(paths));
        document["components"]["securitySchemes"] =
            json!({"token": {"type": "http", "scheme": "bearer"}});
        document["security"] = json!([{"token": []}]);
        let paths = document["paths"].as_object_mut().into_iter().flat_map(|all| all.values_mut());
        for (method, operation) in paths.filter_map(Value::as_object_mut).flatten() {
            operation["responses"]["200"]["description"] = "Success".into();
            operation["responses"]["default"] = json!({
                "description": "Failure",
                "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
            });
            if method != "get" && TAKING_NO_KEY.iter().all(|id| operation["operationId"] != *id) {
                let mut parameters =
                    operation["parameters"].as_array().cloned().unwrap_or_default();
                parameters.push(json!({
                    "name": HEADER,
                    "in": "header",
                    "description": "For a day, a repeat of the request gets the first response.",
                    "schema": {"type": "string", "pattern": "^[ -~]+$", "maxLength": MAX_KEY_BYTES},
                }));
                operation["parameters"] = parameters.into();
            }
        }
        Self(document.to_string().into(), Arc::new(document["paths"].take()))
    }

    /// A parameter that was ignored could turn a dry run into a merge.
    pub fn require_known(&self, route: &str, method: &str, query: &str) -> Result<(), Failure> {
        let Some(operation) = self.1[route].get(method.to_ascii_lowercase()) else { return Ok(()) };
        let all = operation["parameters"].as_array().into_iter().flatten();
        let known: Vec<_> =
            all.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str()).collect();
        let mut names = query.split('&').filter_map(|pair| pair.split('=').next());
        let Some(name) = names.find(|name| !name.is_empty() && !known.contains(name)) else {
            return Ok(());
        };
        let instead = match known.is_empty() {
            true => "it takes none; a POST's options go in its JSON body".to_owned(),
            false => format!("there are {}", known.join(", ")),
        };
        let message = format!("this route has no query parameter {name:.40?}: {instead}");
        Err(Failure::new(super::failure::Kind::InvalidInput, message))
    }
}

/// Whether the server takes requests
#[utoipa::path(get, path = HEALTH, tag = "server", security(()), responses((status = OK, body = Done)))]
async fn health() -> Json<Done> {
    Json(Done {})
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "server",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(call: Call) -> impl IntoResponse {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, format)], call.peer.server.metrics.render())
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "server", responses((status = OK, body = Object)))]
async fn openapi(Extension(document): Extension<Document>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], document.0)
}
