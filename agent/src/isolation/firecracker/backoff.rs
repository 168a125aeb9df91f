//! Exponential backoff from a snapshot that does not restore.
//!
//! A busy or broken host fails a good snapshot too, and making another would only add to its load.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// Failures in a row after which the snapshot is made again. The pauses go on growing.
const DISCARD_EVERY: u32 = 3;

/// By the snapshot's name: its failures in a row, and when it may be tried again.
#[derive(Default)]
pub(super) struct RestoreBackoff(HashMap<String, (u32, Instant)>);

impl RestoreBackoff {
    pub(super) fn allows(&self, name: &str, now: Instant) -> bool {
        self.0.get(name).is_none_or(|(_, retry_at)| *retry_at <= now)
    }

    pub(super) fn succeeded(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Whether to discard the snapshot. Restores that were in progress together count as one.
    pub(super) fn failed(&mut self, name: &str, now: Instant) -> bool {
        if !self.allows(name, now) {
            return false;
        }
        self.0.retain(|_, (_, retry_at)| now < *retry_at + 6 * LONGEST_PAUSE);
        let (failures, retry_at) = self.0.entry(name.into()).or_insert((0, now));
        *retry_at = now + LONGEST_PAUSE.min(FIRST_PAUSE * 4_u32.pow((*failures).min(8)));
        *failures += 1;
        failures.is_multiple_of(DISCARD_EVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_failures_discard_a_snapshot_and_the_pauses_outlast_it() {
        let (mut backoff, start) = (RestoreBackoff::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(
            [0, 0, 0, 1, 4, 5].map(|time| backoff.failed("a", at(time))),
            [false, false, false, false, false, true]
        );
        assert!(!backoff.allows("a", at(20)) && backoff.allows("a", at(21)));
        assert!(backoff.allows("b", at(5)));

        backoff.succeeded("a");
        assert!(!backoff.failed("a", at(21)) && backoff.allows("a", at(22)));
    }
}
