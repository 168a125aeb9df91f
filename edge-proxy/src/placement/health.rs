//! What answers, failures and probes say about a node.
//!
//! A site can break a connection, be shed, be slow or have an image that no node can start. So none of
//! these alone ejects a node: it takes a failed probe, failed connections, or the same trouble for several
//! sites with no good answer between.

use std::time::{Duration, Instant};

use super::{
    Attempt, NodeKey, Outcome, Placer, RetryState, Symptom, breaker::Pulse, service::crawls,
};

/// What the driver should do after a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// Count the time towards giving up on the node's requests.
    pub(crate) silent: bool,
    /// Take back the requests that another node may run.
    pub(crate) evacuate: bool,
    /// The node is back: warm it.
    pub(crate) returned: bool,
}

impl<L, W> Placer<L, W> {
    pub(crate) fn finish(
        &mut self,
        retries: &mut RetryState,
        attempt: Attempt,
        outcome: Outcome,
        now: Instant,
    ) {
        let crawled = self.note_for_service(retries, attempt, outcome, now);
        let site = retries.job.site;
        let alone = self.fleet.nodes.len() == 1;
        if let Some(node) = self.fleet.nodes.get_mut(attempt.node) {
            node.busy -= 1;
            let before = node.breaker.symptom();
            match outcome {
                Outcome::Answered | Outcome::SiteFault => {
                    node.last_answer = Some(now);
                    node.throttle.accepted(now);
                    if crawled && !alone {
                        node.breaker.troubled(site, Symptom::Slow);
                    } else {
                        node.breaker.served();
                    }
                }
                // A node that sheds is busy and not broken, and its load would only follow its services.
                Outcome::Shed => {
                    node.last_answer = Some(now);
                    node.throttle.failed(site, now);
                    node.breaker.served();
                }
                Outcome::Refused | Outcome::Interrupted => node.throttle.failed(site, now),
                // Nothing probes a lone node, so nothing would readmit it.
                Outcome::Hung | Outcome::Unsent if alone => {}
                Outcome::Hung => node.breaker.troubled(site, Symptom::Slow),
                Outcome::Unsent => {
                    node.throttle.offered(now);
                    node.breaker.not_connected();
                }
                Outcome::Cancelled => {}
            }
            if node.breaker.symptom() != before {
                self.review(attempt.node, now);
            }
        }
        match outcome {
            Outcome::Answered => self.blame_earlier_nodes(retries, now),
            Outcome::SiteFault | Outcome::Cancelled => {}
            _ => retries.failed.push((attempt, outcome)),
        }
    }

    /// The node of `attempt` says that the service's instance wants a core for this much of the time.
    pub(crate) fn note_busy(
        &mut self,
        retries: &RetryState,
        attempt: Attempt,
        percent: u8,
        now: Instant,
    ) {
        if let Some(service) = self.services.get_mut(&retries.job.service) {
            service.place(attempt.group, now).spread.busy(percent, now);
        }
    }

    /// Says whether the request crawled in a way that the service's own load does not explain.
    fn note_for_service(
        &mut self,
        retries: &RetryState,
        attempt: Attempt,
        outcome: Outcome,
        now: Instant,
    ) -> bool {
        let Some(service) = self.services.get_mut(&retries.job.service) else { return false };
        let place = service.place(attempt.group, now);
        if attempt.warm {
            place.spread.end(now);
        }
        if outcome == Outcome::Shed {
            place.spread.shed(now);
        }
        let seat = place.take_seat(attempt.node, now);
        let hot = seat.waiting > self.settings.spill_above;
        seat.waiting = seat.waiting.saturating_sub(1);
        match outcome {
            Outcome::Answered => {
                let took = attempt.warm.then(|| now.saturating_duration_since(attempt.began));
                seat.answered(took, now);
                return took.is_some_and(|took| service.timed(took)) && !hot;
            }
            Outcome::SiteFault | Outcome::Cancelled => {}
            _ => seat.failed(),
        }
        false
    }

    /// Another node ran what these could not start, so the deploy was not at fault.
    fn blame_earlier_nodes(&mut self, retries: &RetryState, now: Instant) {
        for (attempt, _) in retries.failed.iter().filter(|(_, how)| *how == Outcome::Refused) {
            if let Some(service) = self.services.get_mut(&retries.job.service) {
                service.place(attempt.group, now).take_seat(attempt.node, now).shun(now);
            }
            if let Some(node) = self.fleet.nodes.get_mut(attempt.node) {
                node.breaker.troubled(retries.job.site, Symptom::Failing);
                self.review(attempt.node, now);
            }
        }
    }

    /// Takes in a probe that `took` so long, and that the node `answered` or did not.
    pub(crate) fn probed(
        &mut self,
        key: NodeKey,
        answered: bool,
        took: Duration,
        now: Instant,
    ) -> Verdict {
        let Some(node) = self.fleet.nodes.get(key) else {
            return self.verdict(!answered, false);
        };
        // A node that still answers requests has not gone, whatever became of the probe.
        let heard = node.last_answer.is_some_and(|last| now < last + took / 2);
        let pulse = match answered {
            true if self.lags(key, took) => Pulse::Slow,
            true => Pulse::Good,
            false if heard => Pulse::Slow,
            false => Pulse::Silent,
        };

        let node = &mut self.fleet.nodes[key];
        let before = node.breaker.symptom();
        node.probe_time = answered.then_some(took);
        node.breaker.probed(pulse);
        let returned = node.breaker.readmit(&self.settings, now);
        if returned {
            let busy = node.group.is_some_and(|group| self.fleet.groups[group].is_busy(now));
            node.ramping_since = busy.then_some(now);
        }
        if before.is_some() || node.breaker.symptom().is_some() {
            self.review(key, now);
        }
        self.verdict(pulse == Pulse::Silent, returned)
    }

    fn verdict(&self, silent: bool, returned: bool) -> Verdict {
        let evacuate = silent && self.fleet.groups.values().any(|group| group.up > 0);
        Verdict { silent, evacuate, returned }
    }

    /// Whether a probe crawled beside those of the node's peers. If all are slow, this edge or its
    /// network is.
    fn lags(&self, key: NodeKey, took: Duration) -> bool {
        let took = took.as_secs_f64();
        let Some(group) = self.fleet.nodes[key].group.filter(|_| crawls(took, 0.0)) else {
            return false;
        };
        let peers = self.fleet.groups[group].members.iter().filter(|&&peer| peer != key);
        let mut times: Vec<_> =
            peers.filter_map(|&peer| self.fleet.nodes[peer].probe_time).collect();
        times.sort_unstable();
        times.get(times.len() / 2).is_some_and(|median| crawls(took, median.as_secs_f64()))
    }

    /// Ejects a node that has a symptom, if the cap allows.
    fn review(&mut self, key: NodeKey, now: Instant) {
        let Some(group) = self.fleet.nodes[key].group else { return };
        let members = &self.fleet.groups[group].members;
        let percent = usize::from(self.settings.max_ejected_percent);
        let cap = (members.len() * percent / 100).max(percent.min(1));
        let out =
            members.iter().filter(|&&node| self.fleet.nodes[node].breaker.is_ejected()).count();

        let breaker = &mut self.fleet.nodes[key].breaker;
        if breaker.symptom().is_some() && !breaker.is_ejected() && out < cap {
            breaker.eject(&self.settings, now);
        }
        self.fleet.recount(group);
    }
}
