//! The listening sockets: bound here, or passed in by systemd.

use std::net::{SocketAddr, TcpListener};

use anabranch::{Error, Result};
use listenfd::ListenFd;

use crate::Config;

/// The standard library's is 128, which a burst of agents overruns.
const BACKLOG: i32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Postgres,
    Http,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Http => "http",
        }
    }

    pub fn label(self) -> (&'static str, &'static str) {
        ("protocol", self.name())
    }
}

pub(crate) struct Listener {
    pub protocol: Protocol,
    pub socket: TcpListener,
    pub address: SocketAddr,
}

pub(crate) fn open(config: &Config) -> Result<Vec<Listener>> {
    let mut sockets = inherited()?;
    if sockets.is_empty() {
        for (protocol, address) in
            [(Protocol::Postgres, config.postgres), (Protocol::Http, config.http)]
        {
            let Some(address) = address else { continue };
            require_safe(config, address)?;
            let failed = |error| Error::io(format_args!("cannot listen on {address}"), &error);
            let socket = TcpListener::bind(address).map_err(failed)?;
            rustix::net::listen(&socket, BACKLOG).map_err(|error| failed(error.into()))?;
            sockets.push((protocol, socket));
        }
    }
    if sockets.is_empty() {
        return Err(Error::invalid("both protocols are off, so there is nothing to serve"));
    }
    let prepare = |(protocol, socket): (Protocol, TcpListener)| {
        let failed = |error| Error::io("cannot use a listening socket", &error);
        let address = socket.local_addr().map_err(failed)?;
        require_safe(config, address)?;
        socket.set_nonblocking(true).map_err(failed)?;
        Ok(Listener { protocol, socket, address })
    };
    sockets.into_iter().map(prepare).collect()
}

fn require_safe(config: &Config, address: SocketAddr) -> Result<()> {
    if address.ip().to_canonical().is_loopback() || config.tls.is_some() || config.allow_plaintext {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{address} is beyond loopback, where tokens and data would travel unencrypted; give \
         --tls-cert and --tls-key, or --allow-plaintext"
    )))
}

/// Each socket's unit says which protocol it is for, by `FileDescriptorName`.
fn inherited() -> Result<Vec<(Protocol, TcpListener)>> {
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut passed = ListenFd::from_env();
    let count = passed.len();
    let take = |index| {
        let name = names.split(':').nth(index).unwrap_or_default();
        let protocol =
            [Protocol::Postgres, Protocol::Http].into_iter().find(|it| it.name() == name);
        let protocol = protocol.ok_or_else(|| {
            Error::invalid(format!(
                "a socket named {name:?} was passed in; set its FileDescriptorName to postgres or http"
            ))
        })?;
        let socket = passed.take_tcp_listener(index);
        let socket = socket.map_err(|error| Error::io(format_args!("socket {name}"), &error))?;
        Ok((protocol, socket.expect("each is taken once")))
    };

    (0..count).map(take).collect()
}
