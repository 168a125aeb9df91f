//! Exponential decay, for moving averages.

use std::time::{Duration, Instant};

/// Moves `since` on to `now`, and gives the part of a moving average over `span` that is left.
pub(super) fn decay(since: &mut Instant, now: Instant, span: Duration) -> f64 {
    let elapsed = now.saturating_duration_since(*since);
    if elapsed.is_zero() {
        return 1.0;
    }
    *since = now;
    (-elapsed.div_duration_f64(span)).exp()
}
