//! Wall time in milliseconds since 1970, the one form that replicas can compare.

use std::time::Duration;

pub(crate) use tindra_net::unix_millis as now;

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// From half of `duration` to all of it.
pub(crate) fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.5 + fastrand::f64() / 2.0)
}
