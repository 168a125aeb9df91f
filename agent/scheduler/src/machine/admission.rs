//! Moves a service's waiting requests along: held, then admitted, then running, or else refused.

use std::time::Duration;

use super::Scheduler;
use crate::api::{Action, InstanceKey, Refusal, ServiceKey};
use crate::service::Waiter;
use crate::time::{NEVER, Nanos, SECOND, after, nanos};

/// A service that is not growing may queue this much work for its instances.
const LONGEST_BACKLOG: Nanos = SECOND;

impl<W> Scheduler<W> {
    /// Whether the overload control lets one more request of this service in. One with no serving
    /// instance is waiting for a start, which is not congestion.
    pub(super) fn admits(&self, key: ServiceKey) -> bool {
        let service = &self.services[key];
        let Some(overload) = self.config.overload.as_ref().filter(|_| service.serving > 0) else {
            return true;
        };
        let allowance = u64::from(overload.allowance);
        !self.is_swamped(key, allowance)
            && self.limiter.admits(
                service.tenant,
                &service.flow,
                service.load(),
                allowance,
                self.now,
            )
    }

    /// Instances are single-threaded, so a service can be swamped on a host with idle cores. It
    /// never is until one admitted request waits, so holding the rest leaves no place unused.
    fn is_swamped(&self, key: ServiceKey, allowance: u64) -> bool {
        let service = &self.services[key];
        let mut queued = service.queues.admitted.len() as u64;
        if queued == 0 || service.starting > 0 {
            return false;
        }
        // Requests also queue inside instances. A service that can grow needs its own queue to do so.
        if service.serving >= self.config.max_instances {
            queued = queued.max(service.flow.excess());
        }
        let backlog = service.time_to_clear(queued, self.config.concurrency);
        queued >= allowance && backlog.is_some_and(|backlog| backlog > LONGEST_BACKLOG)
    }

    /// The refusal due to a service that has nothing to serve with, and may not start anything.
    pub(super) fn crash_loop(&self, key: ServiceKey) -> Option<Refusal> {
        let service = &self.services[key];
        let until = service
            .breaker
            .open_until(self.now)
            .filter(|_| service.serving + service.starting == 0)?;
        Some(Refusal::CrashLoop { retry_after: Duration::from_nanos(until - self.now) })
    }

    pub(super) fn count_load(&mut self, key: ServiceKey) {
        let service = &mut self.services[key];
        let load = service.load();
        self.limiter.set_load(service.tenant, &mut service.flow, load);
    }

    /// Serves and refuses what it can, and returns when to look at the queues again.
    pub(super) fn review_queues(&mut self, key: ServiceKey) -> Nanos {
        self.count_load(key);
        self.admit(key);
        self.serve(key);
        // Serving has shortened the admitted queue, which may make way for more.
        self.admit(key);
        self.serve(key);
        if let Some(refusal) = self.crash_loop(key) {
            let refused = self.services[key].queues.take_all();
            self.actions.extend(refused.map(|waiter| Action::Refuse { waiter, refusal }));
        }
        let next = self.shed(key).min(self.expire(key));
        self.count_load(key);
        let service = &mut self.services[key];
        self.limiter.set_waiting(
            service.tenant,
            &mut service.counted_waiting,
            service.queues.len(),
        );
        next
    }

    fn admit(&mut self, key: ServiceKey) {
        let target = self.config.overload.map_or(0, |overload| nanos(overload.target));
        while !self.services[key].queues.held.is_empty() && self.admits(key) {
            let service = &mut self.services[key];
            let held = &mut service.queues.held;
            let newest_first =
                service.codel.newest_first(held.len(), service.flow.responses_in(target), self.now);
            service.queues.admitted.extend(if newest_first {
                held.pop_back()
            } else {
                held.pop_front()
            });
            self.count_load(key);
        }
    }

    fn serve(&mut self, key: ServiceKey) {
        while !self.services[key].queues.nested.is_empty()
            && let Some(instance) = self.place_for_nested(key)
            && let Some(waiter) = self.services[key].queues.nested.pop_front()
        {
            self.run(waiter, instance, true);
        }
        while !self.services[key].queues.admitted.is_empty() {
            self.spread(key);
            let place =
                self.services[key].open.last().copied().or_else(|| self.enlist_standby(key));
            let Some(instance) = place else { break };
            let Some(waiter) = self.services[key].queues.admitted.pop_front() else { break };
            self.run(waiter, instance, false);
        }
    }

    fn run(&mut self, waiter: Waiter<W>, instance: InstanceKey, nested: bool) {
        let waited_for_start = waiter.arrived < self.instances[instance].awaited_until;
        let (grant, _) = self.grant(instance, nested);
        self.actions.push_back(Action::Run { waiter: waiter.handle, grant, waited_for_start });
    }

    fn shed(&mut self, key: ServiceKey) -> Nanos {
        let Some(overload) = &self.config.overload else { return NEVER };
        let service = &mut self.services[key];
        while let Some(oldest) = service.queues.held.front() {
            let at = service.codel.shed_at(oldest.arrived, overload, self.now);
            if at > self.now {
                // Look again within a target anyway: other services' responses also make room.
                return at
                    .min(after(oldest.arrived.max(self.now), overload.target))
                    .max(self.now + 1);
            }
            service.codel.shed(overload, self.now);
            let shed = service.queues.held.pop_front();
            self.actions.extend(
                shed.map(|shed| Action::Refuse {
                    waiter: shed.handle,
                    refusal: Refusal::OVERLOADED,
                }),
            );
        }
        service.codel.emptied();
        NEVER
    }

    fn expire(&mut self, key: ServiceKey) -> Nanos {
        let service = &mut self.services[key];
        let mut next = NEVER;
        if service.starting > 0 {
            return next;
        }
        let expiry = |waiter: &Waiter<W>| {
            after(waiter.arrived.max(service.last_start), self.config.queue_timeout)
        };
        for queue in [&mut service.queues.nested, &mut service.queues.admitted] {
            // A request that has just come gets its chance of a start, even with a timeout of zero.
            while let Some(late) = queue.pop_front_if(|waiter| expiry(waiter) < self.now) {
                service.last_active = self.now;
                self.actions.push_back(Action::Refuse {
                    waiter: late.handle,
                    refusal: Refusal::OVERLOADED,
                });
            }
            next = next.min(queue.front().map_or(NEVER, |waiter| expiry(waiter).saturating_add(1)));
        }
        next
    }
}
