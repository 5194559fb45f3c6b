//! TLS as libpq's parameters ask for it. The files are read for each connection, so they can rotate.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch::{Error, Result};
use anabranch_client::tls::cryptography;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use super::verifier::Verifier;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum TlsMode {
    Disable,
    Allow,
    Prefer,
    /// Unlike libpq's, it is as strict as `VerifyFull`.
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) fn mode(parameters: &Parameters) -> Result<TlsMode> {
    let trusts_system = parameters.get("sslrootcert") == Some("system");
    let is_required = trusts_system || parameters.get("requiressl") == Some("1");
    let modes = ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"];
    Ok(match parameters.choice("sslmode", &modes)? {
        "require" => TlsMode::Require,
        "verify-ca" => TlsMode::VerifyCa,
        "verify-full" => TlsMode::VerifyFull,
        _ if is_required && parameters.get("sslmode").is_none() => TlsMode::Require,
        _ if trusts_system => {
            return Err(Error::invalid("sslrootcert=system takes sslmode=verify-full"));
        }
        "disable" => TlsMode::Disable,
        "allow" => TlsMode::Allow,
        _ => TlsMode::Prefer,
    })
}

fn unusable(option: &str, file: &Path, why: impl Display) -> Error {
    Error::invalid(format!("cannot use {} as {option}: {why}", file.display()))
}

fn read_all<T: PemObject>(option: &str, file: &Path) -> Result<Vec<T>> {
    let all: Vec<_> = T::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(option, file, error))?;
    if all.is_empty() { Err(unusable(option, file, "it has nothing in PEM form")) } else { Ok(all) }
}

fn verifier(parameters: &Parameters, mode: TlsMode) -> Result<Verifier> {
    if mode < TlsMode::Require {
        return Ok(Verifier::accepting_all());
    }
    let file = |option, usual| {
        let is_given = parameters.get(option).is_some();
        parameters.path(option, usual).filter(|it| is_given || it.exists())
    };
    let roots = file("sslrootcert", ".postgresql/root.crt").filter(|it| it.as_os_str() != "system");
    let revoked = file("sslcrl", ".postgresql/root.crl").filter(|_| roots.is_some());
    Verifier::trusting(
        roots.map(|it| read_all("sslrootcert", &it)).transpose()?,
        revoked.map(|it| read_all("sslcrl", &it)).transpose()?.unwrap_or_default(),
        mode != TlsMode::VerifyCa,
    )
}

fn client_certificate(parameters: &Parameters) -> Result<Option<CertifiedKey>> {
    let is_allowed = parameters.choice("sslcertmode", &["allow", "disable"])? == "allow";
    let file = parameters.path("sslcert", ".postgresql/postgresql.crt");
    let Some(file) = file.filter(|it| is_allowed && it.exists()) else { return Ok(None) };
    let chain = read_all::<CertificateDer<'static>>("sslcert", &file)?;
    let file: PathBuf = parameters.path("sslkey", ".postgresql/postgresql.key").unwrap_or_default();
    let wrong = |why: &dyn Display| unusable("sslkey", &file, why);
    let facts = file.metadata().map_err(|it| wrong(&it))?;
    // A group may read a key that root owns.
    if facts.mode() & if facts.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        return Err(wrong(&"others have access to it; run chmod 600 on it"));
    }
    let bytes = std::fs::read(&file).map_err(|it| wrong(&it))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
    let key = key.ok().and_then(|it| cryptography().key_provider.load_private_key(it).ok());
    let key = key.ok_or_else(|| wrong(&"it is no private key, or it is encrypted"))?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

pub(super) fn connector(parameters: &Parameters, mode: TlsMode) -> Result<MakeRustlsConnect> {
    let names = ["TLSv1.2", "TLSv1", "TLSv1.1", "TLSv1.3"];
    let lowest = parameters.choice("ssl_min_protocol_version", &names)?;
    let highest = parameters.choice("ssl_max_protocol_version", &["TLSv1.3", "TLSv1.2"])?;
    let versions = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)].into_iter();
    let versions: Vec<_> =
        versions.filter(|it| (lowest..=highest).contains(&it.0)).map(|it| it.1).collect();
    let builder = ClientConfig::builder_with_provider(cryptography())
        .with_protocol_versions(&versions)
        .map_err(|_| Error::invalid("ssl_min_protocol_version is above the maximum"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier(parameters, mode)?));
    let own = if mode == TlsMode::Disable { None } else { client_certificate(parameters)? };
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = parameters.get("sslsni") != Some("0");
    if parameters.get("sslnegotiation") == Some("direct") {
        config.alpn_protocols.push(b"postgresql".into());
    }
    Ok(MakeRustlsConnect::new(config))
}
