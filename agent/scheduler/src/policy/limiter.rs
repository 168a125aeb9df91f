//! The adaptive in-flight limit.
//!
//! As in BBR, a service's pipe is its best throughput times its lowest latency: the requests it
//! can have in flight with none of them queueing. It is measured per service, because one node
//! runs functions that take a millisecond beside functions that wait a minute on a database.
//! Requests beyond twice the pipe, in a service whose latency has risen, are its *excess*. While
//! the CPU is saturated the node has one allowance for excess, which tenants share equally.

use std::collections::HashMap;

use slotmap::SlotMap;

use crate::time::{MILLISECOND, NEVER, Nanos, SECOND};

/// Responses are averaged over buckets at least this long.
const BUCKET: Nanos = 100 * MILLISECOND;
/// The best figures are those of the current window and the one before.
const WINDOW: Nanos = 5 * SECOND;
/// The limit outlasts saturation by this long, so that shedding does not switch it off.
const HOLD: Nanos = SECOND;

slotmap::new_key_type! { pub(crate) struct TenantKey; }

/// Throughput and latency of one service, up to the response head.
#[derive(Debug)]
pub(crate) struct Flow {
    bucket_start: Nanos,
    responses: u64,
    latency_sum: Nanos,
    window_start: Nanos,
    best_per_second: [u64; 2],
    best_latency: [Nanos; 2],
    /// Twice the pipe while latency is inflated, and unbounded otherwise.
    ceiling: u64,
    /// Its instances wait more than they compute, so its latency says nothing of queueing.
    is_waiting: bool,
    /// Its excess as the node's and the tenant's totals have it.
    excess: u64,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            bucket_start: 0,
            responses: 0,
            latency_sum: 0,
            window_start: 0,
            best_per_second: [0; 2],
            best_latency: [NEVER; 2],
            ceiling: u64::MAX,
            is_waiting: false,
            excess: 0,
        }
    }
}

impl Flow {
    /// Returns whether that is a change.
    pub(crate) fn set_waiting(&mut self, is_waiting: bool) -> bool {
        std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting
    }

    fn limit(&self) -> u64 {
        if self.is_waiting { u64::MAX } else { self.ceiling }
    }

    pub(crate) fn record(&mut self, latency: Nanos, saturated: bool, now: Nanos) {
        self.record_many(1, latency, now, saturated, now);
    }

    /// Responses that came between `since` and now, and whose latencies add up to `latency`.
    pub(crate) fn record_many(
        &mut self,
        responses: u64,
        latency: Nanos,
        since: Nanos,
        saturated: bool,
        now: Nanos,
    ) {
        if responses == 0 {
            return;
        }
        if self.responses > 0 && now - self.bucket_start >= BUCKET {
            self.close_bucket(saturated, now);
        }
        self.bucket_start = if self.responses == 0 { since } else { self.bucket_start.min(since) };
        self.responses += responses;
        self.latency_sum = self.latency_sum.saturating_add(latency);
    }

    fn close_bucket(&mut self, saturated: bool, now: Nanos) {
        let latency = self.latency_sum / self.responses;
        let per_second = self.responses.saturating_mul(SECOND).div_ceil(now - self.bucket_start);
        (self.responses, self.latency_sum) = (0, 0);
        if now - self.window_start >= WINDOW {
            self.window_start = now;
            self.best_per_second = [0, self.best_per_second[0]];
            // Under saturation every sample includes queueing. Taking those for the baseline
            // would raise the limit, and so the next baseline, without end.
            if !saturated {
                self.best_latency = [NEVER, self.best_latency[0]];
            }
        }
        self.best_per_second[0] = self.best_per_second[0].max(per_second);
        self.best_latency[0] = self.best_latency[0].min(latency);
        let baseline = self.best_latency[0].min(self.best_latency[1]);
        let inflated = latency > baseline + baseline / 2;
        self.ceiling = if inflated { self.responses_in(2 * baseline).max(1) } else { u64::MAX };
    }

    pub(crate) fn excess(&self) -> u64 {
        self.excess
    }

    pub(crate) fn has_excess(&self) -> bool {
        self.excess > 0
    }

    /// How many responses it gives in `span` at its best.
    pub(crate) fn responses_in(&self, span: Nanos) -> u64 {
        self.best_per_second[0].max(self.best_per_second[1]).saturating_mul(span) / SECOND
    }
}

#[derive(Debug)]
struct Tenant {
    id: u64,
    services: usize,
    waiting: usize,
    excess: u64,
}

/// The node's and each tenant's totals.
#[derive(Debug, Default)]
pub(crate) struct Limiter {
    tenants: SlotMap<TenantKey, Tenant>,
    by_id: HashMap<u64, TenantKey>,
    waiting: usize,
    excess: u64,
    tenants_in_excess: u64,
    saturated_until: Nanos,
}

impl Limiter {
    /// Adds a service to a tenant.
    pub(crate) fn join(&mut self, id: u64) -> TenantKey {
        let new = || self.tenants.insert(Tenant { id, services: 0, waiting: 0, excess: 0 });
        let key = *self.by_id.entry(id).or_insert_with(new);
        self.tenants[key].services += 1;
        key
    }

    pub(crate) fn leave(&mut self, key: TenantKey) {
        let tenant = &mut self.tenants[key];
        tenant.services -= 1;
        if tenant.services == 0 {
            self.by_id.remove(&tenant.id);
            self.tenants.remove(key);
        }
    }

    /// Saturation lasts until a sample says otherwise: a swamped driver is late with its samples.
    pub(crate) fn sample(&mut self, saturated: bool, now: Nanos) {
        self.saturated_until = if saturated { NEVER } else { self.saturated_until.min(now + HOLD) };
    }

    pub(crate) fn is_saturated(&self, now: Nanos) -> bool {
        now < self.saturated_until
    }

    /// Whether a service with `load` admitted requests may have one more.
    pub(crate) fn admits(
        &self,
        tenant: TenantKey,
        flow: &Flow,
        load: u64,
        allowance: u64,
        now: Nanos,
    ) -> bool {
        !self.is_saturated(now)
            || load < flow.limit()
            || self.excess < allowance
            || self.tenants[tenant].excess < allowance / self.tenants_in_excess.max(2)
    }

    pub(crate) fn set_load(&mut self, tenant: TenantKey, flow: &mut Flow, load: u64) {
        let excess = load.saturating_sub(flow.limit());
        if excess == flow.excess {
            return;
        }
        let tenant = &mut self.tenants[tenant];
        self.tenants_in_excess -= u64::from(tenant.excess > 0);
        tenant.excess = tenant.excess - flow.excess + excess;
        self.tenants_in_excess += u64::from(tenant.excess > 0);
        self.excess = self.excess - flow.excess + excess;
        flow.excess = excess;
    }

    pub(crate) fn excess(&self) -> u64 {
        self.excess
    }

    /// Whether one more request may wait, in a service that has `waiting` already.
    pub(crate) fn has_queue_room(
        &self,
        tenant: TenantKey,
        waiting: usize,
        max_waiting: usize,
    ) -> bool {
        waiting < max_waiting.div_ceil(4)
            && self.tenants[tenant].waiting < max_waiting.div_ceil(2)
            && self.waiting < max_waiting
    }

    pub(crate) fn set_waiting(&mut self, tenant: TenantKey, counted: &mut usize, waiting: usize) {
        let tenant = &mut self.tenants[tenant];
        tenant.waiting = tenant.waiting - *counted + waiting;
        self.waiting = self.waiting - *counted + waiting;
        *counted = waiting;
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting
    }
}
