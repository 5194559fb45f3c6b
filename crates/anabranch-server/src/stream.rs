//! A blocking connection, encrypted or not.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anabranch::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Tls;

/// Shared with the thread that ends it when it passes a limit.
pub struct Socket(pub Arc<TcpStream>);

pub(crate) enum Stream {
    Plain(Socket),
    Tls(Box<StreamOwned<ServerConnection, Socket>>),
}

impl Stream {
    /// The handshake happens with the first read or write.
    pub fn encrypted(socket: Socket, config: &Arc<ServerConfig>) -> io::Result<Self> {
        let connection = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        Ok(Self::Tls(Box::new(StreamOwned::new(connection, socket))))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.write(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(stream) => stream.flush(),
            Self::Tls(stream) => stream.flush(),
        }
    }
}

/// With the server's own certificate.
pub(crate) fn load_tls(
    Tls { certificate, key }: &Tls,
) -> Result<(Arc<ServerConfig>, CertificateDer<'static>)> {
    let unreadable = |path: &std::path::Path, what: &str, error| {
        Error::invalid(format!("cannot read a PEM {what} from {}: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| unreadable(certificate, "certificate", error))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, "key", error))?;
    let mut config = ServerConfig::builder_with_provider(anabranch_client::tls::cryptography())
        .with_safe_default_protocol_versions()
        .expect("AWS-LC supports TLS 1.2 and 1.3")
        .with_no_client_auth()
        .with_single_cert(chain.clone(), secret)
        .map_err(|error| {
            let (certificate, key) = (certificate.display(), key.display());
            Error::invalid(format!(
                "{certificate} and {key} are not a certificate and its key: {error}"
            ))
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"postgresql".to_vec()];
    Ok((Arc::new(config), chain[0].clone()))
}
