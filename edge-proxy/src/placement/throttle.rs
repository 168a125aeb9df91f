//! Adaptive throttling: a node that fails some of its requests is offered fewer.
//!
//! The share sent elsewhere is `(offered - K × accepted) / (offered + 1)`. The failures of the site with
//! the most are left out, since one site can be refused for reasons of its own.

use std::time::{Duration, Instant};

use super::{Seed, decay};

const WINDOW: Duration = Duration::from_secs(3);
/// Throttling begins when a fifth of the requests fail.
const K: f64 = 1.25;
/// Fewer requests than this in the window are no evidence.
const MIN_OFFERED: f64 = 20.0;
/// The rest get through, and show when the node has recovered.
const MAX_DIVERTED: f64 = 0.9;

pub(super) struct Throttle {
    offered: f64,
    accepted: f64,
    /// The sites with the most failures. A newcomer takes the place of the least.
    failures: [(Option<Seed>, f64); 4],
    aged: Instant,
}

impl Throttle {
    pub(super) fn new(now: Instant) -> Self {
        Self { offered: 0.0, accepted: 0.0, failures: Default::default(), aged: now }
    }

    pub(super) fn accepted(&mut self, now: Instant) {
        self.offered(now);
        self.accepted += 1.0;
    }

    /// A request that was sent elsewhere, or whose failure no site can have caused.
    pub(super) fn offered(&mut self, now: Instant) {
        self.age(now);
        self.offered += 1.0;
    }

    pub(super) fn failed(&mut self, site: Seed, now: Instant) {
        self.offered(now);
        if let Some((_, count)) = self.failures.iter_mut().find(|(known, _)| *known == Some(site)) {
            *count += 1.0;
        } else if let Some(least) = self.failures.iter_mut().min_by(|a, b| a.1.total_cmp(&b.1)) {
            *least = (Some(site), 1.0);
        }
    }

    /// The chance that the next request should go elsewhere.
    pub(super) fn diverted(&self, now: Instant) -> f64 {
        if self.offered <= K * self.accepted {
            return 0.0;
        }
        let excused = self.failures.iter().map(|(_, count)| *count).fold(0.0, f64::max);
        let offered = self.offered - excused;
        if offered * decay(&mut { self.aged }, now, WINDOW) < MIN_OFFERED {
            return 0.0;
        }
        ((offered - K * self.accepted) / (offered + 1.0)).clamp(0.0, MAX_DIVERTED)
    }

    fn age(&mut self, now: Instant) {
        if now >= self.aged + WINDOW / 32 {
            let kept = decay(&mut self.aged, now, WINDOW);
            self.offered *= kept;
            self.accepted *= kept;
            self.failures.iter_mut().for_each(|(_, count)| *count *= kept);
        }
    }
}
