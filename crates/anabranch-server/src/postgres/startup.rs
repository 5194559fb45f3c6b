//! From the first byte to an open session.

use anabranch::{Database, ErrorKind};
use anabranch_pgsql::Session;
use bytes::BytesMut;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, GssEncRequest, NegotiateProtocolVersion, SslRequest, Startup,
};
use pgwire::messages::{DecodeContext, Message};

use super::channel::{Channel, Limit};
use super::{Failure, Result, cancel, scram};
use crate::peer::Phase;

pub(super) const BEFORE_LOGIN: Limit = Limit(10_000, "the limit before a Postgres login");
const ACCESS_TOKEN: Limit = Limit(64 << 10, "the limit on an access token");
/// The user whose password is an issuer's token. `oidc.ROLE` chooses among its roles.
const OIDC_USER: &str = "oidc";
const CANCEL_REQUEST: i32 = 80_877_102;
/// The names of the protocol's own options, none of which we have.
const OPTION_PREFIX: &str = "_pq_.";

pub(super) fn log_in(channel: &mut Channel) -> Result<Session> {
    let (startup, peer) = (negotiate(channel)?, channel.peer.clone());
    if peer.is_over_limit {
        return Err(Failure::fatal("53300", peer.too_many_connections()));
    }
    if peer.server.tls.is_some() && !channel.is_encrypted() {
        return Err(Failure::fatal("28000", "this server requires TLS; use sslmode=verify-full"));
    }
    let given = |name| startup.parameters.get(name).filter(|it| !it.is_empty()).cloned();
    let role = given("user").ok_or_else(|| Failure::fatal("28000", "no user name was given"))?;
    let database = given("database").unwrap_or_else(|| "main".to_owned());
    if given("replication").is_some_and(|it| !["false", "off", "no", "0"].contains(&&*it)) {
        return Err(Failure::fatal("0A000", "replication is not supported"));
    }
    let (options, parameters): (Vec<_>, Vec<_>) =
        startup.parameters.into_iter().partition(|(name, _)| name.starts_with(OPTION_PREFIX));
    if startup.protocol_number_minor > 0 || !options.is_empty() {
        let names = options.into_iter().map(|(name, _)| name).collect();
        channel.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, names));
    }
    let db = match role.strip_prefix(OIDC_USER).filter(|it| it.is_empty() || it.starts_with('.')) {
        Some(rest) => log_in_by_issuer(channel, rest.strip_prefix('.'))?,
        None => scram::authenticate(channel, &role)?,
    };
    peer.note_login(&db);
    channel.send(Authentication::Ok);
    channel.enter(Phase::Working)?;
    Ok(Session::open(db, &database, &parameters)?)
}

/// The server has no hash of such a token to check a proof against, so it is sent as it is.
fn log_in_by_issuer(channel: &mut Channel, role: Option<&str>) -> Result<Database> {
    let peer = channel.peer.clone();
    let no_issuer = || Failure::fatal("28000", "this server has no --oidc-issuer");
    let issuer = peer.server.issuer.as_ref().ok_or_else(no_issuer)?;
    channel.send(Authentication::CleartextPassword);
    let frame = channel.receive_within(ACCESS_TOKEN)?;
    let token = frame.body.strip_suffix(b"\0").and_then(|it| str::from_utf8(it).ok());
    let token = match frame.tag {
        b'X' => return Err(Failure::Closed),
        tag => token
            .filter(|_| tag == b'p')
            .ok_or_else(|| Failure::malformed("expected a password"))?,
    };
    issuer.log_in(&peer.server.db, token, role).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            peer.note_refused_login();
            Failure::fatal("28P01", error.message())
        }
        _ => Failure::fatal("57P03", error.message()),
    })
}

/// Answers each request for encryption once. A request to cancel ends the connection.
fn negotiate(channel: &mut Channel) -> Result<Startup> {
    let tls = channel.peer.server.tls.clone();
    if let Some(tls) = tls.as_ref().filter(|_| channel.opens_with_tls()) {
        channel.encrypt(tls)?;
    }
    let (mut asked_for_tls, mut asked_for_gss) = (false, false);
    loop {
        let body = channel.receive_body(BEFORE_LOGIN)?;
        let (code, rest) = body.split_first_chunk().ok_or_else(malformed)?;
        let may_ask = rest.is_empty() && !channel.is_encrypted();
        match i32::from_be_bytes(*code) {
            SslRequest::BODY_MAGIC_NUMBER if may_ask && !asked_for_tls => {
                asked_for_tls = true;
                channel.send(if tls.is_some() { SslResponse::Accept } else { SslResponse::Refuse });
                tls.as_ref().map(|tls| channel.encrypt(tls)).transpose()?;
            }
            GssEncRequest::BODY_MAGIC_NUMBER if may_ask && !asked_for_gss => {
                asked_for_gss = true;
                channel.send(GssEncResponse::Refuse);
            }
            CANCEL_REQUEST => {
                cancel::request(rest);
                return Err(Failure::Closed);
            }
            version if version >> 16 == 3 => return decode(body),
            version => {
                let (major, minor) = (version as u32 >> 16, version & 0xffff);
                let message = format!("unsupported protocol {major}.{minor}; the server has 3.0");
                return Err(Failure::fatal("0A000", message));
            }
        }
    }
}

fn decode(mut body: BytesMut) -> Result<Startup> {
    let length = body.len() + 4;
    let is_text = body.ends_with(&[0]) && str::from_utf8(&body[4..]).is_ok();
    let startup = Startup::decode_body(&mut body, length, &DecodeContext::default()).ok();
    startup.filter(|_| is_text && body.is_empty()).ok_or_else(malformed)
}

fn malformed() -> Failure {
    Failure::malformed("invalid startup packet")
}
