//! The line of text that starts each side's first message, such as `anabranch 0.2.0 protocol 2`.
//!
//! Its form never changes, so any two releases can tell that they do not fit, and say why.

use std::fmt;

use anabranch_store::{Error, Result};

/// Raise it only for a change that a peer could misread. A new call, field or variant is none: a peer
/// that does not know one refuses that call alone.
const PROTOCOL: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    release: String,
    protocol: u32,
}

impl Version {
    pub fn ours() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").to_owned(), protocol: PROTOCOL }
    }

    /// The sender's version, and the rest of its message. Only the first release sends no line.
    pub fn of(message: &[u8]) -> (Self, &[u8]) {
        let read = || {
            let (line, rest) = message.split_at(message.iter().position(|it| *it == b'\n')?);
            let line = str::from_utf8(line).ok()?.strip_prefix("anabranch ")?;
            let (release, protocol) = line.split_once(" protocol ")?;
            let release = format!("{:.40}", release.escape_debug().to_string());
            Some((Self { release, protocol: protocol.parse().ok()? }, &rest[1..]))
        };
        read().unwrap_or_else(|| (Self { release: "0.1.0".to_owned(), protocol: 1 }, message))
    }

    pub fn before(&self, message: &[u8]) -> Vec<u8> {
        [format!("anabranch {} protocol {}\n", self.release, self.protocol).as_bytes(), message]
            .concat()
    }

    pub fn require_same_protocol(client: &Self, server: &Self) -> Result<()> {
        if client.protocol == server.protocol {
            return Ok(());
        }
        let older = if client.protocol < server.protocol { "client" } else { "server" };
        Err(Error::invalid(format!(
            "the client is {client} and the server is {server}; upgrade the {older}"
        )))
    }

    /// What tells a client of this version, which has another protocol, why it is refused.
    pub fn refusal(&self, reason: &Error) -> Vec<u8> {
        if self.protocol > 1 {
            return Self::ours().before(&[]);
        }
        // Protocol 1 has no line to compare, so it gets its own `Closing(InvalidInput, text, [])`.
        let text = anabranch_store::message::encode(reason.message());
        [&[4, 3], &text[..], &[0]].concat()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Anabranch {} (protocol {})", self.release, self.protocol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(release: &str, protocol: u32) -> Version {
        Version { release: release.to_owned(), protocol }
    }

    #[test]
    fn a_version_is_read_back_with_the_rest_of_its_message() {
        let sent = version("7.1.0", 9).before(b"\nrest");
        assert_eq!(Version::of(&sent), (version("7.1.0", 9), &b"\nrest"[..]));
        assert_eq!(Version::of(b"\0\n").0, version("0.1.0", 1));
    }

    #[test]
    fn only_the_protocols_must_match() {
        let refusal = |client, server| Version::require_same_protocol(&client, &server).err();
        assert!(refusal(version("0.2.0", 2), version("0.5.0", 2)).is_none());
        assert_eq!(
            refusal(version("0.9.0", 3), version("0.2.0", 2)).unwrap().message(),
            "the client is Anabranch 0.9.0 (protocol 3) and the server is Anabranch 0.2.0 \
             (protocol 2); upgrade the server"
        );
    }
}
