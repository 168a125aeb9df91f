//! Retires instances by request count and age, without any request noticing.
//!
//! An instance is *worn* once it will be spent within a few start times, and a successor starts.
//! When it is *spent*, the successor takes its place. Until one is ready it goes on serving.

use super::Scheduler;
use crate::api::{InstanceKey, ServiceKey};
use crate::instance::Phase;
use crate::service::Service;
use crate::time::{NEVER, Nanos, after, nanos};

/// A replacement begins this many start times ahead, to allow for a slow start or a rising rate.
const LEAD_STARTS: u64 = 3;

impl<W> Scheduler<W> {
    /// Takes up to a tenth off a limit, so that instances started together do not retire together.
    pub(super) fn jitter(&mut self, limit: u64) -> u64 {
        limit - self.rng.u64(0..=limit / 10)
    }

    pub(super) fn replacement_lead(&self, service: &Service<W>) -> Nanos {
        self.expected_start(service).saturating_mul(LEAD_STARTS)
    }

    /// Counts a request against the instance, and tells whether that changed nothing else.
    pub(super) fn wear(&mut self, key: InstanceKey) -> bool {
        let mut routine = true;
        if self.instances[key].served == 0
            && let Some(age) = self.config.max_age
        {
            self.instances[key].spent_at = self.now.saturating_add(self.jitter(nanos(age)));
            routine = false;
        }
        let service = &self.services[self.instances[key].service];
        let instance = &mut self.instances[key];
        instance.served += 1;
        if self.config.max_requests.is_none() {
            return routine;
        }
        // The fixed part covers a service too slow for its rate to show.
        let coming =
            service.arrivals.count() + service.queues.len() as u64 + 1 + instance.quota / 16;
        if !instance.worn && instance.quota.saturating_sub(instance.served) <= coming {
            instance.worn = true;
            routine = false;
        }
        if instance.served == instance.quota {
            instance.spent_at = instance.spent_at.min(self.now);
            self.review_wear(key);
            routine = false;
        }
        routine
    }

    /// Retires a serving instance if its time has come, and returns when to look again.
    pub(super) fn review_wear(&mut self, key: InstanceKey) -> Nanos {
        let instance = &self.instances[key];
        if instance.phase != Phase::Serving || instance.spent_at == NEVER {
            return NEVER;
        }
        let worn_at = instance
            .spent_at
            .saturating_sub(self.replacement_lead(&self.services[instance.service]));
        let overdue_at = after(instance.spent_at, self.config.extension);
        let last_moment = after(overdue_at, self.config.extension);
        let retire_at = match instance.successor.map(|successor| self.instances[successor].phase) {
            Some(Phase::Standby) => instance.spent_at,
            Some(_) => NEVER,
            // The extra nanosecond lets a replacement begin even when the extension is zero.
            None => last_moment.saturating_add(1),
        };
        let moments = [worn_at, overdue_at, retire_at];
        self.instances[key].worn |= worn_at <= self.now;
        if retire_at <= self.now {
            self.set_phase(
                key,
                Phase::Draining { until: after(self.now, self.config.drain_timeout) },
            );
            return NEVER;
        }
        moments.into_iter().filter(|&at| at > self.now).min().unwrap_or(NEVER)
    }

    /// The instance most in need of a successor.
    pub(super) fn most_worn(&self, key: ServiceKey) -> Option<InstanceKey> {
        let worn = self.services[key]
            .instances
            .iter()
            .filter(|&&key| self.instances[key].needs_successor());
        worn.copied().min_by_key(|&key| self.instances[key].spent_at)
    }

    /// Puts a ready replacement to work beside its predecessor, rather than have requests wait.
    pub(super) fn enlist_standby(&mut self, key: ServiceKey) -> Option<InstanceKey> {
        let service = &self.services[key];
        if service.serving + service.starting >= self.config.max_instances {
            return None;
        }
        let standby = service
            .instances
            .iter()
            .copied()
            .find(|&key| self.instances[key].phase == Phase::Standby)?;
        self.set_phase(standby, Phase::Serving);
        Some(standby)
    }
}
