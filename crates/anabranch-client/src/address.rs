//! A server's URL.

use std::fmt;

use anabranch::{Error, Result};
use tungstenite::http::Uri;

use crate::link::PATH;

pub(crate) struct Address {
    pub is_encrypted: bool,
    pub host: String,
    pub port: u16,
    authority: String,
    /// Where a proxy has put the server.
    prefix: String,
}

impl Address {
    /// No error repeats the URL, which may hold a token.
    pub fn parse(url: &str) -> Result<Self> {
        let malformed = || Error::invalid("a server's URL looks like http://127.0.0.1:8433");
        let uri: Uri = url.parse().ok().filter(|_| crate::is_url(url)).ok_or_else(malformed)?;
        let authority = uri.authority().ok_or_else(malformed)?;
        if authority.as_str().contains('@') || uri.query().is_some() {
            return Err(Error::invalid(
                "a server's URL takes no user, password or query; give the token apart from it",
            ));
        }
        let is_encrypted = uri.scheme_str() == Some("https");
        let port = match authority.port_u16() {
            None if authority.as_str() != authority.host() => return Err(malformed()),
            port => port.unwrap_or(if is_encrypted { 443 } else { 80 }),
        };
        Ok(Self {
            is_encrypted,
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port,
            authority: authority.to_string(),
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    pub fn websocket_url(&self) -> String {
        format!("ws://{}{}{PATH}", self.authority, self.prefix)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_encrypted { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.prefix)
    }
}
