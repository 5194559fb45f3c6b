//! Refusing the requests that the pages of other sites make a browser send.

use std::net::IpAddr;

use anabranch_server::Shared;
use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use super::failure::{Failure, Kind};

/// The names under which the server may be reached. Anyone can point another name at it, and so
/// make a browser take it for a part of their own site.
pub(super) struct Hosts<'a> {
    allowed: &'a [String],
    certificate: Option<&'a CertificateDer<'static>>,
}

impl<'a> Hosts<'a> {
    pub fn of(server: &'a Shared) -> Self {
        Self { allowed: &server.allowed_hosts, certificate: server.certificate.as_ref() }
    }

    fn is_listed(&self, name: &str) -> bool {
        self.allowed.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    fn has(&self, name: &str) -> bool {
        let is_certified = || {
            let parsed = ParsedCertificate::try_from(self.certificate?).ok()?;
            verify_server_name(&parsed, &ServerName::try_from(name).ok()?).ok()
        };
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || self.is_listed(name)
            || is_certified().is_some()
    }

    /// `is_page` says whether a link on another site may lead here.
    pub(super) fn admit(&self, headers: &HeaderMap, is_page: bool) -> Result<(), Failure> {
        let text = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or("?"));
        let name_in =
            |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_owned());
        let host = text(HOST.as_str());
        if let Some(host) = host.filter(|it| !name_in(it).is_some_and(|name| self.has(&name))) {
            let message = format!(
                "this server does not go by the name {host:.80?}; use its address, or start it with --allowed-host"
            );
            return Err(Failure::new(Kind::PermissionDenied, message));
        }
        // A proxy may have replaced the host.
        let is_own = |origin: &str| {
            let authority = origin.split_once("://").map_or("", |it| it.1);
            Some(authority) == host || name_in(authority).is_some_and(|it| self.is_listed(&it))
        };
        let is_followed_link = is_page && text("sec-fetch-dest") == Some("document");
        let is_foreign = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
        if (is_foreign && !is_followed_link) || !text(ORIGIN.as_str()).is_none_or(is_own) {
            let message = "requests from the pages of other sites are refused; behind a proxy, \
                           give its name as --allowed-host";
            return Err(Failure::new(Kind::PermissionDenied, message));
        }
        Ok(())
    }
}
