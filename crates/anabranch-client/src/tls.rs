//! The TLS settings that all of our connections share.
//!
//! The cryptography is AWS-LC's, because `delta_kernel` cannot be built without it.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

pub fn cryptography() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub fn system_certificates() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Those of `certificates` that can be parsed.
pub fn roots(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

pub fn client_config(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .expect("AWS-LC supports TLS 1.2 and 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
