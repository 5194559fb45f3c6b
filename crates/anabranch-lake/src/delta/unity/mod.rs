//! Unity Catalog, through its open REST API.

mod entry;
mod grants;
mod lending;
mod login;
mod registrar;

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result, interrupt};
use anabranch_client::WebRequest;
use serde_json::Value as Json;
use url::Url;

use self::login::Login;
pub(super) use self::registrar::{Listing, Registrar};

const API: [&str; 3] = ["api", "2.1", "unity-catalog"];
const TIMEOUT: Duration = Duration::from_secs(30);
/// Before each new attempt, when the catalog has too much to do.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
const MOST_PAGES: usize = 10_000;

pub(super) fn check_url(text: &str) -> Result<Url> {
    let is_plain =
        |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(|url| is_plain(url) && WebRequest::is_private(text)).ok_or_else(
        || {
            Error::invalid(
                "a catalog's URL is https, or http on this machine, with no password or query",
            )
        },
    )
}

/// The detail of an error that the catalog has answered with.
struct Status(u16);

fn has_status(error: &Error, any_of: &[u16]) -> bool {
    error.detail::<Status>().is_some_and(|it| any_of.contains(&it.0))
}

fn is_unanswered(error: &Error) -> bool {
    [ErrorKind::Storage, ErrorKind::Interrupted].contains(&error.kind())
        && error.detail::<Status>().is_none()
}

/// Whether this kind of catalog lacks the call, or what it names.
fn is_absent(error: &Error) -> bool {
    // With authorization on, the open-source server fails this way for a path that it does not have.
    let is_unrouted = has_status(error, &[500]) && error.message().contains("unwrap service");
    is_unrouted || has_status(error, &[404, 405, 501])
}

#[derive(Clone)]
pub(super) struct Unity {
    base: Url,
    login: Arc<Login>,
}

impl Unity {
    pub fn new(url: &str) -> Result<Self> {
        let mut base = check_url(url)?;
        let login = Arc::new(Login::find(&base)?);
        let has_api = base.path().trim_end_matches('/').ends_with(API[2]);
        base.path_segments_mut()
            .expect("it is http")
            .pop_if_empty()
            .extend(API.iter().filter(|_| !has_api));
        Ok(Self { base, login })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it is http").extend(path);
        url
    }

    fn call(&self, method: &str, path: &[&str], body: Option<Json>) -> Result<Json> {
        self.send(method, &self.url(path), body)
    }

    /// The items of a list. A page may be empty and still not be the last.
    fn list(&self, path: &[&str], field: &str) -> Result<Vec<Json>> {
        let (mut items, mut url) = (Vec::new(), self.url(path));
        for _ in 0..MOST_PAGES {
            let page = self.send("GET", &url, None)?;
            items.extend(page[field].as_array().into_iter().flatten().cloned());
            match page["next_page_token"].as_str().filter(|it| !it.is_empty()) {
                Some(next) => _ = url.query_pairs_mut().clear().append_pair("page_token", next),
                None => return Ok(items),
            }
        }
        Err(Error::new(ErrorKind::Storage, format!("Unity Catalog's list at {url} has no end")))
    }

    fn send(&self, method: &str, url: &Url, body: Option<Json>) -> Result<Json> {
        let place = |error: Error| error.context(format_args!("Unity Catalog, at {method} {url}"));
        let (mut pauses, mut may_log_in) = (PAUSES.into_iter(), true);
        loop {
            let (status, text) = self.send_once(method, url, body.as_ref()).map_err(place)?;
            let reply: Json = text.parse().unwrap_or_default();
            let (kind, hint) = match status {
                // A proxy's login page must not pass for an entry without a mask, or without grants.
                200..300 if method == "GET" && !reply.is_object() => {
                    (ErrorKind::Storage, "the reply is not a JSON object".to_owned())
                }
                200..300 => return Ok(reply),
                401 if std::mem::take(&mut may_log_in) && self.login.start_over() => continue,
                429 | 503 if let Some(pause) = pauses.next() => {
                    std::thread::sleep(pause);
                    interrupt::check()?;
                    continue;
                }
                401 | 403 => (ErrorKind::PermissionDenied, format!("; {}", self.login.origin)),
                404 => (ErrorKind::NotFound, String::new()),
                _ => (ErrorKind::Storage, String::new()),
            };
            let message =
                format!("{status} {}{hint}", reply["message"].as_str().unwrap_or_default());
            return Err(place(Error::new(kind, message)).with_detail(Status(status)));
        }
    }

    fn send_once(&self, method: &str, url: &Url, body: Option<&Json>) -> Result<(u16, String)> {
        let bearer = self.login.token()?.map(|it| format!("Bearer {it}"));
        let mut headers = Vec::from_iter(bearer.as_deref().map(|it| ("authorization", it)));
        headers.extend(body.map(|_| ("content-type", "application/json")));
        let (url, body) = (url.as_str(), body.map(Json::to_string));
        let sent = WebRequest { method, url, headers: &headers, body, timeout: TIMEOUT }.send();
        let (status, text) = sent.map_err(|why| Error::new(ErrorKind::Storage, why))?;
        Ok((status.as_u16(), text))
    }
}
