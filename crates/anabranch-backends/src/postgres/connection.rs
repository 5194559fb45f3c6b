//! A blocking connection, opened as libpq opens one. `tokio-postgres` speaks the protocol.

use std::error::Error as _;
use std::io;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result};
use futures_util::TryStreamExt;
use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row, SimpleQueryMessage};

use super::settings::{ConnectionSettings, Server};
use super::source::PostgresRefusal;
use super::tap::{Tap, TlsUnderTap};
use super::tls::{self, TlsMode};
use super::wire::{Address, Stream, Wire};
use crate::retry::Failure;

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
type Traffic = Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>;

fn classify(error: tokio_postgres::Error) -> Failure {
    let Some(refusal) = error.as_db_error() else {
        let why =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let is_broken = error.is_closed() || error.source().is_some_and(|it| it.is::<io::Error>());
        return match is_broken {
            true => Failure::Unanswered(why),
            false => Error::new(ErrorKind::PermissionDenied, why).into(),
        };
    };
    let (code, why) = (refusal.code().code(), refusal.message().to_owned());
    let kind = match (&code[..2], code) {
        // What a pooler says for a wrong password has this class too.
        ("08", _) if why.contains("authentication failed") => ErrorKind::PermissionDenied,
        ("08" | "57" | "58", _) => return Failure::Unanswered(why),
        ("40", _) | (_, "53300" | "55P03" | "25006") => return Failure::Refused(why),
        ("28", _) | (_, "42501") => ErrorKind::PermissionDenied,
        (_, "3D000") => ErrorKind::InvalidInput,
        (_, "42P01" | "3F000") => ErrorKind::NotFound,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, why).into()
}

/// While a connection is opened, an error of TLS comes from the settings of one side.
fn classify_at_login(error: tokio_postgres::Error) -> Failure {
    let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>()?.get_ref());
    let Some(cause) = cause.and_then(|it| it.downcast_ref::<rustls::Error>()) else {
        return classify(error);
    };
    let advice = match cause {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "connect by a name that the certificate has, or use sslmode=verify-ca with sslrootcert"
        }
        rustls::Error::InvalidCertificate(_) => {
            "set sslrootcert to a file with the certificate of the authority that issued it"
        }
        _ => "check sslcert and sslkey, or use sslmode=disable to go without encryption",
    };
    Error::new(ErrorKind::PermissionDenied, format!("TLS failed: {cause}; {advice}")).into()
}

fn addresses(server: &Server) -> io::Result<Vec<Address>> {
    let Server { host, port, .. } = server;
    Ok(match server.address {
        Some(address) => vec![Address::Tcp((address, *port).into())],
        None if server.is_local_socket() => {
            vec![Address::Unix(Path::new(host).join(format!(".s.PGSQL.{port}")))]
        }
        None => (host.as_str(), *port).to_socket_addrs()?.map(Address::Tcp).collect(),
    })
}

pub(super) struct Connection {
    client: Client,
    /// Moves the client's messages. `None` once it has ended.
    traffic: Option<Traffic>,
    pub wire: Arc<Wire>,
    /// Only on a connection for replication.
    pub tap: Option<Tap>,
    /// What the server has said to the last request, if it has refused that.
    pub refusal: Option<PostgresRefusal>,
}

impl Connection {
    /// To the first server that has the wanted kind of session. Each address has `timeout` to answer.
    pub fn open(
        settings: &ConnectionSettings,
        password: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let mut servers: Vec<_> = settings.servers.iter().collect();
        if settings.is_order_random {
            fastrand::shuffle(&mut servers);
        }
        let (mut why, mut second_best) = (String::new(), None);
        for server in servers {
            let found = addresses(server).inspect_err(|it| why = format!("cannot connect: {it}"));
            for address in found.unwrap_or_default() {
                let opened = Self::log_in(settings, server, &address, password, timeout)
                    .and_then(|mut it| Ok((it.mismatch(settings.wanted_session, timeout)?, it)));
                match opened {
                    Ok((None, connection)) => return Ok(connection),
                    Ok((_, connection)) if settings.wanted_session == "prefer-standby" => {
                        second_best.get_or_insert(connection);
                    }
                    Ok((Some(mismatch), _)) => why = mismatch.to_owned(),
                    Err(Failure::Refused(cause) | Failure::Unanswered(cause)) => why = cause,
                    Err(lasting) => return Err(lasting),
                }
            }
        }
        second_best.ok_or(Failure::Refused(why))
    }

