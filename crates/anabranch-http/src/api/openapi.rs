//! The OpenAPI document. The console's types are generated from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::failure::{Failure, Kind};
use super::idempotency::{HEADER, MAX_KEY_BYTES};

/// Reads that are POSTs because their input is nested, and logging in and out.
const TAKING_NO_KEY: [&str; 5] =
    ["get_item", "search_items", "list_namespaces", "log_in", "end_session"];

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(openapi))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Anabranch", description = "SQL, branches, threads and long-term memory."),
    components(schemas(Failure))
)]
struct Header;

#[derive(Clone)]
pub(super) struct Document(Bytes, Arc<Value>);

impl Document {
    /// Adds what all routes have in common.
    pub fn new(paths: utoipa::openapi::OpenApi) -> Self {
        let mut document = json!(Header::openapi().merge_from(paths));
        document["components"]["securitySchemes"] =
            json!({"token": {"type": "http", "scheme": "bearer"}});
        document["security"] = json!([{"token": []}]);
        require_nullable_fields(&mut document);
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
        Err(Failure::new(Kind::InvalidInput, message))
    }
}

/// Utoipa makes every `Option` optional, as it is in a request. A response has the field, as null.
fn require_nullable_fields(document: &mut Value) {
    let operations = members(&document["paths"]).flat_map(members);
    let mut pending: Vec<_> = operations.map(|operation| &operation["requestBody"]).collect();
    let mut in_requests = BTreeSet::new();
    while let Some(part) = pending.pop() {
        pending.extend(members(part));
        if let Some((_, name)) = part["$ref"].as_str().and_then(|it| it.rsplit_once('/'))
            && in_requests.insert(name.to_owned())
        {
            pending.push(&document["components"]["schemas"][name]);
        }
    }
    let schemas = document["components"]["schemas"].as_object_mut().into_iter().flatten();
    schemas.filter(|(name, _)| !in_requests.contains(*name)).for_each(|(_, it)| require_in(it));
}

/// Those of an object or of an array.
fn members(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|all| all.values());
    fields.chain(value.as_array().into_iter().flatten())
}

fn require_in(schema: &mut Value) {
    if let Some(fields) = schema["properties"].as_object() {
        let is_required = |(name, field): &(&String, &Value)| {
            members(&schema["required"]).any(|it| it == name.as_str())
                || members(&field["type"]).any(|it| it == "null")
                || members(&field["oneOf"]).any(|it| it["type"] == "null")
        };
        let names = fields.iter().filter(is_required).map(|(name, _)| name.clone());
        schema["required"] = names.collect();
    }
    match schema {
        Value::Object(parts) => parts.values_mut().for_each(require_in),
        Value::Array(parts) => parts.iter_mut().for_each(require_in),
        _ => {}
    }
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "server", responses((status = OK, body = Object)))]
async fn openapi(Extension(document): Extension<Document>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], document.0)
}
