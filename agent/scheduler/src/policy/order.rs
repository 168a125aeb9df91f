//! The order in which services get memory and start slots.

use std::collections::BTreeSet;

use crate::api::ServiceKey;
use crate::config::{Config, Order};
use crate::time::{Nanos, nanos};

/// Why a service wants an instance, most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A running request waits on it, or a replacement is overdue. It may overdraw the budget.
    Urgent,
    /// Requests are waiting.
    Demand,
    /// An instance is wearing out. Nobody waits, so it only displaces settled instances.
    Replacement,
}

/// A service's bid for its next instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) need: Need,
    /// The new instance succeeds a worn one.
    pub(crate) replaces: bool,
    /// The arrival of its oldest request.
    pub(crate) since: Nanos,
    pub(crate) cost: u64,
}

#[derive(Debug)]
pub(crate) struct StartOrder {
    /// Requests this old go oldest first. With zero, that is first come, first served.
    starvation: Nanos,
    urgent: BTreeSet<(Nanos, ServiceKey)>,
    by_age: BTreeSet<(Nanos, ServiceKey)>,
    by_cost: BTreeSet<(u64, Nanos, ServiceKey)>,
    replacements: BTreeSet<(Nanos, ServiceKey)>,
}

impl StartOrder {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            starvation: match config.order {
                Order::FuncSched => nanos(config.starvation),
                Order::Fcfs => 0,
            },
            urgent: BTreeSet::new(),
            by_age: BTreeSet::new(),
            by_cost: BTreeSet::new(),
            replacements: BTreeSet::new(),
        }
    }

    pub(crate) fn update(
        &mut self,
        key: ServiceKey,
        slot: &mut Option<Claim>,
        claim: Option<Claim>,
    ) {
        if *slot == claim {
            return;
        }
        if let Some(old) = std::mem::replace(slot, claim) {
            self.by_time(old.need).remove(&(old.since, key));
            self.by_cost.remove(&(old.cost, old.since, key));
        }
        if let Some(new) = claim {
            self.by_time(new.need).insert((new.since, key));
            if new.need == Need::Demand {
                self.by_cost.insert((new.cost, new.since, key));
            }
        }
    }

    fn by_time(&mut self, need: Need) -> &mut BTreeSet<(Nanos, ServiceKey)> {
        match need {
            Need::Urgent => &mut self.urgent,
            Need::Demand => &mut self.by_age,
            Need::Replacement => &mut self.replacements,
        }
    }

    /// Every service with a claim, the next to start first.
    pub(crate) fn iter(&self, now: Nanos) -> impl Iterator<Item = ServiceKey> {
        let aged = self.by_age.iter().take_while(move |(since, _)| now - since >= self.starvation);
        let cheap = self.by_cost.iter().filter(move |(_, since, _)| now - since < self.starvation);
        let first = self.urgent.iter().chain(aged).map(|&(_, key)| key);
        first
            .chain(cheap.map(|&(.., key)| key))
            .chain(self.replacements.iter().map(|&(_, key)| key))
    }

    /// Whether `claim` goes before a request that came at `since`, and would cost `cost` to serve.
    pub(crate) fn precedes(&self, claim: Claim, since: Nanos, cost: u64, now: Nanos) -> bool {
        match claim.need {
            Need::Urgent => true,
            Need::Replacement => false,
            Need::Demand if now - claim.since.min(since) >= self.starvation => claim.since < since,
            Need::Demand => claim.cost < cost,
        }
    }
}
