//! Hands out memory and start slots in the start order, and takes memory back when it runs out.
//!
//! Nothing overtakes the first service in the order, so a large one cannot be starved by small ones.

use std::cmp::Reverse;

use super::Scheduler;
use crate::api::{InstanceKey, ServiceKey};
use crate::instance::{Instance, Phase};
use crate::policy::order::{Claim, Need};
use crate::time::{MILLISECOND, Nanos, SECOND, nanos};

/// How long an instance has to settle when its memory is wanted.
const YIELD_WITHIN: Nanos = SECOND;
/// A fruitless search for memory is repeated after this long, or when an instance falls idle.
const SEARCH_EVERY: Nanos = 50 * MILLISECOND;

/// How long a service with no instance waits before another's streams are ended for it.
const CUT_STREAMS_AFTER: Nanos = 2 * SECOND;
/// The same for requests of any kind, at the least.
const CUT_SPARES_AFTER: Nanos = 20 * SECOND;

/// What evicting an instance disturbs, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    /// It was started for a request that has not come.
    Speculative,
    /// It has settled, and can stop at once.
    None,
    /// It is a ready replacement, which will have to be started again.
    Standby,
    /// It was in use a moment ago, and may have background work.
    Recent,
    /// It has requests, and its service has other instances.
    Busy,
    /// It has requests, and the service's next ones will have to wait their turn.
    Sole,
}

impl<W> Scheduler<W> {
    pub(super) fn dispatch(&mut self) {
        while self.free_slots() > 0
            && let Some((key, claim)) = self.first_claim()
        {
            // One instance at a time may go over the budget, where waiting would stall a request
            // that itself holds memory, or leave a spent instance with no way to retire.
            let overdraw = claim.need == Need::Urgent && !self.host_is_short;
            let charge = if overdraw { 0 } else { self.services[key].memory_mib };
            // The one that is over the budget may itself be waiting for this one.
            let is_stuck = overdraw && self.is_stuck(key);
            if !is_stuck && self.memory_mib + charge > self.config.memory_mib {
                return self.make_room(key, claim);
            }
            self.order.served(claim, self.now);
            self.launch(key, if claim.replaces { self.most_worn(key) } else { None });
            self.review(key);
        }
        self.search_again = None;
    }

    /// Whether a nested request has waited longer than it takes any instance to yield. Even then, the node goes
    /// over its budget by three instances at most.
    fn is_stuck(&self, key: ServiceKey) -> bool {
        let oldest = self.services[key].queues.nested.front();
        oldest.is_some_and(|waiter| waiter.arrived + 2 * YIELD_WITHIN <= self.now)
            && self.memory_mib <= self.config.memory_mib + 2 * self.services[key].memory_mib
    }

    pub(super) fn has_spare_capacity(&self, memory_mib: u64) -> bool {
        self.free_slots() > 0
            && !self.host_is_short
            && self.first_claim().is_none()
            && self.memory_mib + memory_mib <= self.config.memory_mib
    }

    /// An instance has finished its last request while memory is short. It keeps its memory only
    /// if its service's next request goes before the first claim.
    pub(super) fn offer_memory(&mut self, key: InstanceKey) {
        let service_key = self.instances[key].service;
        let service = &self.services[service_key];
        let Some(next) = service.queues.admitted.front() else {
            self.search_again = Some(self.now);
            return;
        };
        if let Some((first, claim)) = self.first_claim()
            && first != service_key
            && self.shortfall(self.services[first].memory_mib) > 0
            && self.instances[key].pinned_until <= self.now
            && self.order.precedes(claim, next.arrived, service.cost(0), self.now)
        {
            self.set_phase(key, Phase::Yielding { until: self.now + YIELD_WITHIN });
        }
    }

    /// Evicts a quarter of the settled instances. What each really frees is unknown here, so the
    /// host's next report decides whether more must go.
    pub(super) fn relieve_host(&mut self) {
        let settled = self
            .instances
            .values()
            .filter(|it| self.harm(it).is_some_and(|harm| harm <= Harm::Standby));
        let memory_mib = settled.map(|instance| instance.memory_mib).sum::<u64>();
        self.evict(memory_mib.div_ceil(4), Harm::Standby, None);
    }

    fn free_slots(&self) -> usize {
        let slots = if self.host_is_short { 1 } else { self.config.start_slots };
        slots.saturating_sub(self.starting)
    }

    fn first_claim(&self) -> Option<(ServiceKey, Claim)> {
        let key = self.order.iter(self.now).next()?;
        Some((key, self.services[key].claim?))
    }

    /// How much must be evicted before `memory_mib` more will fit.
    fn shortfall(&self, memory_mib: u64) -> u64 {
        (self.memory_mib - self.releasing_mib + memory_mib).saturating_sub(self.config.memory_mib)
    }

