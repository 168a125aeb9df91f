//! Which node gets a request, and whether another gets it next.
//!
//! This is policy alone: it takes `now` and a seeded generator, does no I/O, and holds the driver's
//! handles on nodes (`L`) and on services (`W`) without looking into them. `docs/scheduling.md` has the
//! rules.

mod breaker;
mod budget;
mod choose;
mod decay;
mod groups;
mod health;
mod keys;
mod lone;
mod outcome;
mod ranking;
mod rendezvous;
mod service;
mod settings;
mod spread;
mod survey;
#[cfg(test)]
mod tests;
mod throttle;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub use breaker::Symptom;
use fastrand::Rng;
use foldhash::HashMap;
pub(crate) use groups::Candidate;
pub(crate) use outcome::Outcome;
pub(crate) use rendezvous::Seed;
pub use settings::{NodeOrder, Placement};
pub use survey::NodeState;
use tindra_protocol::fleet::RegionShift;

pub(crate) use self::keys::NodeKey;
use self::{budget::Budget, groups::Groups, service::Service};
use self::{decay::decay, keys::GroupKey};

/// Nodes that one request may try.
pub(crate) const MAX_ATTEMPTS: usize = 3;
/// Services remembered. At the limit, the half that has been idle the longest is forgotten.
const MAX_SERVICES: usize = 65_536;
const FORGET_AFTER: Duration = Duration::from_secs(600);
const REFRESH_AFTER: Duration = Duration::from_secs(1);

/// What a request is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    /// The service, less its release, so that upgrading a node moves nothing.
    pub(crate) service: Seed,
    pub(crate) site: Seed,
}

/// What one request has tried so far.
pub(crate) struct RetryState {
    job: Job,
    /// The region and fleet that it drew.
    wanted: (Seed, Seed),
    failed: Vec<(Attempt, Outcome)>,
}

/// A request on one node. It must come back through [`Placer::finish`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt {
    pub(crate) node: NodeKey,
    group: GroupKey,
    pub(crate) began: Instant,
    /// The node should have had an instance ready, so the wait is load and not a start.
    warm: bool,
}

pub(crate) struct Placer<L, W> {
    settings: Placement,
    fleet: Groups<L>,
    services: HashMap<Seed, Service<W>>,
    budget: Budget<100>,
    rng: Rng,
    swept: Instant,
}

impl<L, W> Placer<L, W> {
    pub(crate) fn new(settings: Placement, region: &str, rng: Rng, now: Instant) -> Self {
        let (fleet, services) = (Groups::new(region), HashMap::default());
        Self { settings, fleet, services, budget: Budget::FULL, rng, swept: now }
    }

    /// Returns the nodes that begin to ramp, which should be warmed.
    pub(crate) fn set_nodes(
        &mut self,
        nodes: Vec<Candidate<L>>,
        shares: &BTreeMap<String, u32>,
        shifts: &[RegionShift],
        now: Instant,
    ) -> Vec<NodeKey> {
        self.fleet.set(nodes, shares, shifts, now)
    }

    pub(crate) fn route(&self, node: NodeKey) -> Option<&L> {
        self.fleet.nodes.get(node).map(|node| &node.is.route)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeKey, &Candidate<L>)> {
        self.fleet.nodes.iter().map(|(key, node)| (key, &node.is))
    }

    /// Places a new request, unless there is no node. `work` is asked for once a second at most.
    pub(crate) fn begin(
        &mut self,
        job: Job,
        work: impl Fn() -> W,
        now: Instant,
    ) -> Option<(RetryState, Attempt)> {
        let wanted = self.fleet.draw(&mut self.rng)?;
        if now >= self.swept + FORGET_AFTER || self.services.len() >= MAX_SERVICES {
            self.sweep(now);
        }
        let service = self.services.entry(job.service).or_insert_with(|| Service::new(work(), now));
        if now >= service.refreshed + REFRESH_AFTER {
            (service.work, service.refreshed) = (work(), now);
            service.places.retain(|place| self.fleet.groups.contains_key(place.group));
        }
        service.count(1, now);
        service.budget.earn(self.settings.retry_percent);
        self.budget.earn(self.settings.retry_percent);

        let retries = RetryState { job, wanted, failed: Vec::new() };
        let attempt = self.choose(&retries, now)?;
        Some((retries, attempt))
    }

    /// Places a request again after its last attempt failed, if that is safe and within the budgets.
    ///
    /// Moving off a node that took no connection or is silent adds no load, so it is free. Any other
    /// retry is paid for by the edge and by the service, so that one service cannot spend it all.
    pub(crate) fn retry(
        &mut self,
        retries: &RetryState,
        repeatable: bool,
        now: Instant,
    ) -> Option<Attempt> {
        let &(last, outcome) = retries.failed.last()?;
        if retries.failed.len() >= MAX_ATTEMPTS || !outcome.allows_retry(repeatable) {
            return None;
        }
        let gone = self.fleet.nodes.get(last.node).is_none_or(|node| node.breaker.is_silent());
        if gone || outcome == Outcome::Unsent {
            return self.choose(retries, now);
        }
        if !self.budget.has_one() || !self.services.get(&retries.job.service)?.budget.has_one() {
            return None;
        }
        let attempt = self.choose(retries, now)?;
        self.budget.spend();
        self.services.get_mut(&retries.job.service)?.budget.spend();
        Some(attempt)
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = now;
        self.services.retain(|_, service| now < service.last_request + FORGET_AFTER);
        if self.services.len() >= MAX_SERVICES {
            let mut by_age: Vec<_> =
                self.services.iter().map(|(key, service)| (service.last_request, *key)).collect();
            for (_, key) in by_age.select_nth_unstable(MAX_SERVICES / 2).0 {
                self.services.remove(key);
            }
        }
    }
}
