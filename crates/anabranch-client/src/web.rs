//! The settings of a plain HTTP client, for the services that a server or a sync job asks.

use std::sync::Arc;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::link::cryptography;

/// It trusts the system's certificates and follows no redirect. A local `url` passes no proxy.
pub fn web_client(url: &str, is_local: bool, timeout: Duration) -> ConfigBuilder<AgentScope> {
    let roots = (!url.starts_with("http:")).then(rustls_native_certs::load_native_certs);
    let roots = roots.map(|it| it.certs).unwrap_or_default();
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography())
        .root_certs(RootCerts::Specific(Arc::new(roots)));
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    let config = config.timeout_global(Some(timeout)).max_redirects(0);
    if is_local { config.proxy(None) } else { config }
}
