//! Speculative starts: an instance for a request that is likely, and has not come yet.

use std::time::Instant;

use super::Scheduler;
use crate::api::{InstanceKey, ServiceKey, Speculation};

impl<W> Scheduler<W> {
    /// Whether the node has capacity to spare for a speculative start. A no is counted as a refusal.
    pub fn may_speculate(&mut self, memory_mib: u64, now: Instant) -> bool {
        self.set_time(now);
        let allowed = !self.shutting_down
            && self.has_spare_capacity(memory_mib)
            && self.starting < self.config.start_slots.div_ceil(2)
            && !self.limiter.is_saturated(self.now)
            && self.speculator.allows(self.config.memory_mib, self.now);
        self.speculator.counts.refused += u64::from(!allowed);
        allowed
    }

    /// Starts an instance of a sleeping service, if that takes nothing from anybody.
    pub fn speculate(&mut self, key: ServiceKey, now: Instant) {
        self.set_time(now);
        let Some(service) = self.services.get(key) else { return };
        let memory_mib = service.memory_mib;
        if service.asleep_since.is_some()
            && service.retry_at <= self.now
            && service.breaker.open_until(self.now).is_none()
            && self.may_speculate(memory_mib, now)
        {
            let instance = self.launch(key, None);
            self.instances[instance].is_speculative = true;
            self.speculator.begin(memory_mib, self.now);
            self.review(key);
        }
    }

    pub fn speculation(&self) -> Speculation {
        self.speculator.counts
    }

    /// The instance has got a request, or is gone.
    pub(super) fn end_speculation(&mut self, key: InstanceKey, was_used: bool) {
        let instance = &mut self.instances[key];
        if std::mem::take(&mut instance.is_speculative) {
            self.speculator.end(instance.memory_mib, was_used);
        }
    }
}
