//! What the agent counts. Counting takes no lock, and no label holds a tenant's text.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tindra_daemon::Metrics;
use tindra_protocol::ErrorCode;

/// Of one label. The error codes are the most numerous.
const MAX_VALUES: usize = ErrorCode::ALL.len();

/// Upper bounds of a histogram's buckets, doubling from half a millisecond to half a minute.
const BOUNDS: [Duration; 17] = {
    let (mut bounds, mut index) = ([Duration::ZERO; 17], 0);
    while index < bounds.len() {
        bounds[index] = Duration::from_micros(500 << index);
        index += 1;
    }
    bounds
};

/// Counters that differ in one label. Each value takes the first free place when it is first counted.
pub(crate) struct Counters([(OnceLock<&'static str>, AtomicU64); MAX_VALUES]);

impl Default for Counters {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl Counters {
    pub(crate) fn count(&self, value: &'static str) {
        if let Some((_, count)) = self.0.iter().find(|(of, _)| *of.get_or_init(|| value) == value) {
            count.fetch_add(1, Relaxed);
        }
    }

    fn samples(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map_while(|(of, count)| Some((*of.get()?, count.load(Relaxed))))
    }
}

#[derive(Default)]
pub(crate) struct Times {
    counts: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Times {
    pub(crate) fn record(&self, time: Duration) {
        self.counts[BOUNDS.partition_point(|&bound| bound < time)].fetch_add(1, Relaxed);
        self.micros.fetch_add(time.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Statistics {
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

impl Statistics {
    pub(crate) fn expose(&self, metrics: &mut Metrics) {
        let mut counters = |name: &str, label, counters: &Counters, help| {
            metrics
                .family(&format!("tindra_agent_{name}_total"), help)
                .by(label, counters.samples());
        };
        let help = "Requests given to an instance, by how they found it";
        counters("requests", "start", &self.requests, help);
        counters("errors", "code", &self.errors, "Requests that failed, by error code");
        counters("starts", "kind", &self.starts, "Instances started");
        let help = "Snapshots made, refused, failed, skipped or quarantined";
        counters("snapshots", "outcome", &self.snapshots, help);
        counters("dns_queries", "outcome", &self.dns_queries, "DNS queries from instances");
        let help = "Outbound connections from instances";
        counters("connections", "outcome", &self.connections, help);

        let mut times = |name: &str, times: &Times, help| {
            let counts = times.counts.each_ref().map(|count| count.load(Relaxed));
            let sum = Duration::from_micros(times.micros.load(Relaxed));
            metrics
                .family(&format!("tindra_agent_{name}_seconds"), help)
                .histogram(&BOUNDS, &counts, sum);
        };
        times("boot", &self.boot, "From a boot's beginning until init calls the agent");
        times("first_port", &self.first_port, "From a boot's beginning until the server listens");
        let help = "From a start's beginning until it can serve";
        times("first_user_code", &self.first_user_code, help);
        let help = "From claiming a Firecracker process until its guest answers";
        times("restore", &self.restore, help);
        times("queue", &self.queue, "Waits for an instance, of the requests that waited");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_code_has_a_counter_and_a_time_counts_in_each_bucket_that_holds_it() {
        let metrics = Statistics::default();
        for code in ErrorCode::ALL.iter().chain(ErrorCode::ALL.iter()) {
            metrics.errors.count(code.as_str());
        }
        for micros in [1000, 1001, 60_000_000] {
            metrics.queue.record(Duration::from_micros(micros));
        }
        let mut scrape = Metrics::default();
        metrics.expose(&mut scrape);
        let text = scrape.encode();
        let errors = ErrorCode::ALL.iter().map(|code| format!("errors_total{{code=\"{code}\"}} 2"));
        let times = [("0.0005", 0), ("0.001", 1), ("32.768", 2), ("+Inf", 3)]
            .map(|(bound, count)| format!("queue_seconds_bucket{{le=\"{bound}\"}} {count}"));
        for line in errors.chain(times).chain(["queue_seconds_sum 60.002001".into()]) {
            assert!(text.contains(&format!("\ntindra_agent_{line}\n")), "{line} in {text}");
        }
    }
}
