//! Counts of each fleet's requests, by which a rollout judges it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tindra_net::{BriefLock, PerWorker, lane};
use tindra_protocol::fleet::FleetStats;

use crate::placement::Outcome;

/// At this many, fleets with no node and no open request are forgotten.
const MAX_FLEETS: usize = 64;

pub(super) struct Tallies {
    fleets: BriefLock<BTreeMap<String, Arc<Tally>>>,
    workers: usize,
}

impl Tallies {
    pub(super) fn new(workers: usize) -> Self {
        Self { fleets: BriefLock::default(), workers }
    }

    pub(super) fn of(&self, fleet: &str) -> Arc<Tally> {
        let mut tallies = self.fleets.lock();
        if tallies.len() >= MAX_FLEETS && !tallies.contains_key(fleet) {
            tallies.retain(|_, tally| Arc::strong_count(tally) > 1);
        }
        tallies.entry(fleet.into()).or_insert_with(|| Arc::new(Tally::new(self.workers))).clone()
    }

    pub(super) fn read(&self) -> BTreeMap<String, FleetStats> {
        let total = |tally: &Tally| {
            let mut sum = FleetStats::default();
            for part in tally.each() {
                sum.add_rise(&FleetStats::default(), &part);
                sum.in_flight += part.in_flight;
            }
            sum
        };
        self.fleets.lock().iter().map(|(fleet, tally)| (fleet.clone(), total(tally))).collect()
    }
}

pub(super) type Tally = PerWorker<FleetStats>;

/// Counts as in flight until it is dropped.
pub(super) struct Open {
    tally: Arc<Tally>,
    /// Of the worker that counted it.
    lane: usize,
}

impl Open {
    pub(super) fn new(tally: Arc<Tally>) -> Self {
        tally.own().in_flight += 1;
        Self { tally, lane: lane() }
    }

    /// `failed` says that the function's own answer was an error.
    pub(super) fn count(&self, outcome: Outcome, failed: bool, took: Duration) {
        let mut stats = self.tally.own();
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
        self.tally.of(self.lane).in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unused_fleets_are_forgotten_at_the_limit() {
        let tallies = Tallies::new(1);
        let _open = Open::new(tallies.of("blue"));
        for fleet in 0..3 * MAX_FLEETS {
            tallies.of(&fleet.to_string());
            assert!(tallies.read().len() <= MAX_FLEETS);
        }
        assert_eq!(tallies.read()["blue"].in_flight, 1);
    }
}
