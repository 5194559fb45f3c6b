//! Connecting. No message holds the URL, which may hold a password.

use std::error::Error as _;
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result};
use postgres::config::SslMode;
use postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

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
    let (start, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut root_file, mut kept) = (None, Vec::new());
    for (pair, (name, value)) in
        query.split('&').flat_map(|it| Some(it).zip(form_urlencoded::parse(it.as_bytes()).next()))
    {
        match (&*name, &*value) {
            ("sslrootcert", file) => root_file = Some(file.to_owned()).filter(|it| it != "system"),
            ("sslmode", "verify-ca" | "verify-full") => kept.push("sslmode=require"),
            _ => kept.push(pair),
        }
    }
    let parsed = format!("{start}?{}", kept.join("&")).parse::<Config>();
    let mut config = parsed.map_err(|error| Error::invalid(failed(error).message()))?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(crate::tls::roots(root_file.as_deref())?);
    let tls = rustls::ClientConfig::builder_with_provider(anabranch_client::cryptography())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
    match config
        .connect(MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth()))
    {
        // `prefer`, the default, takes a plain connection where it gets no trusted one.
        Err(error)
            if config.get_ssl_mode() == SslMode::Prefer && error.to_string().contains("TLS") =>
        {
            config.ssl_mode(SslMode::Disable).connect(NoTls)
        }
        connected => connected,
    }
    .map_err(failed)
}
