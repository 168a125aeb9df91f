//! Exponential backoff with jitter, so that a cluster never retries in step.

use std::{fmt::Display, time::Duration};

const BASE: Duration = Duration::from_millis(100);

/// The failures in a row of one kind of work. The log gets a line when their cause changes, and at their end.
pub struct Backoff {
    what: String,
    max: Duration,
    failures: u32,
    cause: String,
}

impl Backoff {
    /// `what` completes "cannot".
    pub fn new(what: impl Into<String>, max: Duration) -> Self {
        Self { what: what.into(), max, failures: 0, cause: String::new() }
    }

    /// The delay before the next attempt.
    pub fn failed(&mut self, cause: impl Display) -> Duration {
        let cause = format!("{cause:#}");
        if cause != self.cause {
            tracing::warn!("cannot {}, and will keep trying: {cause}", self.what);
            self.cause = cause;
        }
        let delay = delay(self.failures, self.max, fastrand::f64());
        self.failures = self.failures.saturating_add(1);
        delay
    }

    pub fn succeeded(&mut self) {
        if self.failures > 0 {
            tracing::info!("Able to {} again", self.what);
        }
        self.failures = 0;
        self.cause.clear();
    }
}

/// From half of a ceiling to all of it, as `random` goes from 0 to 1. The ceiling doubles with each failure.
fn delay(earlier_failures: u32, max: Duration, random: f64) -> Duration {
    let ceiling = BASE.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(max);
    ceiling.mul_f64(0.5 + random / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_and_keep_their_jitter() {
        let range = |failures| {
            [0.0, 1.0].map(|random| delay(failures, Duration::from_secs(5), random).as_millis())
        };
        let expected = [[50, 100], [100, 200], [1600, 3200], [2500, 5000], [2500, 5000]];
        assert_eq!([0, 1, 5, 6, u32::MAX].map(range), expected);
    }

    #[test]
    fn a_success_resets_the_delay() {
        let mut backoff = Backoff::new("test", Duration::from_secs(5));
        assert!((0..10).map(|_| backoff.failed("no")).max().unwrap() > Duration::from_secs(2));
        backoff.succeeded();
        assert!(backoff.failed("no") <= BASE);
    }
}
