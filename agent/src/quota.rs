//! A token bucket.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

/// Allows `rate` units a second, and as many at once.
pub(crate) struct Quota {
    rate: u32,
    /// When everything spent so far will have been earned.
    paid_off: Instant,
}

impl Quota {
    pub(crate) fn new(rate: u32, now: Instant) -> Self {
        Self { rate: rate.max(1), paid_off: now }
    }

    pub(crate) fn spend(&mut self, units: u32, now: Instant) -> bool {
        let paid_off = self.paid_off.max(now) + WINDOW * units / self.rate;
        let allowed = paid_off <= now + WINDOW;
        if allowed {
            self.paid_off = paid_off;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_seconds_worth_however_long_the_rest_before_it() {
        let start = Instant::now();
        let mut quota = Quota::new(10, start);
        let mut allowed = |after| (0..100).filter(|_| quota.spend(1, start + after)).count();
        assert_eq!(allowed(Duration::from_secs(60)), 10);
        assert_eq!(allowed(Duration::from_millis(60_300)), 3);
    }
}
