//! The scheduler's record of one service. A sleeping one owns no heap memory.

use std::collections::VecDeque;

use crate::api::InstanceKey;
use crate::policy::breaker::Breaker;
use crate::policy::codel::Codel;
use crate::policy::keep_alive::Usage;
use crate::policy::limiter::{Flow, TenantKey};
use crate::policy::order::Claim;
use crate::time::{Average, NEVER, Nanos, Recent, SECOND};

pub(crate) struct Waiter<W> {
    pub(crate) number: u64,
    pub(crate) arrived: Nanos,
    pub(crate) handle: W,
}

/// A service's waiting requests, each queue oldest first.
pub(crate) struct Queues<W> {
    /// Not admitted yet: held back by the overload control.
    pub(crate) held: VecDeque<Waiter<W>>,
    /// Waiting for an instance with room.
    pub(crate) admitted: VecDeque<Waiter<W>>,
    /// Waiting for any instance.
    pub(crate) nested: VecDeque<Waiter<W>>,
}

impl<W> Queues<W> {
    pub(crate) fn new() -> Self {
        Self { held: VecDeque::new(), admitted: VecDeque::new(), nested: VecDeque::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.held.len() + self.admitted.len() + self.nested.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<Waiter<W>> {
        [&mut self.held, &mut self.admitted, &mut self.nested].into_iter().find_map(|queue| {
            queue.remove(queue.iter().position(|waiter| waiter.number == number)?)
        })
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = W> {
        self.nested
            .drain(..)
            .chain(self.admitted.drain(..))
            .chain(self.held.drain(..))
            .map(|waiter| waiter.handle)
    }
}

pub(crate) struct Service<W> {
    pub(crate) tenant: TenantKey,
    pub(crate) memory_mib: u64,
    /// All its instances, oldest first.
    pub(crate) instances: Vec<InstanceKey>,
    /// The serving instances that have room. Requests go to the last, so that spares age out.
    pub(crate) open: Vec<InstanceKey>,
    pub(crate) serving: u32,
    /// Starts that will add to `serving`, so not replacements.
    pub(crate) starting: u32,
    pub(crate) queues: Queues<W>,
    /// The length of `queues` as the node's and the tenant's totals have it.
    pub(crate) counted_waiting: usize,
    /// Lent places count too.
    pub(crate) in_flight: u32,
    pub(crate) loans: u32,
    /// Grants that count against the in-flight limit.
    pub(crate) unanswered: u32,
    /// The end of its last request.
    pub(crate) last_active: Nanos,
    /// The end of its last start. Queue timeouts run from here at the earliest.
    pub(crate) last_start: Nanos,
    /// After a failed start, it makes do with the instances it has until this moment.
    pub(crate) retry_at: Nanos,
    pub(crate) failed_starts: u32,
    /// Arrivals over about the time a replacement needs.
    pub(crate) arrivals: Recent,
    pub(crate) run_time: Average,
    pub(crate) start_time: Average,
    pub(crate) usage: Usage,
    pub(crate) flow: Flow,
    pub(crate) codel: Codel,
    pub(crate) breaker: Breaker,
    /// It has been started ahead of time during this pause.
    pub(crate) prewarmed: bool,
    /// It has answered a request since it last slept.
    pub(crate) has_answered: bool,
    /// Its entries in the node's start order, timers and list of sleepers.
    pub(crate) claim: Option<Claim>,
    pub(crate) timer: Nanos,
    pub(crate) asleep_since: Option<Nanos>,
}

impl<W> Service<W> {
    pub(crate) fn new(tenant: TenantKey, memory_mib: u64, now: Nanos) -> Self {
        Self {
            tenant,
            memory_mib,
            instances: Vec::new(),
            open: Vec::new(),
            serving: 0,
            starting: 0,
            queues: Queues::new(),
            counted_waiting: 0,
            in_flight: 0,
            loans: 0,
            unanswered: 0,
            last_active: now,
            last_start: now,
            retry_at: 0,
            failed_starts: 0,
            arrivals: Recent::default(),
            run_time: Average::default(),
            start_time: Average::default(),
            usage: Usage::default(),
            flow: Flow::default(),
            codel: Codel::default(),
            breaker: Breaker::default(),
            prewarmed: false,
            has_answered: false,
            claim: None,
            timer: NEVER,
            asleep_since: None,
        }
    }

    /// Puts off its next start by 1, 2, 4, then 8 seconds.
    pub(crate) fn back_off(&mut self, now: Nanos) {
        self.retry_at = now + (SECOND << self.failed_starts.min(3));
        self.failed_starts = self.failed_starts.saturating_add(1);
    }

    /// No request is running or waiting.
    pub(crate) fn is_quiet(&self) -> bool {
        self.in_flight == 0 && self.queues.is_empty()
    }

    /// Admitted requests that have no response head yet.
    pub(crate) fn load(&self) -> u64 {
        u64::from(self.unanswered) + self.queues.admitted.len() as u64
    }

    /// How long its serving instances would take to clear the admitted queue, if that is known.
    pub(crate) fn expected_wait(&self, concurrency: u32) -> Option<Nanos> {
        self.time_to_clear(self.queues.admitted.len() as u64, concurrency)
    }

    /// How long its serving instances, all full, take to finish that many requests.
    pub(crate) fn time_to_clear(&self, requests: u64, concurrency: u32) -> Option<Nanos> {
        let work = self.run_time.get()?.saturating_mul(requests);
        work.checked_div(u64::from(self.serving) * u64::from(concurrency))
    }

    /// Run time and `start_time`, by memory: what serving its next request takes from the node.
    pub(crate) fn cost(&self, start_time: Nanos) -> u64 {
        self.run_time.get().unwrap_or(0).saturating_add(start_time).saturating_mul(self.memory_mib)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleeping_service_takes_under_a_kibibyte() {
        assert!(
            size_of::<Service<[usize; 4]>>() < 1024,
            "{} bytes",
            size_of::<Service<[usize; 4]>>()
        );
    }
}
