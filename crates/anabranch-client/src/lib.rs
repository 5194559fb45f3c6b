//! Opens an Anabranch database through its server. The result is an ordinary [`Database`].
//!
//! Calls travel over WebSockets, which pass HTTP proxies and show at once that a client has died.

#[cfg(feature = "network")]
mod address;
#[cfg(feature = "network")]
mod dial;
#[cfg(feature = "network")]
mod link;
#[cfg(feature = "network")]
#[doc(hidden)]
pub mod tls;
#[cfg(feature = "network")]
mod web;

use std::path::PathBuf;
use std::time::Duration;

use anabranch::{Database, Options, Result};
#[cfg(feature = "network")]
#[doc(hidden)]
pub use link::{PATH, PROTOCOL, accept};
#[cfg(feature = "network")]
#[doc(hidden)]
pub use web::WebRequest;

#[derive(Clone)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Default: the environment's `ANABRANCH_TOKEN`.
    pub token: Option<String>,
    /// PEM certificates to trust. Default: `ANABRANCH_CA_FILE`, or else the system's.
    pub ca_file: Option<PathBuf>,
    /// Recorded in each commit, after the token's role.
    pub actor: Option<String>,
    /// How long a write waits for its branch, and a call for a server that is away.
    pub timeout: Duration,
    /// Half of it remembers what the server has, which is then not sent again.
    pub cache_bytes: usize,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let Options { timeout, cache_bytes, .. } = Options::default();
        Self { token: None, ca_file: None, actor: None, timeout, cache_bytes }
    }
}

/// Whether `place` names a server rather than storage.
pub fn is_url(place: &str) -> bool {
    place.split_once("://").is_some_and(|(scheme, _)| {
        ["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it))
    })
}

#[cfg(feature = "network")]
pub fn open(url: &str, given: ClientOptions) -> Result<Database> {
    let dialer = dial::Dialer::new(url, &given)?;
    let mut options = Options::default();
    (options.timeout, options.cache_bytes) = (given.timeout, given.cache_bytes);
    Database::on_server(Box::new(move || dialer.dial()), given.actor, options)
}

#[cfg(not(feature = "network"))]
pub fn open(_: &str, _: ClientOptions) -> Result<Database> {
    Err(anabranch::Error::invalid(
        "this build cannot reach a server; install one with the default features, as `make develop` does",
    ))
}