    fn make_room(&mut self, key: ServiceKey, claim: Claim) {
        if self.search_again.is_some_and(|at| at > self.now) {
            return;
        }
        // Settled instances make way for as many claims as could start, so that stops overlap.
        let next = self.order.iter(self.now).take(self.free_slots());
        let wanted = self.shortfall(next.map(|key| self.services[key].memory_mib).sum());
        let all_fit = self.evict(wanted, Harm::None, Some(key));

        let worst = match claim.need {
            Need::Replacement => Harm::None,
            _ if self.now - claim.since < nanos(self.config.starvation) => Harm::Recent,
            _ if self.services[key].serving > 0 => Harm::Recent,
            _ => Harm::Sole,
        };
        let first_fits =
            all_fit || self.evict(self.shortfall(self.services[key].memory_mib), worst, Some(key));
        let first_fits = first_fits || self.cut_short_for(key, claim);
        self.search_again = (!first_fits).then_some(self.now + SEARCH_EVERY);
        if !first_fits {
            // An instance with a loan only looks busy.
            self.recall();
        }
    }

    /// A service with no instance always gets one in the end, at the cost of one that will not fall idle: first
    /// one that has only streams, whose clients reconnect, and at last one that its service has several of.
    fn cut_short_for(&mut self, key: ServiceKey, claim: Claim) -> bool {
        let waited = self.now.saturating_sub(claim.since);
        if self.services[key].serving > 0
            || claim.need == Need::Replacement
            || waited < CUT_STREAMS_AFTER
        {
            return false;
        }
        let is_last_chance =
            waited >= nanos(self.config.queue_timeout / 6 * 5).max(CUT_SPARES_AFTER);
        let candidates = self.instances.iter().filter_map(|(key, instance)| {
            let has_only_streams = instance.streams > 0 && instance.streams == instance.in_flight;
            let count = self.services[instance.service].instances.len();
            let is_live = matches!(instance.phase, Phase::Serving | Phase::Draining { .. });
            (is_live && (has_only_streams || (is_last_chance && count > 1))).then_some((
                !has_only_streams,
                Reverse(count),
                instance.in_flight,
                key,
            ))
        });
        if let Some((.., victim)) = candidates.min() {
            let service = self.instances[victim].service;
            self.stop(victim);
            self.review(service);
        }
        self.shortfall(self.services[key].memory_mib) == 0
    }

    fn harm(&self, instance: &Instance) -> Option<Harm> {
        match instance.phase {
            Phase::Standby => Some(Harm::Standby),
            Phase::Serving if instance.is_speculative && instance.pinned_until <= self.now => {
                Some(Harm::Speculative)
            }
            Phase::Serving if instance.is_settled() => Some(Harm::None),
            Phase::Serving if instance.pinned_until > self.now => None,
            Phase::Serving if instance.in_flight == 0 => Some(Harm::Recent),
            Phase::Serving if instance.streams > 0 => None,
            Phase::Serving => {
                // A busy instance is worth asking only if it has had a turn, and will finish in time.
                let service = &self.services[instance.service];
                let had_turn =
                    instance.awaited_until.max(instance.launched_at) + YIELD_WITHIN <= self.now;
                let quick =
                    service.run_time.get().is_some_and(|run_time| run_time < YIELD_WITHIN / 2);
                (had_turn && quick).then_some(if service.serving > 1 {
                    Harm::Busy
                } else {
                    Harm::Sole
                })
            }
            _ => None,
        }
    }

    /// Evicts up to `memory_mib`, the least harmful and least worth first, and none that belongs
    /// to `spare`. Tells whether it found that much.
    fn evict(&mut self, mut memory_mib: u64, worst: Harm, spare: Option<ServiceKey>) -> bool {
        if memory_mib == 0 {
            return true;
        }
        let candidates =
            self.instances.iter().filter(|(_, instance)| Some(instance.service) != spare);
        let mut candidates: Vec<_> = candidates
            .filter_map(|(key, instance)| {
                let harm = self.harm(instance).filter(|&harm| harm <= worst)?;
                let service = &self.services[instance.service];
                Some((
                    harm,
                    self.keeper.worth(
                        &service.usage,
                        instance,
                        self.expected_start(service),
                        self.now,
                    ),
                    key,
                ))
            })
            .collect();
        candidates
            .sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));
        for (harm, worth, key) in candidates {
            // The review that follows each eviction may have put a later candidate to use.
            let instance = &self.instances[key];
            if self.harm(instance).is_none_or(|current| current > worst) {
                continue;
            }
            let service = instance.service;
            memory_mib = memory_mib.saturating_sub(instance.memory_mib);
            if harm == Harm::None {
                self.keeper.evicted(worth);
            }
            self.set_phase(key, Phase::Yielding { until: self.now + YIELD_WITHIN });
            self.review(service);
            if memory_mib == 0 {
                return true;
            }
        }
        false
    }
}
