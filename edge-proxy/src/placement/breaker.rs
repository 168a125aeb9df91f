//! Whether one node should get requests.
//!
//! A node with a [`Symptom`] is ejected, if its group's cap allows. It gets only probes until its time is
//! up and two in a row have passed. Then it ramps up as a new node does, which is its trial: an early
//! relapse doubles the next ejection.

use std::{
    fmt,
    time::{Duration, Instant},
};

use super::{Placement, Seed};

const PASSES_TO_RETURN: u32 = 2;
const SLOW_PROBES: u32 = 4;
const FAILED_CONNECTIONS: u32 = 5;
/// Requests in a row that fail or crawl, and the sites that they must span, before the node is blamed.
const TROUBLED_REQUESTS: u32 = 10;
const TROUBLED_SITES: usize = 3;
const MAX_DOUBLINGS: u32 = 5;
/// Ejections in a row after which a node is reported.
const RELAPSES: u32 = 8;

/// What is wrong with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// It answers no probe, or takes no connection.
    Silent,
    /// Its probes, or the requests of several sites, take far longer than they should.
    Slow,
    /// It cannot start the instances of several sites, which other nodes can.
    Failing,
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Silent => "silent",
            Self::Slow => "slow",
            Self::Failing => "failing",
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pulse {
    Good,
    Slow,
    Silent,
}

#[derive(Default)]
pub(super) struct Breaker {
    symptom: Option<Symptom>,
    ejected: Option<Instant>,
    returned: Option<Instant>,
    /// Ejections with no steady spell between them.
    ejections: u32,
    passes: u32,
    slow_probes: u32,
    failed_connections: u32,
    troubled_requests: u32,
    troubled_sites: Vec<Seed>,
}

impl Breaker {
    pub(super) fn symptom(&self) -> Option<Symptom> {
        self.symptom
    }

    pub(super) fn is_silent(&self) -> bool {
        self.symptom == Some(Symptom::Silent)
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.ejected.is_some()
    }

    pub(super) fn probed(&mut self, pulse: Pulse) {
        self.passes = if pulse == Pulse::Good { self.passes.saturating_add(1) } else { 0 };
        self.slow_probes =
            if pulse == Pulse::Slow { self.slow_probes.saturating_add(1) } else { 0 };
        self.symptom = match pulse {
            Pulse::Silent => Some(Symptom::Silent),
            Pulse::Slow if self.slow_probes >= SLOW_PROBES => Some(Symptom::Slow),
            _ if self.is_ejected() => self.symptom,
            _ => None,
        };
    }

    /// The node did its part for a request.
    pub(super) fn served(&mut self) {
        self.failed_connections = 0;
        self.troubled_requests = 0;
        self.troubled_sites.clear();
    }

    pub(super) fn not_connected(&mut self) {
        self.failed_connections = self.failed_connections.saturating_add(1);
        if self.failed_connections >= FAILED_CONNECTIONS {
            (self.symptom, self.passes) = (Some(Symptom::Silent), 0);
        }
    }

    pub(super) fn troubled(&mut self, site: Seed, symptom: Symptom) {
        self.troubled_requests = self.troubled_requests.saturating_add(1);
        if self.troubled_sites.len() < TROUBLED_SITES && !self.troubled_sites.contains(&site) {
            self.troubled_sites.push(site);
        }
        if self.troubled_requests >= TROUBLED_REQUESTS
            && self.troubled_sites.len() == TROUBLED_SITES
        {
            self.symptom.get_or_insert(symptom);
        }
    }

    pub(super) fn eject(&mut self, settings: &Placement, now: Instant) {
        let steady = settings.ramp + Self::longest(settings);
        if self.returned.is_some_and(|returned| now >= returned + steady) {
            self.ejections = 0;
        }
        self.ejections = self.ejections.saturating_add(1);
        (self.ejected, self.passes) = (Some(now), 0);
    }

    /// Ends the ejection if it is time to, and says whether it did.
    pub(super) fn readmit(&mut self, settings: &Placement, now: Instant) -> bool {
        let Some(ejected) = self.ejected else { return false };
        let sentence = settings.eject_for * (1 << (self.ejections - 1).min(MAX_DOUBLINGS));
        let due = self.passes >= PASSES_TO_RETURN && now >= ejected + sentence;
        if due {
            *self = Self { returned: Some(now), ejections: self.ejections, ..Self::default() };
        }
        due
    }

    pub(super) fn keeps_failing(&self, settings: &Placement, now: Instant) -> bool {
        self.ejected.is_some_and(|ejected| {
            self.ejections >= RELAPSES || now >= ejected + settings.decommission_after
        })
    }

    fn longest(settings: &Placement) -> Duration {
        settings.eject_for * (1 << MAX_DOUBLINGS)
    }
}
