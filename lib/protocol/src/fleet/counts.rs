//! What an edge counts of one site's traffic.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::{Latency, Starts, Statuses, Traffic};

/// Upper bounds of the buckets of [`SiteCounts::latency`]. One more bucket holds the rest.
const BOUNDS_MICROS: [u32; SiteCounts::LATENCY_BUCKETS - 1] = [
    100, 150, 200, 300, 500, 700, 1000, 1500, 2000, 3000, 5000, 7000, 10_000, 15_000, 20_000,
    30_000, 50_000, 70_000, 100_000, 150_000, 200_000, 300_000, 500_000, 700_000, 1_000_000,
    2_000_000, 3_000_000, 5_000_000, 10_000_000, 20_000_000, 40_000_000,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteCounts {
    /// Responses to visitors, from 1xx to 5xx. Their sum is the number of requests.
    pub statuses: [u64; 5],
    pub site_errors: u64,
    pub platform_errors: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// Invocations, in the order of [`crate::StartKind`].
    pub starts: [u64; 5],
    /// By time to the response's headers. See [`Self::latency_bucket`].
    pub latency: [u64; Self::LATENCY_BUCKETS],
}

impl SiteCounts {
    const LATENCY_BUCKETS: usize = 32;

    /// The upper bound of each bucket of [`Self::latency`] but the last.
    pub fn latency_bounds() -> Vec<Duration> {
        BOUNDS_MICROS.map(|micros| Duration::from_micros(micros.into())).into()
    }

    pub fn latency_bucket(time: Duration) -> usize {
        let micros = time.as_micros();
        BOUNDS_MICROS.partition_point(|&bound| u128::from(bound) < micros)
    }

    pub fn add(&mut self, other: &Self) {
        fn add<'a>(sums: impl IntoIterator<Item = &'a mut u64>, more: &[u64]) {
            sums.into_iter().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        add(&mut self.statuses, &other.statuses);
        add(&mut self.starts, &other.starts);
        add(&mut self.latency, &other.latency);
        let Self { site_errors, platform_errors, cache_hits, cache_misses, .. } = self;
        add(
            [site_errors, platform_errors, cache_hits, cache_misses],
            &[other.site_errors, other.platform_errors, other.cache_hits, other.cache_misses],
        );
    }

    /// For the stretch of time that began `at`.
    pub fn traffic(&self, at: u64) -> Traffic {
        let [informational, success, redirection, client_error, server_error] = self.statuses;
        let [warm, thawed, restored, pooled, booted] = self.starts;
        Traffic {
            at,
            requests: sum(&self.statuses),
            statuses: Statuses { informational, success, redirection, client_error, server_error },
            site_errors: self.site_errors,
            platform_errors: self.platform_errors,
            cache_hits: self.cache_hits,
            cache_misses: self.cache_misses,
            starts: Starts { warm, thawed, restored, pooled, booted },
            latency: (sum(&self.latency) > 0).then(|| Latency {
                p50_ms: self.quantile_ms(0.5),
                p95_ms: self.quantile_ms(0.95),
                p99_ms: self.quantile_ms(0.99),
            }),
        }
    }

    /// To the microsecond, as if each bucket's requests were evenly spread across it.
    #[allow(clippy::cast_precision_loss)]
    fn quantile_ms(&self, quantile: f64) -> f64 {
        let (mut rank, mut low) = (quantile * sum(&self.latency) as f64, 0.0);
        for (&count, bound) in self.latency.iter().zip(BOUNDS_MICROS) {
            let (count, high) = (count as f64, f64::from(bound));
            if rank <= count {
                return (low + (high - low) * rank / count).round() / 1000.0;
            }
            (rank, low) = (rank - count, high);
        }
        low / 1000.0
    }
}

fn sum(counts: &[u64]) -> u64 {
    counts.iter().copied().fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_fall_in_the_bucket_of_the_request_of_that_rank() {
        let mut counts = SiteCounts::default();
        assert_eq!(counts.traffic(0).latency, None);
        for (micros, requests) in [(1000, 50), (25_000, 46), (u64::MAX, 4)] {
            counts.latency[SiteCounts::latency_bucket(Duration::from_micros(micros))] += requests;
        }
        let expected = Latency { p50_ms: 1.0, p95_ms: 29.783, p99_ms: 40_000.0 };
        assert_eq!(counts.traffic(0).latency, Some(expected));
    }
}
