//! The WebSocket on which the library makes its calls.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anabranch::remote::{Host, Link};
use anabranch::{Database, Error, ErrorKind, Result};
use anabranch_client::{PATH, PROTOCOL};
use anabranch_server::{Ending, Peer, Phase, Stopped};
use axum::body::Body;
use hyper::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use hyper::{Request, Response, StatusCode};
use tungstenite::handshake::derive_accept_key;

use super::api::bearer_token;

/// Any request that this does not accept is the JSON API's to refuse.
pub(super) fn accept<B>(peer: &Peer, request: &Request<B>) -> Option<(Database, Response<Body>)> {
    let headers = request.headers();
    if request.uri().path() != PATH
        || peer.is_over_limit
        || headers.get(SEC_WEBSOCKET_PROTOCOL)? != PROTOCOL
    {
        return None;
    }
    let db = peer.server.log_in(bearer_token(headers)?).ok()?;
    peer.note_login(&db);
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(headers.get(SEC_WEBSOCKET_KEY)?.as_bytes()))
        .header(SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
    peer.enter(Phase::LoggingIn).ok()?;
    Some((db, response.body(Body::empty()).ok()?))
}

pub(super) fn serve(peer: &Arc<Peer>, db: &Database, link: Box<dyn Link>) -> io::Result<()> {
    let served = db.accept(&peer.server.sessions, link).and_then(|client| {
        peer.stay_while(client.is_holding());
        let release = client.releaser();
        let served = client.serve(&Supervised(peer));
        if peer.ending() == Some(Ending::Revoked) {
            release();
        }
        served
    });
    // An ending has been logged already.
    served.or_else(|error| peer.ending().map(drop).ok_or_else(|| io::Error::other(error)))
}

struct Supervised<'a>(&'a Arc<Peer>);

impl Host for Supervised<'_> {
    fn rest(&self) {
        // If the connection has been ended, the wait ends at once.
        let _ = self.0.enter(Phase::Resting);
    }

    fn wake(&self) -> Result<()> {
        self.0.enter(Phase::Working).map_err(|ending| {
            let is_final = ending == Ending::Revoked;
            let kind = if is_final { ErrorKind::PermissionDenied } else { ErrorKind::Busy };
            Error::new(kind, ending.explain(&self.0.server.limits))
        })
    }

    fn run(
        &self,
        is_timed: bool,
        is_wanted: Box<dyn Fn() -> bool>,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let timeout = if is_timed { self.0.server.limits.statement_timeout } else { Duration::MAX };
        match self.0.run_while(timeout, is_wanted, work) {
            (Err(error), Some(stopped)) if error.kind() == ErrorKind::Interrupted => {
                Err(match stopped {
                    Stopped::TimedOut(_) => Error::limit(stopped.explain()),
                    Stopped::Shutdown => Error::busy(stopped.explain()),
                    Stopped::Revoked => Error::new(ErrorKind::PermissionDenied, stopped.explain()),
                    Stopped::Cancelled | Stopped::ClientGone => error,
                })
            }
            (result, _) => result,
        }
    }
}
