//! Who the caller is, and logging in and out of the console.

use std::sync::Arc;

use anabranch::ErrorKind;
use anabranch_server::Peer;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::call::{Call, Done, Reply};
use super::failure::{Failure, Kind};
use super::input::Input;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(log_in)).routes(routes!(get_session, end_session))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    code: String,
}

#[derive(Serialize, ToSchema)]
struct NewSession {
    token: String,
}

/// Exchange the code of a one-time login link for a token
#[utoipa::path(post, path = "/console/login", tag = "server", security(()), request_body = Login,
    responses((status = OK, body = NewSession)))]
async fn log_in(Extension(peer): Extension<Arc<Peer>>, Input(login): Input<Login>) -> Reply {
    match peer.server.db.start_session(&login.code) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            peer.note_refused_login();
            Err(Failure::new(Kind::Unauthenticated, error.message()))
        }
        token => Ok(Json(NewSession { token: token? }).into_response()),
    }
}

#[derive(Serialize, ToSchema)]
struct Session {
    database: String,
    role: String,
    /// Whether the token has every right.
    admin: bool,
}

/// Describe the caller
#[utoipa::path(get, path = "/v1/me", tag = "server", responses((status = OK, body = Session)))]
async fn get_session(call: Call) -> Reply {
    call.read(|db| {
        let role = db.token().map(|token| token.role.clone()).unwrap_or_default();
        Ok(Session { database: call.peer.server.name.clone(), role, admin: db.is_admin()? })
    })
}

/// Revoke the caller's token, if a login link made it
#[utoipa::path(delete, path = "/v1/me", tag = "server", responses((status = OK, body = Done)))]
async fn end_session(call: Call) -> Reply {
    call.read(|db| db.end_session().map(|()| Done {}))
}
