//! Which sleeping services have a clone kept restored and frozen: the likeliest that fit in the budget.

use crate::api::ServiceKey;
use crate::time::{Nanos, SECOND};

/// A service that sleeps for longer has probably been replaced by a later deploy.
pub(crate) const FROZEN_FOR: Nanos = 3600 * SECOND;
/// A clone that has served nobody shares nearly all of its memory with its snapshot.
const PRIVATE_SHARE: u64 = 32;

#[derive(Debug)]
struct Member {
    service: ServiceKey,
    worth: f64,
    memory_mib: u64,
}

#[derive(Debug)]
pub(crate) struct FrozenSet {
    free_mib: u64,
    /// The least worth first.
    members: Vec<Member>,
}

impl FrozenSet {
    pub(crate) fn new(budget_mib: u64) -> Self {
        Self { free_mib: budget_mib, members: Vec::new() }
    }

    /// What a frozen clone of a service with this memory limit is charged.
    pub(crate) fn charge(limit_mib: u64) -> u64 {
        limit_mib.div_ceil(PRIVATE_SHARE)
    }

    /// Admits the service if it fits once those worth less have gone, and returns the ones that went.
    pub(crate) fn offer(
        &mut self,
        service: ServiceKey,
        worth: f64,
        memory_mib: u64,
    ) -> Option<Vec<ServiceKey>> {
        let place = self.members.partition_point(|member| member.worth <= worth);
        let (mut free_mib, mut leaving) = (self.free_mib, 0);
        while free_mib < memory_mib {
            free_mib += self.members[..place].get(leaving)?.memory_mib;
            leaving += 1;
        }
        self.free_mib = free_mib - memory_mib;
        self.members.insert(place, Member { service, worth, memory_mib });
        Some(self.members.drain(..leaving).map(|member| member.service).collect())
    }

    /// Whether it was a member.
    pub(crate) fn remove(&mut self, service: ServiceKey) -> bool {
        let place = self.members.iter().position(|member| member.service == service);
        place.map(|place| self.free_mib += self.members.remove(place).memory_mib).is_some()
    }

    pub(crate) fn least(&self) -> Option<ServiceKey> {
        self.members.first().map(|member| member.service)
    }
}
