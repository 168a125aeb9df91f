//! What the agent counts, in Prometheus's text format. No label holds a tenant's text.

use std::time::Duration;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Label = [(&'static str, &'static str); 1];

/// Counters that differ in one label.
pub(crate) struct Counters(&'static str, Family<Label, Counter>);

impl Counters {
    pub(crate) fn count(&self, value: &'static str) {
        self.1.get_or_create(&[(self.0, value)]).inc();
    }
}

pub(crate) struct Times(Histogram);

impl Times {
    pub(crate) fn record(&self, time: Duration) {
        self.0.observe(time.as_secs_f64());
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    levels: Family<Label, Gauge>,
    pub(crate) requests: Counters,
    pub(crate) errors: Counters,
    pub(crate) starts: Counters,
    pub(crate) snapshots: Counters,
    pub(crate) dns_queries: Counters,
    pub(crate) connections: Counters,
    pub(crate) boot: Times,
    pub(crate) first_port: Times,
    pub(crate) first_user_code: Times,
    pub(crate) restore: Times,
    pub(crate) queue: Times,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("tindra_agent");
        let mut counters =
            |name, label, help| Counters(label, add(&mut registry, name, help, Family::default()));
        let requests =
            counters("requests", "start", "Requests given to an instance, by how they found it");
        let errors = counters("errors", "code", "Requests that failed, by error code");
        let starts = counters("starts", "kind", "Instances started");
        let snapshots =
            counters("snapshots", "outcome", "Snapshots made, refused, failed or quarantined");
        let dns_queries = counters("dns_queries", "outcome", "DNS queries from instances");
        let connections = counters("connections", "outcome", "Outbound connections from instances");

        let mut times = |name, help| {
            Times(add(
                &mut registry,
                name,
                help,
                Histogram::new(exponential_buckets(0.000_5, 2.0, 17)),
            ))
        };
        let boot = times("boot_seconds", "From a boot's beginning until init calls the agent");
        let first_port =
            times("first_port_seconds", "From a boot's beginning until the server listens");
        let first_user_code =
            times("first_user_code_seconds", "From a start's beginning until it can serve");
        let restore =
            times("restore_seconds", "From claiming a Firecracker process until its guest answers");
        let queue = times("queue_seconds", "Waits for an instance, of the requests that waited");

        let levels = add(&mut registry, "now", "How many there are now", Family::default());
        Self {
            registry,
            levels,
            requests,
            errors,
            starts,
            snapshots,
            dns_queries,
            connections,
            boot,
            first_port,
            first_user_code,
            restore,
            queue,
        }
    }

    pub(crate) fn render(&self, levels: &[(&'static str, u64)]) -> String {
        for &(of, level) in levels {
            self.levels.get_or_create(&[("of", of)]).set(level.cast_signed());
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}
