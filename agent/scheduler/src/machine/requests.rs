//! Events in the life of a request. For a warm one, each takes constant time and emits no action.

use std::time::Instant;

use super::Scheduler;
use crate::api::{Arrival, Grant, InstanceKey, Refusal, ServiceKey, Ticket};
use crate::instance::{Phase, Rest};
use crate::service::{Service, Waiter};

impl<W> Scheduler<W> {
    /// Takes a request, and calls `waiter` if it has to wait. A `nested` request is one that a
    /// running request depends on: it is not shed, and takes a place even in a full instance.
    pub fn arrive(
        &mut self,
        service: ServiceKey,
        nested: bool,
        now: Instant,
        waiter: impl FnOnce() -> W,
    ) -> Arrival {
        self.set_time(now);
        let key = service;
        if !self.services.contains_key(key) || (self.shutting_down && !nested) {
            return Arrival::Refuse(Refusal::OVERLOADED);
        }
        self.record_arrival(key);
        self.spread(key);

        let service = &self.services[key];
        let place = if nested {
            self.place_for_nested(key)
        } else {
            service.open.last().copied().filter(|_| service.queues.is_empty() && self.admits(key))
        };
        if let Some(instance) = place {
            let (grant, routine) = self.grant(instance, nested);
            if !routine {
                self.advance(key);
            }
            return Arrival::Run(grant);
        }

        if let Some(refusal) = self.crash_loop(key) {
            return Arrival::Refuse(refusal);
        }
        if !nested
            && !self.limiter.has_queue_room(
                service.tenant,
                service.queues.len(),
                self.config.max_waiting,
            )
        {
            return Arrival::Refuse(Refusal::OVERLOADED);
        }
        self.tickets += 1;
        let queues = &mut self.services[key].queues;
        let queue = if nested { &mut queues.nested } else { &mut queues.held };
        queue.push_back(Waiter { number: self.tickets, arrived: self.now, handle: waiter() });
        self.advance(key);
        Arrival::Wait(Ticket { service: key, number: self.tickets })
    }

    /// Drops a waiting request. If its outcome is already among the actions, that outcome stands.
    pub fn cancel(&mut self, ticket: Ticket, now: Instant) {
        self.set_time(now);
        let Some(service) = self.services.get_mut(ticket.service) else { return };
        if service.queues.remove(ticket.number).is_some() {
            service.last_active = self.now;
            self.advance(ticket.service);
        }
    }

    /// The response head has come. What is left of the request no longer counts as load.
    pub fn responded(&mut self, grant: &mut Grant, now: Instant) {
        self.set_time(now);
        let Some(service) = self.services.get_mut(grant.service) else { return };
        service.breaker.succeed();
        service.has_answered = true;
        if std::mem::take(&mut grant.limited) {
            service.unanswered -= 1;
            let full = service.serving >= self.config.max_instances && service.open.is_empty();
            let saturated = full || self.limiter.is_saturated(self.now);
            service.flow.record(self.now - grant.granted_at, saturated, self.now);
            let held = !service.queues.held.is_empty();
            self.count_load(grant.service);
            if held {
                self.advance(grant.service);
            }
        }
    }

    /// The response is an event stream or a WebSocket. It is mostly idle, so it gives up its place.
    pub fn streaming(&mut self, grant: &mut Grant, now: Instant) {
        self.set_time(now);
        let Some(instance) = self.instances.get_mut(grant.instance) else { return };
        let (service, concurrency) = (&mut self.services[grant.service], self.config.concurrency);
        let was_full = instance.free_places(concurrency) == 0;
        (grant.is_stream, instance.streams) = (true, instance.streams + 1);
        service.run_time.record(self.now - grant.granted_at);
        if was_full && instance.free_places(concurrency) > 0 && instance.phase == Phase::Serving {
            service.open.push(grant.instance);
        }
        self.advance(grant.service);
    }

