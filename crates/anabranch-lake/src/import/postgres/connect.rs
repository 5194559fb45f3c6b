//! Connecting. No message holds the URL, which may hold a password.

use std::error::Error as _;
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result};
use postgres::config::SslMode;
use postgres::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub fn is_postgres_url(text: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme))
}

pub(super) fn failed(error: postgres::Error) -> Error {
    let (kind, why) = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => {
            let is_denied =
                refusal.code().code().starts_with("28") || refusal.code().code() == "42501";
            (
                if is_denied { ErrorKind::PermissionDenied } else { ErrorKind::Sql },
                refusal.message().to_owned(),
            )
        }
        (None, Some(cause)) => (ErrorKind::Storage, format!("{error}: {cause}")),
        (None, None) => (ErrorKind::Storage, error.to_string()),
    };
    Error::new(kind, format!("PostgreSQL: {why}"))
}

/// With TLS, the server's certificate is always verified.
pub(super) fn connect(url: &str) -> Result<Client> {
    let (config, tls) = anabranch_backends::postgres_settings(url, &[])?;
    let mut config = Config::from(config);
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    match config.connect(tls.clone()) {
        // `prefer`, the default, takes a plain connection where it gets no trusted one.
        Err(error)
            if config.get_ssl_mode() == SslMode::Prefer && error.to_string().contains("TLS") =>
        {
            config.ssl_mode(SslMode::Disable).connect(tls)
        }
        connected => connected,
    }
    .map_err(failed)
}
