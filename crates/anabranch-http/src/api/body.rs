//! Reading a request's body and sending a response's, under the limits on size and time.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anabranch::budget::Held;
use anabranch::output::count_values;
use anabranch_server::{Ending, Peer, Phase};
use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use hyper::body::{Frame, SizeHint};

use super::failure::{Failure, Kind};

/// A body has the login timeout for each of these, so that it can be large but cannot trickle.
const BODY_STEP_BYTES: usize = 1 << 20;
pub(super) const PUBLIC_BODY_BYTES: usize = 1 << 10;
/// A response has the write timeout for each of these.
const RESPONSE_STEP_BYTES: usize = 64 << 10;

/// A body is in memory as it came, as JSON, and as values.
const COPIES_OF_A_BODY: usize = 4;
const BYTES_PER_JSON_VALUE: usize = 128;

/// Also gives the memory that the request will need for it.
pub(super) async fn read(
    peer: &Peer,
    mut body: Body,
    limit: usize,
) -> Result<(Bytes, Held), Failure> {
    let (mut bytes, mut next_step, mut memory) = (Vec::new(), 0, Held::default());
    let too_large =
        |error: anabranch::Error| Failure::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE);
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
            let message = match limit {
                PUBLIC_BODY_BYTES => "the body is too long for a login".to_owned(),
                _ => format!("the body is over the server's --max-message of {limit} bytes"),
            };
            let failure = Failure::new(Kind::LimitExceeded, message);
            return Err(failure.with_status(StatusCode::PAYLOAD_TOO_LARGE));
        }
        memory.grow_to(COPIES_OF_A_BODY * bytes.len()).map_err(too_large)?;
        if bytes.len() >= next_step {
            peer.enter(Phase::LoggingIn).map_err(|ending| ended(peer, ending))?;
            next_step = bytes.len() + BODY_STEP_BYTES;
        }
        match poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            None => {
                let needed =
                    COPIES_OF_A_BODY * bytes.len() + BYTES_PER_JSON_VALUE * count_values(&bytes);
                memory.grow_to(needed).map_err(too_large)?;
                return Ok((bytes.into(), memory));
            }
            Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => {
                let broken = || Failure::new(Kind::InvalidInput, error.to_string());
                return Err(peer.ending().map_or_else(broken, |ending| ended(peer, ending)));
            }
        }
    }
}

pub(super) fn ended(peer: &Peer, ending: Ending) -> Failure {
    let limits = &peer.server.limits;
    let message = match ending {
        Ending::Shutdown => return Failure::new(Kind::Unavailable, ending.explain(limits)),
        Ending::Revoked => return Failure::new(Kind::Unauthenticated, ending.explain(limits)),
        Ending::LoginTimeout => format!(
            "the request came too slowly: each MiB must come within the server's --{} of {:?}",
            ending.name(),
            limits.login_timeout
        ),
        _ => ending.explain(limits),
    };
    Failure::new(Kind::LimitExceeded, message).with_status(StatusCode::REQUEST_TIMEOUT)
}

/// A response that is handed over piece by piece, so that a client who stops reading is noticed.
pub(super) struct ChunkedResponse {
    pub peer: Arc<Peer>,
    pub rest: Bytes,
    pub _memory: Held,
}

impl HttpBody for ChunkedResponse {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // A connection that has been ended still gets its last answer.
        let _ = self.peer.enter(Phase::Sending);
        let length = self.rest.len().min(RESPONSE_STEP_BYTES);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}

impl Drop for ChunkedResponse {
    fn drop(&mut self) {
        let _ = self.peer.enter(Phase::Resting);
    }
}