    /// The response has ended, failed or been abandoned. Its instance may be gone by now.
    pub fn finished(&mut self, grant: Grant, now: Instant) {
        self.set_time(now);
        let key = grant.service;
        let Some(service) = self.services.get_mut(key) else { return };
        service.in_flight -= 1;
        service.unanswered -= u32::from(grant.limited);
        service.last_active = self.now;
        if !grant.is_stream {
            service.run_time.record(self.now - grant.granted_at);
        }
        let mut routine = service.queues.is_empty() && !self.shutting_down;
        let mut idle = false;
        if let Some(instance) = self.instances.get_mut(grant.instance) {
            let was_full = instance.free_places(self.config.concurrency) == 0;
            instance.in_flight -= 1;
            instance.streams -= u32::from(grant.is_stream);
            instance.idle_since = self.now;
            if instance.phase == Phase::Serving {
                idle = instance.in_flight == 0;
                if was_full && instance.free_places(self.config.concurrency) > 0 {
                    service.open.push(grant.instance);
                }
            } else {
                routine = false;
            }
        } else {
            routine = false;
        }
        self.count_load(key);

        if idle && self.search_again.is_some() {
            self.offer_memory(grant.instance);
            routine = false;
        }
        if !routine {
            self.advance(key);
        } else if idle {
            // Under steady traffic the timer is already set for an earlier moment.
            let service = &self.services[key];
            let due = self.now + self.settle_after().min(self.keeper.stay(&service.usage).until);
            if due < service.timer {
                self.set_timer(key, due);
            }
        }
    }

    fn record_arrival(&mut self, key: ServiceKey) {
        let lead = self.replacement_lead(&self.services[key]);
        let service = &mut self.services[key];
        let pause = if service.is_quiet() { self.now - service.last_active } else { 0 };
        self.keeper.record(&mut service.usage, pause, self.now);
        service.arrivals.record(lead, self.now);
        service.prewarmed = false;
    }

    /// Puts the least busy instance next in line, while requests queue inside them on a saturated
    /// node. Otherwise the few that the limit admits would all go to one, and leave cores idle.
    pub(super) fn spread(&mut self, key: ServiceKey) {
        let Service { open, flow, .. } = &mut self.services[key];
        if open.len() > 1
            && flow.has_excess()
            && self.limiter.is_saturated(self.now)
            && let Some(least) =
                (0..open.len()).min_by_key(|&index| self.instances[open[index]].in_flight)
        {
            open[least..].rotate_left(1);
        }
    }

    /// The instance next in line, or else the least busy live one, even if it is on its way out:
    /// the parent request may be what keeps its memory from a new instance.
    pub(super) fn place_for_nested(&self, key: ServiceKey) -> Option<InstanceKey> {
        let service = &self.services[key];
        service.open.last().copied().or_else(|| {
            let live = service.instances.iter().map(|&key| (key, &self.instances[key])).filter(
                |(_, instance)| {
                    instance.phase == Phase::Serving
                        || (instance.in_flight > 0 && instance.phase != Phase::Stopping)
                },
            );
            live.min_by_key(|(_, instance)| (instance.phase != Phase::Serving, instance.in_flight))
                .map(|(key, _)| key)
        })
    }

    /// Gives a request a place, and tells whether that was routine, so that no review is needed.
    pub(super) fn grant(&mut self, key: InstanceKey, nested: bool) -> (Grant, bool) {
        self.end_speculation(key, true);
        let instance = &mut self.instances[key];
        let service_key = instance.service;
        let service = &mut self.services[service_key];
        let rest = instance.rest;
        instance.rest = match rest {
            Rest::Settling | Rest::Interrupted => Rest::Interrupted,
            Rest::Active | Rest::Settled | Rest::Frozen => Rest::Active,
        };
        instance.in_flight += 1;
        instance.stamp = self.keeper.stamp();
        if instance.free_places(self.config.concurrency) == 0 && service.open.last() == Some(&key) {
            service.open.pop();
        }
        service.in_flight += 1;
        service.unanswered += u32::from(!nested);
        self.count_load(service_key);
        let routine = self.wear(key);
        let thaw = rest == Rest::Frozen;
        (
            Grant {
                instance: key,
                thaw,
                service: service_key,
                granted_at: self.now,
                limited: !nested,
                is_stream: false,
            },
            routine,
        )
    }
}
