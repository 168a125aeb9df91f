//! Loans: places on a warm instance that a driver's thread hands out by itself, so that a warm request does
//! not need the scheduler, or the lock around it.
//!
//! Only a service for which every decision is routine gets one. Loans are recalled before anything would
//! depend on what became of their places.

use std::time::Instant;

use super::Scheduler;
use crate::api::{Action, Grant, Loan, Served, ServiceKey};
use crate::instance::Phase;
use crate::time::{MILLISECOND, NEVER, Nanos, nanos};

const LONGEST_TERM: Nanos = 250 * MILLISECOND;
const SHORTEST_TERM: Nanos = 10 * MILLISECOND;

impl<W> Scheduler<W> {
    /// Lends `places` on the instance that `grant` is for, until [`Action::Recall`].
    pub fn lend(&mut self, grant: &Grant, places: u32) -> Option<Loan> {
        // So an instance that falls idle during a loan is not frozen or stopped any later for it.
        let term = LONGEST_TERM.min(self.settle_after()).min(nanos(self.config.idle_timeout));
        let is_crowded = self.config.overload.is_some_and(|overload| {
            self.limiter.is_saturated(self.now)
                && self.limiter.excess() + u64::from(places) > u64::from(overload.allowance)
        });
        let service = self.services.get_mut(grant.service)?;
        let instance = self.instances.get_mut(grant.instance)?;
        let is_routine = instance.phase == Phase::Serving
            && (1..instance.free_places(self.config.concurrency)).contains(&places)
            && service.queues.is_empty()
            && self.config.max_requests.is_none()
            && self.search_again.is_none()
            && !(self.shutting_down || is_crowded || term < SHORTEST_TERM);
        if !is_routine {
            return None;
        }
        instance.in_flight += places;
        service.in_flight += places;
        service.loans += 1;
        self.recall_at = self.recall_at.min(self.now + term);
        Some(Loan { instance: grant.instance, places, service: grant.service, since: self.now })
    }

    /// Whether a request would wait although lent places may be free. If so, repay all loans before it arrives.
    pub fn lacks_lent_places(&self, key: ServiceKey) -> bool {
        let is_short = |service: &crate::service::Service<W>| {
            service.loans > 0 && (service.open.is_empty() || !self.admits(key))
        };
        self.services.get(key).is_some_and(is_short)
    }

    /// Makes a grant of a lent place whose request is still running, ahead of [`Self::repay`].
    pub fn adopt(&mut self, loan: &mut Loan, began: Instant, has_responded: bool) -> Grant {
        loan.places -= 1;
        self.services[loan.service].unanswered += u32::from(!has_responded);
        Grant {
            instance: loan.instance,
            thaw: false,
            service: loan.service,
            granted_at: self.moment(began).min(self.now),
            limited: !has_responded,
            is_stream: false,
        }
    }

    /// Takes back a loan's places, and counts what was served in them.
    pub fn repay(&mut self, loan: Loan, served: &Served, now: Instant) {
        self.set_time(now);
        let last_end = served.last_end.map_or(0, |end| self.moment(end).min(self.now));
        let saturated = self.limiter.is_saturated(self.now);
        let service = &mut self.services[loan.service];
        service.loans -= 1;
        service.in_flight -= loan.places;
        service.last_active = service.last_active.max(last_end);
        if let Some(mean) = served.run_time.checked_div(served.ended) {
            service.run_time.record(nanos(mean));
        }
        service.usage.add_uses(served.responses);
        let (responses, latency) = (served.responses.into(), nanos(served.latency));
        service.flow.record_many(responses, latency, loan.since, saturated, self.now);
        if let Some(instance) = self.instances.get_mut(loan.instance) {
            let was_full = instance.free_places(self.config.concurrency) == 0;
            instance.in_flight -= loan.places;
            instance.idle_since = instance.idle_since.max(last_end);
            if instance.phase == Phase::Serving {
                if was_full && instance.free_places(self.config.concurrency) > 0 {
                    service.open.push(loan.instance);
                }
                if responses > 0 {
                    service.breaker.succeed();
                }
            }
        }
        self.search_again = self.search_again.map(|_| self.now);
        self.advance(loan.service);
    }

    /// Asks for every loan back, if there is any.
    pub(super) fn recall(&mut self) {
        if std::mem::replace(&mut self.recall_at, NEVER) != NEVER {
            self.actions.push_back(Action::Recall);
        }
    }
}
