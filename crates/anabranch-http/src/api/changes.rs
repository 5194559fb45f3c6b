//! The change feed, as server-sent events.

use std::convert::Infallible;
use std::fmt::Write as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anabranch::{Feed, FeedOptions, output};
use anabranch_server::{Ending, Peer, Phase};
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use hyper::body::Frame;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::OnBranch;
use super::call::{Call, Done, Reply};
use super::failure::Failure;
use super::input::Input;

pub(super) const EVENT_STREAM: &str = "text/event-stream";
const POLL: Duration = Duration::from_millis(50);
/// Proxies close a connection that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(changes)).routes(routes!(drop_cursor))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FeedQuery {
    /// Where the feed, or a new cursor, starts. Default: with the oldest data that is kept.
    since: Option<String>,
    /// Remembers under this name what has been sent.
    cursor: Option<String>,
    /// Names or patterns, with commas between them.
    tables: Option<String>,
    /// Keeps the stream open for what comes later.
    follow: Option<bool>,
}

/// Stream the changes, in the order of their commits
///
/// The last event of each commit has that commit as its id. `Last-Event-ID` goes on after it.
#[utoipa::path(get, path = "/v1/branches/{branch}/changes", tag = "history", params(OnBranch, FeedQuery),
    responses((status = OK, content_type = "text/event-stream")))]
async fn changes(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(query): Query<FeedQuery>,
    headers: HeaderMap,
) -> Reply {
    let mut options = FeedOptions::default();
    (options.since, options.cursor) = (query.since.as_deref().map(Into::into), query.cursor);
    options.tables = query.tables.map(|all| all.split(',').map(str::to_owned).collect());
    let last =
        headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).parse());
    options.resume_after = last.transpose()?;
    call.limited(|| {
        let (feed, follows) =
            (Some(branch.of(&call.db)?.changes(options)?), query.follow == Some(true));
        let events = Events {
            peer: call.peer.clone(),
            feed,
            follows,
            last_sent: Instant::now(),
            has_yielded: false,
        };
        Ok(([(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-store")], Body::new(events))
            .into_response())
    })
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct CursorName {
    name: String,
}

/// Forget a cursor, and let go of the history that it keeps
#[utoipa::path(post, path = "/v1/branches/{branch}/cursors/drop", tag = "history", params(OnBranch),
    request_body = CursorName, responses((status = OK, body = Done)))]
async fn drop_cursor(
    call: Call,
    Path(branch): Path<OnBranch>,
    Input(cursor): Input<CursorName>,
) -> Reply {
    call.write(|db| branch.of(db)?.drop_cursor(&cursor.name).map(|()| Done {}))
}

struct Events {
    peer: Arc<Peer>,
    /// `None` once it has ended.
    feed: Option<Feed>,
    follows: bool,
    last_sent: Instant,
    /// Fetching blocks, so the connection gets a turn to write before each.
    has_yielded: bool,
}

impl Events {
    /// Empty if there is nothing to send yet.
    fn next(&mut self) -> Option<String> {
        let feed = self.feed.as_mut()?;
        let has_hung_up = self.follows && self.peer.has_hung_up();
        let fetched = match self.peer.enter(Phase::Working) {
            Err(Ending::Revoked) => {
                let reason = Ending::Revoked.explain(&self.peer.server.limits);
                Err(anabranch::Error::new(anabranch::ErrorKind::PermissionDenied, reason))
            }
            Ok(()) if !has_hung_up => feed.fetch(),
            _ => return None,
        };
        let mut text = String::new();
        // Writing to a string cannot fail.
        match fetched {
            Ok(entries) if !entries.is_empty() => entries.into_iter().for_each(|entry| {
                text.extend(entry.is_last.then(|| format!("id: {}\n", entry.commit)));
                _ = write!(text, "data: {}\n\n", json!(output::FeedEntry::from(entry)));
            }),
            Ok(_) if !self.follows => return None,
            Ok(_) if self.last_sent.elapsed() > HEARTBEAT => text.push_str(":\n\n"),
            Ok(_) => {
                let _ = self.peer.enter(Phase::Idle);
                std::thread::sleep(POLL);
            }
            Err(error) => {
                _ = write!(text, "event: error\ndata: {}\n\n", json!(Failure::from(error)));
                self.feed = None;
            }
        }
        Some(text)
    }
}

impl HttpBody for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.has_yielded ^= true;
        match if self.has_yielded { Some(String::new()) } else { self.next() } {
            None => Poll::Ready(None),
            Some(text) if text.is_empty() => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            Some(text) => {
                self.last_sent = Instant::now();
                let _ = self.peer.enter(Phase::Sending);
                Poll::Ready(Some(Ok(Frame::data(text.into()))))
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let _ = self.peer.enter(Phase::Resting);
    }
}
