//! Brings one service in line with the time. Each step returns when it next has something to do,
//! and the earliest of those becomes the service's timer.

use super::Scheduler;
use crate::api::{Action, InstanceKey, ServiceKey};
use crate::instance::{Phase, Rest};
use crate::policy::frozen::{FROZEN_FOR, FrozenSet};
use crate::policy::order::{Claim, Need};
use crate::policy::speculator::SPECULATIVE_STAY;
use crate::service::Queues;
use crate::time::{MILLISECOND, NEVER, Nanos, SECOND, after, nanos};

/// However soon room is expected, a request waits no longer than this before its service grows.
const GROWTH_TIMEOUT: Nanos = 50 * MILLISECOND;
/// An instance that could not yield its memory in time is left alone for this long.
const PINNED_FOR: Nanos = 10 * SECOND;

impl<W> Scheduler<W> {
    pub(super) fn review(&mut self, key: ServiceKey) {
        // Reviews change phases but never remove an instance, so these indices stay valid.
        let count = self.services[key].instances.len();
        for index in 0..count {
            let instance = self.services[key].instances[index];
            self.review_yield(instance);
            self.review_wear(instance);
        }
        let mut next = self.review_queues(key);
        for index in 0..count {
            let instance = self.services[key].instances[index];
            next = next.min(self.review_wear(instance)).min(self.review_rest(instance));
        }
        next = next
            .min(self.review_prewarm(key))
            .min(self.review_claim(key))
            .min(self.review_sleep(key));
        self.set_timer(key, next.max(self.now + 1));
        if self.services[key]
            .asleep_since
            .is_some_and(|since| after(since, self.config.forget_after) < self.now)
        {
            self.forget(key);
        }
    }

    fn review_yield(&mut self, key: InstanceKey) {
        let instance = &mut self.instances[key];
        if matches!(instance.phase, Phase::Yielding { until } if until <= self.now)
            && !instance.is_settled()
        {
            instance.pinned_until = self.now + PINNED_FOR;
            let service = &self.services[instance.service];
            let replaced = service.serving + service.starting >= self.config.max_instances;
            let until = after(self.now, self.config.drain_timeout);
            self.set_phase(key, if replaced { Phase::Draining { until } } else { Phase::Serving });
        }
    }

    /// Takes an instance with no requests through settling and freezing to its stop.
    fn review_rest(&mut self, key: InstanceKey) -> Nanos {
        let instance = &self.instances[key];
        let (leave_at, limit) = match instance.phase {
            Phase::Starting | Phase::Stopping => return NEVER,
            Phase::Serving if instance.in_flight > 0 => return NEVER,
            Phase::Serving => {
                let at = self.idle_expiry(key);
                (at, after(at.max(instance.idle_since), self.config.drain_timeout))
            }
            // A standby lasts as long as its predecessor.
            Phase::Standby => (NEVER, NEVER),
            Phase::Yielding { until } => (self.now, until),
            Phase::Draining { until } => (self.now, until),
        };
        let leaving = leave_at <= self.now;
        // Whatever the limit, an idle instance is asked to settle before it is stopped.
        let unasked = instance.in_flight == 0 && instance.rest == Rest::Active;
        if (leaving && instance.is_settled()) || (limit <= self.now && !unasked) {
            self.stop(key);
            return NEVER;
        }
        let settle_at = leave_at.min(instance.idle_since + self.settle_after());
        let freeze_at =
            self.config.freeze_after.map_or(NEVER, |spell| after(instance.idle_since, spell));
        let instance = &mut self.instances[key];
        match instance.rest {
            Rest::Active if unasked && settle_at <= self.now => {
                instance.rest = Rest::Settling;
                self.actions.push_back(Action::Settle { instance: key });
                limit
            }
            Rest::Active if unasked => settle_at,
            Rest::Active | Rest::Settling | Rest::Interrupted => limit,
            Rest::Settled if freeze_at <= self.now => {
                instance.rest = Rest::Frozen;
                self.actions.push_back(Action::Freeze { instance: key });
                leave_at
            }
            Rest::Settled => freeze_at.min(leave_at),
            Rest::Frozen => leave_at,
        }
    }

    /// When an idle serving instance should go.
    fn idle_expiry(&self, key: InstanceKey) -> Nanos {
        let instance = &self.instances[key];
        let service = &self.services[instance.service];
        if self.shutting_down {
            return instance.idle_since;
        }
        let stay = self.keeper.stay(&service.usage);
        if instance.is_speculative {
            return instance.idle_since + SPECULATIVE_STAY.min(nanos(self.config.idle_timeout));
        }
        let since = instance.idle_since.min(service.last_active);
        match stay.gap {
            Some((from, _)) if !service.prewarmed => since + from,
            _ => since.saturating_add(stay.until),
        }
    }

