//! One request's dealings with the placer: where it goes first, how that ended, and where it goes next.

use std::{sync::Arc, time::Instant};

use super::{Nodes, Route, Workload};
use crate::placement::{Attempt, Job, Outcome, RetryState};

/// Hands its attempt back to the placer, even if the visitor leaves.
pub(super) struct Attempts<'a> {
    nodes: &'a Nodes,
    job: Job,
    /// `None` while the request has passed the placer by, on its way to a lone node.
    retries: Option<RetryState>,
    current: Option<Attempt>,
}

impl<'a> Attempts<'a> {
    /// Gives nothing if there is no node.
    pub(super) fn begin(nodes: &'a Nodes, workload: &Arc<Workload>) -> Option<(Self, Route)> {
        let (job, now) = (workload.job, Instant::now());
        let is_due = workload.note_use();
        if !is_due && let Some((mut attempt, route)) = nodes.lone.own().clone() {
            workload.note_unplaced();
            attempt.began = now;
            return Some((Self { nodes, job, retries: None, current: Some(attempt) }, route));
        }
        let mut placer = nodes.placer.lock();
        let (retries, attempt) = placer.begin(job, || Arc::downgrade(workload), now)?;
        if is_due {
            placer.count_unplaced(job, workload.take_unplaced(), now);
        }
        let route = placer.route(attempt.node)?.clone();
        Some((Self { nodes, job, retries: Some(retries), current: Some(attempt) }, route))
    }

    /// Of the current one.
    pub(super) fn began(&self) -> Instant {
        self.current.map_or_else(Instant::now, |attempt| attempt.began)
    }

    pub(super) fn finish(&mut self, outcome: Outcome, busy_percent: Option<u8>, now: Instant) {
        let Some(attempt) = self.current.take() else { return };
        if let Some(retries) = &mut self.retries {
            let mut placer = self.nodes.placer.lock();
            placer.finish(retries, attempt, outcome, now);
            if let Some(percent) = busy_percent {
                placer.note_busy(retries, attempt, percent, now);
            }
        } else if outcome.allows_retry(true) {
            self.retries = self.nodes.placer.lock().failed_unplaced(self.job, attempt, outcome);
        }
    }

    pub(super) fn retry(&mut self, repeatable: bool) -> Option<Route> {
        let mut placer = self.nodes.placer.lock();
        self.current = placer.retry(self.retries.as_ref()?, repeatable, Instant::now());
        placer.route(self.current?.node).cloned()
    }
}

impl Drop for Attempts<'_> {
    fn drop(&mut self) {
        if self.current.is_some() {
            self.finish(Outcome::Cancelled, None, Instant::now());
        }
    }
}
