//! Credentials for cloud services: finding them where the vendors' SDKs do, and renewing them.
//!
//! The SDKs themselves would take longer to build than all the rest of this crate's dependencies.

mod aws;
mod aws_profiles;
mod aws_sso;
mod aws_sts;
mod ini;
mod renewal;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result};
use anabranch_client::WebRequest;
use serde_json::Value as Json;

pub use self::aws::s3_builder;
pub use self::ini::{Section, read_ini};
pub use self::renewal::{Expiring, Renewed, cause_in};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);
const PROGRAM_POLL: Duration = Duration::from_millis(10);

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

pub fn denied(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::PermissionDenied, why.into())
}

/// The code in an XML reply. The rest is never shown, since it can repeat the request's credentials.
pub fn error_code(reply: &str) -> Option<&str> {
    reply.split_once("<Code>")?.1.split('<').next()
}

/// Sends a request that holds a secret, or gets one. It is a POST if it has a body.
pub fn ask(url: &str, headers: &[(&str, &str)], body: Option<String>) -> Result<String> {
    let place = url.split('?').next().unwrap_or_default();
    if !WebRequest::is_private(url) {
        return Err(Error::invalid(format!("{place} must be https, or http on this machine")));
    }
    let method = if body.is_some() { "POST" } else { "GET" };
    let sent = WebRequest { method, url, headers, body, timeout: REQUEST_TIMEOUT }.send();
    let (status, text) =
        sent.map_err(|why| Error::new(ErrorKind::Storage, format!("{place}: {why}")))?;
    if status.is_success() {
        return Ok(text);
    }
    let json: Json = text.parse().unwrap_or_default();
    let code = json["error"].as_str().or(error_code(&text));
    let is_passing =
        status.is_server_error() || status.as_u16() == 429 || code == Some("Throttling");
    let kind = if is_passing { ErrorKind::Storage } else { ErrorKind::PermissionDenied };
    let code = code.map(|it| format!(" ({it})")).unwrap_or_default();
    Err(Error::new(kind, format!("{place} says {status}{code}")))
}

/// The JSON that a program prints.
pub fn run_program(program: &str, arguments: &[String]) -> Result<Json> {
    let failed = |error: std::io::Error| denied(format!("cannot run {program:?}: {error}"));
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, started) = (command.spawn().map_err(failed)?, Instant::now());
    while child.try_wait().map_err(failed)?.is_none() {
        if started.elapsed() > PROGRAM_TIMEOUT {
            child.kill().and_then(|()| child.wait()).map_err(failed)?;
            let seconds = PROGRAM_TIMEOUT.as_secs();
            return Err(denied(format!("{program:?} did not finish in {seconds} s")));
        }
        std::thread::sleep(PROGRAM_POLL);
    }
    let output = child.wait_with_output().map_err(failed)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(denied(format!("{program:?} failed: {}", said.trim())));
    }
    serde_json::from_slice(&output.stdout)
        .map_err(|_| denied(format!("{program:?} did not print JSON")))
}

/// A field that a reply must have.
pub fn text_in(reply: &Json, name: &str) -> Result<String> {
    let text = reply[name].as_str().filter(|it| !it.is_empty() && !it.contains(char::is_control));
    text.map(str::to_owned).ok_or_else(|| denied(format!("the credentials have no valid {name}")))
}