    /// Starts an instance ahead of an expected request, if that takes nothing from anybody.
    fn review_prewarm(&mut self, key: ServiceKey) -> Nanos {
        let service = &self.services[key];
        let stay = self.keeper.stay(&service.usage);
        let Some((_, needed)) = stay.gap else { return NEVER };
        if service.prewarmed
            || !service.is_quiet()
            || !service.instances.is_empty()
            || self.shutting_down
        {
            return NEVER;
        }
        let at = (service.last_active + needed).saturating_sub(self.expected_start(service));
        if at > self.now {
            return at;
        }
        let wanted = self.now - service.last_active < stay.until
            && service.breaker.open_until(self.now).is_none();
        if wanted && self.has_spare_capacity(service.memory_mib) {
            self.launch(key, None);
        }
        self.services[key].prewarmed = true;
        NEVER
    }

    /// Decides whether the service should have another instance, and enters it in the start order.
    fn review_claim(&mut self, key: ServiceKey) -> Nanos {
        let service = &self.services[key];
        let retry_at = if service.serving > 0 { service.retry_at } else { 0 };
        let (claim, next) = match retry_at.max(service.breaker.open_until(self.now).unwrap_or(0)) {
            at if at > self.now => (None, at),
            _ => {
                let (growth, next) = self.growth_claim(key);
                let replacement = self.replacement_claim(key);
                (
                    replacement
                        .filter(|claim| claim.need == Need::Urgent)
                        .or(growth)
                        .or(replacement),
                    next,
                )
            }
        };
        self.order.update(key, &mut self.services[key].claim, claim);
        next
    }

    /// A sleeping service starts one instance however many wait, and a service at most doubles
    /// at a time: a crowd of quick requests is usually gone before a second start could end.
    fn growth_claim(&self, key: ServiceKey) -> (Option<Claim>, Nanos) {
        let service = &self.services[key];
        let start_time = self.expected_start(service);
        let claim = |need, since| {
            Some(Claim { need, replaces: false, since, cost: service.cost(start_time) })
        };
        if service.starting >= service.serving.max(1)
            || service.serving + service.starting >= self.config.max_instances
        {
            return (None, NEVER);
        }
        if let Some(nested) = service.queues.nested.front() {
            return (claim(Need::Urgent, nested.arrived), NEVER);
        }
        let Some(oldest) = service.queues.admitted.front() else { return (None, NEVER) };
        let coming = u64::from(service.starting) * u64::from(self.config.concurrency);
        if service.queues.admitted.len() as u64 <= coming
            || (self.host_is_short && service.serving > 0)
        {
            return (None, NEVER);
        }
        // Instances that are full of requests queueing for the CPU would only have to share it.
        let computing = service.flow.has_excess() && service.unanswered > service.in_flight / 2;
        if computing && service.serving > 0 && self.limiter.is_saturated(self.now) {
            return (None, self.now + GROWTH_TIMEOUT);
        }
        let room_soon =
            service.expected_wait(self.config.concurrency).is_some_and(|wait| wait < start_time);
        let impatient_at = oldest.arrived.max(service.last_start) + start_time.min(GROWTH_TIMEOUT);
        if room_soon && impatient_at > self.now {
            return (None, impatient_at);
        }
        (claim(Need::Demand, oldest.arrived), NEVER)
    }

    fn replacement_claim(&self, key: ServiceKey) -> Option<Claim> {
        let worn = &self.instances[self.most_worn(key)?];
        if self.shutting_down || (self.host_is_short && worn.spent_at > self.now) {
            return None;
        }
        let overdue = worn.spent_at.saturating_add(nanos(self.config.extension)) <= self.now;
        let need = if overdue { Need::Urgent } else { Need::Replacement };
        Some(Claim { need, replaces: true, since: worn.spent_at, cost: 0 })
    }

    fn review_sleep(&mut self, key: ServiceKey) -> Nanos {
        let service = &mut self.services[key];
        if !service.is_quiet() || !service.instances.is_empty() {
            if let Some(since) = service.asleep_since.take() {
                self.sleepers.remove(&(since, key));
            }
            return NEVER;
        }
        let since = service.asleep_since.unwrap_or_else(|| self.fall_asleep(key));
        let forget_at = after(since, self.config.forget_after).saturating_add(1);
        if since + FROZEN_FOR > self.now {
            return forget_at.min(since + FROZEN_FOR);
        }
        self.drop_frozen(key);
        forget_at
    }

    /// Returns the time.
    fn fall_asleep(&mut self, key: ServiceKey) -> Nanos {
        // It still has one if the requests that woke it gave up before anything started.
        self.drop_frozen(key);
        let service = &mut self.services[key];
        (service.queues, service.instances, service.open) = (Queues::new(), Vec::new(), Vec::new());
        service.asleep_since = Some(self.now);
        self.sleepers.insert((self.now, key));
        if std::mem::take(&mut service.has_answered) {
            service.usage.count_wake(self.now);
        }

        let memory_mib = FrozenSet::charge(service.memory_mib);
        if !(self.shutting_down || self.host_is_short)
            && service.breaker.open_until(self.now).is_none()
            && let Some(worth) = self.keeper.worth_asleep(&service.usage, memory_mib)
            && let Some(displaced) = self.frozen.offer(key, worth, memory_mib)
        {
            self.actions
                .extend(displaced.into_iter().map(|service| Action::DropFrozen { service }));
            self.actions.push_back(Action::KeepFrozen { service: key, memory_mib });
        }
        self.now
    }
}
