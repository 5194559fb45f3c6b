//! Connecting to a server, and saying why that failed.

use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anabranch::remote::Link;
use anabranch::{Error, ErrorKind, Result};
use anabranch_store::platform;
use rustix::net::sockopt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tungstenite::HandshakeError;
use tungstenite::client::{IntoClientRequest, client_with_config};
use tungstenite::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use tungstenite::http::{HeaderValue, StatusCode};

use crate::address::Address;
use crate::link::{self, Duplex, PROTOCOL, Socket, WebSocketLink};
use crate::{ClientOptions, tls};

const TOKEN_VARIABLE: &str = "ANABRANCH_TOKEN";
const CA_FILE_VARIABLE: &str = "ANABRANCH_CA_FILE";
const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// Long enough for a server that is being started for this connection.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// A server whose machine acknowledges nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(30);
/// They fill the rest of that time, after the first wait.
const KEEPALIVE_PROBES: u32 = 2;

pub(crate) struct Dialer {
    address: Address,
    authorization: HeaderValue,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Dialer {
    pub fn new(url: &str, given: &ClientOptions) -> Result<Self> {
        let address = Address::parse(url)?;
        let missing = || {
            let message = format!("a server needs a token; pass one, or set {TOKEN_VARIABLE}");
            Error::new(ErrorKind::PermissionDenied, message)
        };
        let token =
            given.token.clone().or_else(|| env::var(TOKEN_VARIABLE).ok()).ok_or_else(missing)?;
        let ca_file =
            given.ca_file.clone().or_else(|| env::var_os(CA_FILE_VARIABLE).map(Into::into));
        let authorization = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let authorization = authorization.ok().filter(|_| token.is_ascii()).ok_or_else(refused)?;
        let tls = || {
            let name = ServerName::try_from(address.host.clone());
            let name = name.map_err(|_| Error::invalid(format!("{address} has no valid host")))?;
            Ok::<_, Error>((tls_config(ca_file.as_deref())?, name))
        };
        Ok(Self { tls: address.is_encrypted.then(tls).transpose()?, address, authorization })
    }

    pub fn dial(&self) -> Result<Box<dyn Link>> {
        let socket = Socket::new(self.connect().map_err(|error| self.unreachable(error))?);
        let wait = socket.wait();
        wait.set(Some(HANDSHAKE_WAIT));
        let stream: Box<dyn Duplex> = match self.tls.clone() {
            Some((config, name)) => {
                let connection = ClientConnection::new(config, name);
                Box::new(StreamOwned::new(connection.map_err(|it| self.unreachable(it))?, socket))
            }
            None => Box::new(socket),
        };
        let mut request =
            self.address.websocket_url().into_client_request().map_err(|it| self.explain(it))?;
        request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL));
        match client_with_config(request, stream, Some(link::config(None))) {
            Ok((socket, _)) => Ok(Box::new(WebSocketLink { socket, wait, intake: None })),
            Err(HandshakeError::Interrupted(_)) => Err(self.unreachable("it does not answer")),
            Err(HandshakeError::Failure(error)) => Err(self.explain(error)),
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::ErrorKind::HostUnreachable.into());
        for address in (self.address.host.as_str(), self.address.port).to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_WAIT));
        }
        let socket = result?;
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
        sockopt::set_tcp_keepcnt(&socket, KEEPALIVE_PROBES)?;
        platform::set_unacknowledged_timeout(&socket, SILENCE)?;
        Ok(socket)
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        Error::busy(format!("cannot reach the server at {}: {why}", self.address))
    }

    fn explain(&self, error: tungstenite::Error) -> Error {
        let address = &self.address;
        let foreign = |why: String| {
            Error::invalid(format!(
                "{address} does not answer as an Anabranch server ({why}); check the port, whether \
                 it is http or https, and that any proxy passes WebSockets on"
            ))
        };
        match error {
            tungstenite::Error::Http(response) => match response.status() {
                StatusCode::UNAUTHORIZED => refused(),
                StatusCode::SERVICE_UNAVAILABLE => self.unreachable(
                    "it is shutting down, or has as many connections as its --max-connections",
                ),
                status if status.is_server_error() => {
                    // Ours is JSON with the cause. A proxy's page is not worth showing.
                    let body = response.body().as_deref().filter(|it| it.starts_with(b"{"));
                    let cause = String::from_utf8_lossy(body.unwrap_or_default());
                    self.unreachable(format!("{status} {cause:.400}").trim_end())
                }
                status => foreign(status.to_string()),
            },
            tungstenite::Error::Io(error) => match error.get_ref().and_then(|it| it.downcast_ref())
            {
                Some(rustls::Error::InvalidCertificate(why)) => Error::new(
                    ErrorKind::PermissionDenied,
                    format!(
                        "the certificate of {address} is not trusted ({why}); for a private one, give its authority as the CA file"
                    ),
                ),
                Some(other) => foreign(other.to_string()),
                None => self.unreachable(error),
            },
            tungstenite::Error::Protocol(
                tungstenite::error::ProtocolError::HandshakeIncomplete,
            ) => self.unreachable("it closed the connection"),
            other => foreign(other.to_string()),
        }
    }
}

fn refused() -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        "the server refused the token as wrong, expired or revoked; make one with `anabranch token DATABASE create`",
    )
}

fn tls_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let certificates = match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?,
        None => tls::system_certificates(),
    };
    let roots = tls::roots(certificates);
    if roots.is_empty() {
        return Err(Error::invalid(
            "there is no certificate to trust; give a PEM file as the CA file",
        ));
    }
    Ok(Arc::new(tls::client_config(roots)))
}
