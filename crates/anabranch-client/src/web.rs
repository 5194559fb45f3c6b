//! A blocking HTTP client, for the services that a server or a sync job asks.
//!
//! It is `reqwest`, which Delta Lake's engine and the S3 client bring along anyway.

use std::error::Error;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;
use std::{iter, panic, thread};

use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use crate::tls;

const MAX_REPLY_BYTES: u64 = 10 << 20;

/// A request that trusts the system's certificates and follows no redirect. One to this machine
/// passes no proxy.
pub struct WebRequest<'a> {
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<String>,
    /// For the whole exchange.
    pub timeout: Duration,
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

impl WebRequest<'_> {
    /// Whether nobody on the network can read or change it: it is https, or http on this machine.
    pub fn is_private(url: &str) -> bool {
        Url::parse(url)
            .is_ok_and(|it| it.scheme() == "https" || (it.scheme() == "http" && is_local(&it)))
    }

    /// Gives the reply's status and text, or why there is no reply.
    pub fn send(self) -> Result<(StatusCode, String), String> {
        // `reqwest` refuses to block a thread that runs Tokio, as those of the HTTP server do.
        let exchange = || self.exchange().map_err(|error| with_causes(&*error));
        let sent = thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, exchange).map(|thread| thread.join())
        });
        sent.map_err(|error| error.to_string())?.unwrap_or_else(|it| panic::resume_unwind(it))
    }

    fn exchange(self) -> Result<(StatusCode, String), Box<dyn Error>> {
        let url = Url::parse(self.url)?;
        let is_plain = url.scheme() == "http";
        let roots = if is_plain { Vec::new() } else { tls::system_certificates() };
        let client =
            Client::builder().tls_backend_preconfigured(tls::client_config(tls::roots(roots)));
        let client = client.redirect(Policy::none()).user_agent("anabranch");
        let client = if is_local(&url) { client.no_proxy() } else { client }.build()?;

        let method = Method::from_bytes(self.method.as_bytes())?;
        let mut request = client.request(method, url).timeout(self.timeout);
        for (name, value) in self.headers {
            request = request.header(*name, *value);
        }
        if let Some(body) = self.body {
            request = request.body(body);
        }
        let reply = request.send().map_err(reqwest::Error::without_url)?;
        let (status, mut bytes) = (reply.status(), Vec::new());
        if reply.take(MAX_REPLY_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_REPLY_BYTES {
            return Err(format!("the reply is longer than {} MiB", MAX_REPLY_BYTES >> 20).into());
        }
        Ok((status, String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// An error of `reqwest` says only that the request failed.
fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
