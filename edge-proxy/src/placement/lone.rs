//! With one node there is nothing to choose, so most requests need not come to the placer.
//!
//! A few still do, and bring the count of the others. So it knows what is hot when a second node joins.

use std::time::Instant;

use super::{Attempt, Job, Outcome, Placer, RetryState};

impl<L, W> Placer<L, W> {
    /// Where every request would go, if the fleet is one node.
    pub(crate) fn lone(&self, now: Instant) -> Option<(Attempt, &L)> {
        let (key, node) = self.fleet.nodes.iter().next().filter(|_| self.fleet.nodes.len() == 1)?;
        Some((Attempt { node: key, group: node.group?, began: now, warm: false }, &node.is.route))
    }

    pub(crate) fn count_unplaced(&mut self, job: Job, requests: u32, now: Instant) {
        if let Some(service) = self.services.get_mut(&job.service) {
            service.count(requests, now);
        }
    }

    /// For a request that failed on the lone node. Another may have joined since it began.
    pub(crate) fn failed_unplaced(
        &mut self,
        job: Job,
        attempt: Attempt,
        outcome: Outcome,
    ) -> Option<RetryState> {
        let wanted = self.fleet.draw(&mut self.rng)?;
        Some(RetryState { job, wanted, failed: vec![(attempt, outcome)] })
    }
}
