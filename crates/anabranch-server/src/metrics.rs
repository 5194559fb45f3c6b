//! What the server counts, for Prometheus.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::listeners::Protocol;
use crate::peer::Ending;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    connections: Family<Labels<1>, Gauge>,
    requests: Family<Labels<2>, Histogram, fn() -> Histogram>,
    endings: Family<Labels<2>, Counter>,
    refused_logins: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("anabranch"),
            connections: Family::default(),
            requests: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 10))
            }),
            endings: Family::default(),
            refused_logins: Family::default(),
        };
        let registry = &mut it.registry;
        registry.register("connections", "Open connections", it.connections.clone());
        registry.register("request_seconds", "The time of each request", it.requests.clone());
        registry.register("connections_ended", "Those that the server ended", it.endings.clone());
        registry.register("logins_refused", "Wrong or missing tokens", it.refused_logins.clone());
        it
    }
}

impl Metrics {
    pub(crate) fn count_connections(&self, protocol: Protocol, change: i64) {
        self.connections.get_or_create(&[protocol.label()]).inc_by(change);
    }

    pub(crate) fn note_request(&self, protocol: Protocol, succeeded: bool, time: Duration) {
        let outcome = ("outcome", if succeeded { "ok" } else { "error" });
        self.requests.get_or_create(&[protocol.label(), outcome]).observe(time.as_secs_f64());
    }

    pub(crate) fn note_ending(&self, protocol: Protocol, ending: Ending) {
        self.endings.get_or_create(&[protocol.label(), ("reason", ending.name())]).inc();
    }

    pub(crate) fn note_refused_login(&self, protocol: Protocol) {
        self.refused_logins.get_or_create(&[protocol.label()]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
