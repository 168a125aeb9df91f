//! A site's traffic over time, as its owner reads it.

use serde::{Deserialize, Serialize};

bodies! {
    pub struct Stats {
        /// The length of each point.
        pub step_ms: u64,
        /// Oldest first, and with none left out. The last is still filling.
        pub points: Vec<Traffic>,
        /// Of all the points.
        pub total: Traffic,
    }

    /// What the edges counted in one stretch of time.
    pub struct Traffic {
        /// When it began.
        pub at: u64,
        pub requests: u64,
        pub statuses: Statuses,
        /// Requests that failed by the site's fault: it threw, crashed, passed a limit or answered 5xx.
        pub site_errors: u64,
        pub platform_errors: u64,
        pub cache_hits: u64,
        pub cache_misses: u64,
        pub starts: Starts,
        /// To the response's headers. Null if there was no request.
        pub latency: Option<Latency>,
    }

    /// Responses by the class of their status.
    pub struct Statuses {
        #[serde(rename = "1xx")]
        pub informational: u64,
        #[serde(rename = "2xx")]
        pub success: u64,
        #[serde(rename = "3xx")]
        pub redirection: u64,
        #[serde(rename = "4xx")]
        pub client_error: u64,
        #[serde(rename = "5xx")]
        pub server_error: u64,
    }

    /// Invocations by how they found their instance.
    pub struct Starts {
        pub warm: u64,
        pub thawed: u64,
        pub restored: u64,
        pub pooled: u64,
        pub booted: u64,
    }

    /// Estimated from a histogram.
    pub struct Latency {
        pub p50_ms: f64,
        pub p95_ms: f64,
        pub p99_ms: f64,
    }
}
