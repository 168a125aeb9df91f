//! The order in which services get memory and start slots.

use std::collections::BTreeSet;

use crate::api::ServiceKey;
use crate::config::{Config, Order};
use crate::time::{Nanos, SECOND, nanos};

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

/// The oldest starving request goes first once in this time. Under a backlog every request starves, so letting
/// them all go first would be first come, first served.
const TURN_EVERY: Nanos = SECOND;

#[derive(Debug)]
pub(crate) struct StartOrder {
    /// Requests this old get a share of the starts, oldest first. With zero, they get all.
    starvation: Nanos,
    next_turn: Nanos,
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
            next_turn: 0,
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

    /// A claim has got its instance.
    pub(crate) fn served(&mut self, claim: Claim, now: Nanos) {
        if claim.need == Need::Demand && self.has_turn(claim.since, now) {
            self.next_turn = now + TURN_EVERY;
        }
    }

    /// Whether a request that came at `since` now goes ahead of cheaper ones.
    fn has_turn(&self, since: Nanos, now: Nanos) -> bool {
        self.starvation == 0 || (now - since >= self.starvation && now >= self.next_turn)
    }

    /// Every service with a claim, the next to start first.
    pub(crate) fn iter(&self, now: Nanos) -> impl Iterator<Item = ServiceKey> {
        let aged = self.by_age.iter().take_while(move |(since, _)| self.has_turn(*since, now));
        let cheap = self.by_cost.iter().filter(move |(_, since, _)| !self.has_turn(*since, now));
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
            Need::Demand if self.has_turn(claim.since.min(since), now) => claim.since < since,
            Need::Demand => claim.cost < cost,
        }
    }
}
