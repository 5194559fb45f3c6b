//! Reading a PostgreSQL URL. No message holds any of its values, which may be a password.

use anabranch::{Error, Result};
use anabranch_client::tls;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

/// With TLS, the server's certificate is always verified. The options in `skipped` are the caller's.
pub fn postgres_settings(url: &str, skipped: &[&str]) -> Result<(Config, MakeRustlsConnect)> {
    let (start, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut root_file, mut kept) = (None, Vec::new());
    for (pair, (name, value)) in
        query.split('&').flat_map(|it| Some(it).zip(form_urlencoded::parse(it.as_bytes()).next()))
    {
        match (&*name, &*value) {
            ("sslrootcert", file) => root_file = Some(file.to_owned()).filter(|it| it != "system"),
            ("sslmode", "verify-ca" | "verify-full") => kept.push("sslmode=require"),
            (name, _) if skipped.contains(&name) => {}
            _ => kept.push(pair),
        }
    }
    let malformed = |error: tokio_postgres::Error| {
        // With an @ in it, what looks like the options may be part of a password.
        let cause = std::error::Error::source(&error).map(|it| format!("{it}; "));
        let cause = cause.filter(|it| it.starts_with("unknown option") && !query.contains('@'));
        Error::invalid(format!(
            "{}a PostgreSQL URL looks like postgres://user:password@host:5432/name?sslmode=require; \
             check its options, and escape any @, / or ? in the password",
            cause.unwrap_or_default()
        ))
    };
    let mut config: Config = format!("{start}?{}", kept.join("&")).parse().map_err(malformed)?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    let certificates = match root_file {
        Some(file) => {
            CertificateDer::pem_file_iter(&file).and_then(Iterator::collect).map_err(|error| {
                Error::invalid(format!("cannot read the certificates in {file}: {error}"))
            })?
        }
        None => tls::system_certificates(),
    };
    Ok((config, MakeRustlsConnect::new(tls::client_config(tls::roots(certificates)))))
}
