//! The certificates that our clients trust.

use anabranch::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Those in a PEM file, or else the system's.
pub(crate) fn roots(file: Option<&str>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(file) = file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    read.map_err(|error| Error::invalid(format!("cannot read the certificates in {file}: {error}")))
}
