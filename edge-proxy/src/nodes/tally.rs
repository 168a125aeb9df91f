//! Counts of each fleet's requests, by which a rollout judges it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tindra_net::BriefLock;
use tindra_protocol::fleet::FleetStats;

use crate::placement::Outcome;

/// At this many, fleets with no node and no open request are forgotten.
const MAX_FLEETS: usize = 64;

#[derive(Default)]
pub(super) struct Tallies(BriefLock<BTreeMap<String, Arc<Tally>>>);

impl Tallies {
    pub(super) fn of(&self, fleet: &str) -> Arc<Tally> {
        let mut tallies = self.0.lock();
        if tallies.len() >= MAX_FLEETS && !tallies.contains_key(fleet) {
            tallies.retain(|_, tally| Arc::strong_count(tally) > 1);
        }
        tallies.entry(fleet.into()).or_default().clone()
    }

    pub(super) fn read(&self) -> BTreeMap<String, FleetStats> {
        self.0.lock().iter().map(|(fleet, tally)| (fleet.clone(), tally.0.lock().clone())).collect()
    }
}

#[derive(Default)]
pub(super) struct Tally(BriefLock<FleetStats>);

/// Counts as in flight until it is dropped.
pub(super) struct Open(Arc<Tally>);

impl Open {
    pub(super) fn new(tally: Arc<Tally>) -> Self {
        tally.0.lock().in_flight += 1;
        Self(tally)
    }

    /// `failed` says that the function's own answer was an error.
    pub(super) fn count(&self, outcome: Outcome, failed: bool, took: Duration) {
        let mut stats = self.0.0.lock();
        stats.requests += 1;
        if !matches!(outcome, Outcome::Answered | Outcome::SiteFault) {
            // Left out of the latencies, or a fleet that fails quickly would look fast.
            stats.platform_errors += 1;
            return;
        }
        stats.site_errors += u64::from(failed || outcome == Outcome::SiteFault);
        stats.add_latency(took);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unused_fleets_are_forgotten_at_the_limit() {
        let tallies = Tallies::default();
        let _open = Open::new(tallies.of("blue"));
        for fleet in 0..3 * MAX_FLEETS {
            tallies.of(&fleet.to_string());
            assert!(tallies.read().len() <= MAX_FLEETS);
        }
        assert_eq!(tallies.read()["blue"].in_flight, 1);
    }
}
