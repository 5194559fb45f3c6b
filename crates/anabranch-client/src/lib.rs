//! Opens an Anabranch database through its server. The result is an ordinary [`Database`].
//!
//! Calls travel over WebSockets, which pass HTTP proxies and show at once that a client has died.

mod address;
mod dial;
mod link;

use std::path::PathBuf;
use std::time::Duration;

use anabranch::{Database, Error, ErrorKind, Options, Result};
#[doc(hidden)]
pub use link::{PATH, PROTOCOL, accept, cryptography};

use crate::address::Address;
use crate::dial::Dialer;

const TOKEN_VARIABLE: &str = "ANABRANCH_TOKEN";
const CA_FILE_VARIABLE: &str = "ANABRANCH_CA_FILE";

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

pub fn open(url: &str, given: ClientOptions) -> Result<Database> {
    let address = Address::parse(url)?;
    let missing = || {
        let message = format!("a server needs a token; pass one, or set {TOKEN_VARIABLE}");
        Error::new(ErrorKind::PermissionDenied, message)
    };
    let token = given.token.or_else(|| std::env::var(TOKEN_VARIABLE).ok()).ok_or_else(missing)?;
    let ca_file = given.ca_file.or_else(|| std::env::var_os(CA_FILE_VARIABLE).map(Into::into));
    let dialer = Dialer::new(address, token.trim(), ca_file.as_deref())?;
    let mut options = Options::default();
    (options.timeout, options.cache_bytes) = (given.timeout, given.cache_bytes);
    Database::on_server(Box::new(move || dialer.dial()), given.actor, options)
}