    /// `allow` and `prefer` try the other way only if the server's rules refuse the first. A failed
    /// handshake does not count, since libpq's might have succeeded.
    fn log_in(
        settings: &ConnectionSettings,
        server: &Server,
        address: &Address,
        password: Option<&str>,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let (mut login, started) = (settings.login(server, password), Instant::now());
        let mode = if server.is_local_socket() { TlsMode::Disable } else { settings.tls_mode };
        let (first, second) = match mode {
            TlsMode::Disable => (SslMode::Disable, None),
            TlsMode::Allow => (SslMode::Disable, Some(SslMode::Prefer)),
            TlsMode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        };
        if mode == TlsMode::Disable {
            login.ssl_negotiation(SslNegotiation::Postgres);
        }
        let attempt = |login: &Config| {
            let left = || timeout.saturating_sub(started.elapsed());
            let mode =
                if login.get_ssl_mode() == SslMode::Disable { TlsMode::Disable } else { mode };
            let mut tls = tls::connector(&settings.parameters, mode)?;
            let tls = MakeTlsConnect::<Stream>::make_tls_connect(&mut tls, &server.host)
                .map_err(|_| Error::invalid("the URL has no valid host"))?;
            let wire = Wire::dial(address, &settings.keepalive, left())?;
            let stream = || Stream(wire.clone());
            if !settings.is_for_replication {
                return Self::shake_hands(login, &wire, (stream(), tls), left());
            }
            let (tap, tls) = (Tap::new(stream()), TlsUnderTap(tls, stream()));
            let ended = Self::shake_hands(login, &wire, (tap.clone(), tls), left())?;
            Ok(ended.map(|connection| Self { tap: Some(tap), ..connection }))
        };
        let is_ruled_out = |error: &tokio_postgres::Error| {
            error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        };
        match (attempt(login.ssl_mode(first))?, second) {
            (Err(error), Some(second)) if is_ruled_out(&error) => {
                // Where both are refused, the reason for the encrypted one says more.
                let keeps_first = |it: &_| is_ruled_out(it) && second == SslMode::Disable;
                attempt(login.ssl_mode(second))?
                    .map_err(|it| if keeps_first(&it) { error } else { it })
            }
            (ended, _) => ended,
        }
        .map_err(classify_at_login)
    }

    fn shake_hands<S, T>(
        login: &Config,
        wire: &Arc<Wire>,
        (stream, tls): (S, T),
        timeout: Duration,
    ) -> Result<Result<Self, tokio_postgres::Error>, Failure>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: TlsConnect<S, Stream: Send + 'static>,
    {
        let mut handshake = pin!(login.connect_raw(stream, tls));
        let ended = wire.drive(timeout, |context| handshake.as_mut().poll(context))?;
        Ok(ended.map(|(client, traffic)| {
            let (traffic, wire) = (Some(Box::pin(traffic) as Traffic), wire.clone());
            Self { client, traffic, wire, tap: None, refusal: None }
        }))
    }

    /// Why its session is not what a value of `target_session_attrs` asks for.
    fn mismatch(
        &mut self,
        wanted: &str,
        timeout: Duration,
    ) -> Result<Option<&'static str>, Failure> {
        let is_standby = "SELECT pg_is_in_recovery()";
        let is_read_only = "SELECT current_setting('transaction_read_only')::boolean";
        let (question, answer, mismatch) = match wanted {
            "any" => return Ok(None),
            "primary" => (is_standby, false, "it is a standby"),
            "read-write" => (is_read_only, false, "it is read-only"),
            "read-only" => (is_read_only, true, "it is not read-only"),
            _ => (is_standby, true, "it is no standby"),
        };
        let found = self.texts(question, timeout)?.concat().pop().flatten().map(|it| it == "t");
        Ok((found != Some(answer)).then_some(mismatch))
    }

    pub fn is_read_only(&mut self, timeout: Duration) -> bool {
        matches!(self.mismatch("read-only", timeout), Ok(None))
    }

    /// A server that has stopped meanwhile has said so, or hung up.
    pub fn is_quiet(&self) -> bool {
        !self.wire.has_input()
    }

    fn wait_for<T>(
        (wire, traffic, refusal): (&Arc<Wire>, &mut Option<Traffic>, &mut Option<PostgresRefusal>),
        silence: Duration,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let mut request = pin!(request);
        wire.drive(silence, |context| {
            let answer = request.as_mut().poll(context);
            if answer.is_pending()
                && traffic.as_mut().is_some_and(|it| it.as_mut().poll(context).is_ready())
            {
                // This wakes the request, to fail.
                *traffic = None;
            }
            answer
        })?
        .inspect_err(|error| *refusal = error.as_db_error().map(PostgresRefusal::of))
        .map_err(classify)
    }

    pub fn query(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
        silence: Duration,
    ) -> Result<Vec<Row>, Failure> {
        Self::wait_for(
            (&self.wire, &mut self.traffic, &mut self.refusal),
            silence,
            self.client.query_typed(sql, parameters),
        )
    }

    pub fn run_script(&mut self, script: &str, silence: Duration) -> Result<(), Failure> {
        Self::wait_for(
            (&self.wire, &mut self.traffic, &mut self.refusal),
            silence,
            self.client.batch_execute(script),
        )
    }

    pub fn texts(
        &mut self,
        script: &str,
        silence: Duration,
    ) -> Result<Vec<Vec<Option<String>>>, Failure> {
        let mut rows = Vec::new();
        self.texts_into(script, silence, &mut rows).map(|()| rows)
    }

    pub fn texts_into(
        &mut self,
        script: &str,
        silence: Duration,
        rows: &mut Vec<Vec<Option<String>>>,
    ) -> Result<(), Failure> {
        let client = &self.client;
        let request = async {
            let mut messages = pin!(client.simple_query_raw(script).await?);
            while let Some(message) = messages.try_next().await? {
                if let SimpleQueryMessage::Row(row) = message {
                    rows.push((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect());
                }
            }
            Ok(())
        };
        Self::wait_for((&self.wire, &mut self.traffic, &mut self.refusal), silence, request)
    }

    /// Runs `COPY ... TO STDOUT`, and gives `visit` each row. The inner error is that of `visit`.
    pub fn copy_out(
        &mut self,
        sql: &str,
        silence: Duration,
        visit: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Result<()>, Failure> {
        let client = &self.client;
        let copy = async {
            let mut rows = pin!(client.copy_out(sql).await?);
            while let Some(row) = rows.try_next().await? {
                if let Err(error) = visit(&row) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        };
        Self::wait_for((&self.wire, &mut self.traffic, &mut self.refusal), silence, copy)
    }
}
