//! Checks a server's certificate.
//!
//! The rules of the web refuse three things that PostgreSQL's manual has people make: a self-signed
//! certificate that is its own root, one of X.509 version 1, and a host that is only the common name.
//! They are accepted here under a root file, and never under the system's certificates.

use std::sync::Arc;

use anabranch_client::tls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    web: Arc<WebPkiServerVerifier>,
    /// Empty under the system's certificates.
    own_roots: Vec<Certificate>,
    has_revocations: bool,
    checks_name: bool,
}

fn is_algorithm(given: &AlgorithmIdentifierOwned, wanted: &[u8]) -> bool {
    let mut bytes = Vec::new();
    given.encode_value(&mut bytes).is_ok() && bytes == wanted
}

fn has_signed(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm
            .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
            .is_ok()
}

fn is_current(certificate: &Certificate, now: UnixTime) -> bool {
    let validity = certificate.tbs_certificate.validity;
    let [from, to] = [validity.not_before, validity.not_after].map(|it| it.to_unix_duration());
    (from.as_secs()..=to.as_secs()).contains(&now.as_secs())
}

/// libpq's further names: an address written as a DNS name, and the common name if no alternative
/// name is of the host's kind.
fn is_named(certificate: &Certificate, host: &ServerName<'_>) -> bool {
    let (facts, text) = (&certificate.tbs_certificate, host.to_str());
    let is_address = matches!(host, ServerName::IpAddress(_));
    let is_host = |name: &[u8]| match (name.strip_prefix(b"*."), text.split_once('.')) {
        (Some(domain), Some((_, rest))) => {
            !is_address && domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(text.as_bytes()),
    };
    let Ok(names) = facts.get::<SubjectAltName>() else { return false };
    let mut has_own_kind = false;
    for name in names.map(|it| it.1.0).unwrap_or_default() {
        match name {
            GeneralName::DnsName(name) if is_host(name.as_bytes()) => return true,
            GeneralName::DnsName(_) => has_own_kind |= !is_address,
            GeneralName::IpAddress(_) => has_own_kind |= is_address,
            _ => {}
        }
    }
    let common = facts.subject.0.iter().flat_map(|it| it.0.iter()).find(|it| it.oid == COMMON_NAME);
    !has_own_kind && common.is_some_and(|it| is_host(it.value.value()))
}

impl Verifier {
    pub fn accepting_all() -> Self {
        Self { trust: None, algorithms: tls::cryptography().signature_verification_algorithms }
    }

    /// Without `roots` it trusts the system's. Anyone can get a certificate from those, so the name
    /// is then always checked.
    pub fn trusting(
        roots: Option<Vec<CertificateDer<'static>>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        checks_name: bool,
    ) -> anabranch::Result<Self> {
        let own_roots =
            roots.iter().flatten().filter_map(|it| Certificate::from_der(it).ok()).collect();
        let (checks_name, has_revocations) =
            (checks_name || roots.is_none(), !revocations.is_empty());
        let roots = Arc::new(tls::roots(roots.unwrap_or_else(tls::system_certificates)));
        let web = WebPkiServerVerifier::builder_with_provider(roots, tls::cryptography());
        let web =
            web.with_crls(revocations).enforce_revocation_expiration().build().map_err(|it| {
                anabranch::Error::invalid(format!(
                    "{it}; check the files of sslrootcert and sslcrl"
                ))
            })?;
        let trust = Some(Trust { web, own_roots, has_revocations, checks_name });
        Ok(Self { trust, ..Self::accepting_all() })
    }

    /// Whether it is one of the file's roots, or of version 1 and issued by one.
    fn is_directly_trusted(&self, trust: &Trust, leaf: &Certificate, now: UnixTime) -> bool {
        let facts = &leaf.tbs_certificate;
        let has_issued = |root: &Certificate| {
            let (Ok(message), signature) = (facts.to_der(), leaf.signature.raw_bytes()) else {
                return false;
            };
            root.tbs_certificate.subject == facts.issuer
                && matches!(root.tbs_certificate.get::<NameConstraints>(), Ok(None))
                && self.algorithms.all.iter().any(|it| {
                    is_algorithm(&leaf.signature_algorithm, &it.signature_alg_id())
                        && has_signed(root, *it, &message, signature)
                })
        };
        let is_trusted = |root| root == leaf || (facts.version == Version::V1 && has_issued(root));
        !trust.has_revocations && is_current(leaf, now) && trust.own_roots.iter().any(is_trusted)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = Certificate::from_der(leaf).ok().filter(|_| !trust.own_roots.is_empty());
        let name_error = match trust.web.verify_server_cert(leaf, intermediates, host, ocsp, now) {
            // The name is checked last, so the chain is sound.
            Err(Error::InvalidCertificate(
                why @ (NotValidForName | NotValidForNameContext { .. }),
            )) => why,
            Err(_)
                if parsed.as_ref().is_some_and(|it| self.is_directly_trusted(trust, it, now)) =>
            {
                match ParsedCertificate::try_from(leaf).and_then(|it| verify_server_name(&it, host))
                {
                    Ok(()) => return Ok(ServerCertVerified::assertion()),
                    Err(_) => NotValidForName,
                }
            }
            verdict => return verdict,
        };
        match !trust.checks_name || parsed.is_some_and(|it| is_named(&it, host)) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(name_error.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Ok(parsed) = Certificate::from_der(leaf) else {
            return verify_tls12_signature(message, leaf, signed, &self.algorithms);
        };
        let offered = self.algorithms.mapping.iter().filter(|it| it.0 == signed.scheme);
        match offered
            .flat_map(|it| it.1)
            .any(|it| has_signed(&parsed, *it, message, signed.signature()))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let parsed = Certificate::from_der(leaf);
        match parsed.and_then(|it| it.tbs_certificate.subject_public_key_info.to_der()) {
            Ok(key) => {
                verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
            }
            Err(_) => verify_tls13_signature(message, leaf, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
