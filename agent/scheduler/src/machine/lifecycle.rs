//! Events in the life of an instance, and the one place where its phase changes.

use std::time::Instant;

use super::Scheduler;
use crate::api::{Action, InstanceKey, ServiceKey};
use crate::instance::{Instance, Phase, Rest};

impl<W> Scheduler<W> {
    /// The instance is ready for requests.
    pub fn started(&mut self, instance: InstanceKey, now: Instant) {
        self.set_time(now);
        let key = instance;
        let Some(instance) = self.instances.get_mut(key).filter(|it| it.phase == Phase::Starting)
        else {
            return;
        };
        let service_key = instance.service;
        let service = &mut self.services[service_key];
        service.failed_starts = 0;
        service.start_time.record(self.now - instance.launched_at);
        self.start_time.record(self.now - instance.launched_at);
        instance.idle_since = self.now;
        instance.stamp = self.keeper.stamp();
        if instance.predecessor.is_none() {
            instance.awaited_until = self.now + 1;
            service.last_start = self.now;
            // Clients that gave up on a slow start may be back, and should find its result.
            if !service.prewarmed && !instance.is_speculative {
                service.last_active = self.now;
            }
        }
        let phase = match instance.predecessor {
            _ if instance.stop_requested => Phase::Stopping,
            Some(_) => Phase::Standby,
            None => Phase::Serving,
        };
        self.set_phase(key, phase);
        self.advance(service_key);
    }

    /// The start has failed and left nothing behind. Returns the requests that must fail with it:
    /// all that wait, unless the service has another instance for them.
    pub fn start_failed(
        &mut self,
        instance: InstanceKey,
        tenant_fault: bool,
        now: Instant,
    ) -> Vec<W> {
        self.set_time(now);
        let Some(failed) = self.instances.get(instance).filter(|it| it.phase == Phase::Starting)
        else {
            return Vec::new();
        };
        let key = failed.service;
        let service = &mut self.services[key];
        if tenant_fault {
            service.breaker.fail(failed.generation, self.config.crash_limit, self.now);
        }
        service.back_off(self.now);
        self.remove(instance);
        let service = &mut self.services[key];
        let hopeless = service.serving + service.starting == 0;
        let waiters = if hopeless { service.queues.take_all().collect() } else { Vec::new() };
        self.advance(key);
        waiters
    }

    /// Answers the instance's [`Action::Settle`].
    pub fn settled(&mut self, instance: InstanceKey, now: Instant) {
        self.set_time(now);
        let Some(instance) = self.instances.get_mut(instance) else { return };
        instance.rest = match instance.rest {
            Rest::Settling => Rest::Settled,
            Rest::Interrupted => Rest::Active,
            _ => return,
        };
        let key = instance.service;
        self.search_again = self.search_again.map(|_| self.now);
        self.advance(key);
    }

    /// The instance has died or broken a limit, and gets no more requests. No [`Action::Stop`]
    /// follows: the driver ends it and calls `stopped`. `crashed` blames the service.
    pub fn condemn(&mut self, instance: InstanceKey, crashed: bool, now: Instant) {
        self.set_time(now);
        let key = instance;
        let Some(instance) = self.instances.get_mut(key).filter(|it| it.phase != Phase::Stopping)
        else {
            return;
        };
        let service_key = instance.service;
        let service = &mut self.services[service_key];
        if crashed {
            service.breaker.fail(instance.generation, self.config.crash_limit, self.now);
        }
        if instance.predecessor.is_some() {
            service.back_off(self.now);
        }
        if instance.phase == Phase::Starting {
            instance.stop_requested = true;
        } else {
            self.set_phase(key, Phase::Stopping);
        }
        self.advance(service_key);
    }

    /// The instance is gone and its memory is free. Its grants must still be finished.
    pub fn stopped(&mut self, instance: InstanceKey, now: Instant) {
        self.set_time(now);
        if let Some(key) = self.instances.get(instance).map(|instance| instance.service) {
            self.remove(instance);
            self.advance(key);
        }
    }

    pub(super) fn launch(
        &mut self,
        service_key: ServiceKey,
        predecessor: Option<InstanceKey>,
    ) -> InstanceKey {
        self.frozen.remove(service_key);
        let quota = self.config.max_requests.map_or(u64::MAX, |requests| self.jitter(requests));
        let service = &mut self.services[service_key];
        let instance = Instance::new(
            service_key,
            service.memory_mib,
            quota,
            service.breaker.generation(),
            self.now,
        );
        let key = self.instances.insert(Instance { predecessor, ..instance });
        match predecessor {
            Some(predecessor) => self.instances[predecessor].successor = Some(key),
            None => service.starting += 1,
        }
        service.instances.push(key);
        self.starting += 1;
        self.memory_mib += service.memory_mib;
        self.actions.push_back(Action::Start { instance: key, service: service_key });
        key
    }

    pub(super) fn stop(&mut self, key: InstanceKey) {
        self.set_phase(key, Phase::Stopping);
        self.actions.push_back(Action::Stop { instance: key });
    }

    fn remove(&mut self, key: InstanceKey) {
        self.set_phase(key, Phase::Stopping);
        self.end_speculation(key, false);
        let Some(instance) = self.instances.remove(key) else { return };
        self.memory_mib -= instance.memory_mib;
        self.releasing_mib -= instance.memory_mib;
        let service = &mut self.services[instance.service];
        service.instances.retain(|&other| other != key);
        if service.instances.is_empty() {
            service.usage.unloaded();
        }
    }

    /// Keeps every count and link that depends on the phase in step with it.
    pub(super) fn set_phase(&mut self, key: InstanceKey, phase: Phase) {
        if self.services[self.instances[key].service].loans > 0 {
            self.recall();
        }
        let instance = &mut self.instances[key];
        let service = &mut self.services[instance.service];
        let old = std::mem::replace(&mut instance.phase, phase);
        match old {
            Phase::Starting => {
                self.starting -= 1;
                service.starting -= u32::from(instance.predecessor.is_none());
            }
            Phase::Serving => {
                service.serving -= 1;
                service.open.retain(|&other| other != key);
            }
            _ => {}
        }
        if phase == Phase::Serving {
            service.serving += 1;
            if instance.free_places(self.config.concurrency) > 0 {
                service.open.push(key);
            }
        }
        self.releasing_mib += u64::from(phase.is_releasing()) * instance.memory_mib;
        self.releasing_mib -= u64::from(old.is_releasing()) * instance.memory_mib;

        let successor = instance.successor.take();
        if let Some(predecessor) = instance.predecessor.take_if(|_| phase != Phase::Standby) {
            self.instances[predecessor].successor = None;
        }
        // An instance that stops serving, for whatever reason, leaves its place to its successor.
        if let Some(key) = successor {
            let successor = &mut self.instances[key];
            successor.predecessor = None;
            if successor.phase == Phase::Starting {
                service.starting += 1;
            } else {
                successor.idle_since = service.last_active;
                self.set_phase(key, Phase::Serving);
            }
        }
    }
}
