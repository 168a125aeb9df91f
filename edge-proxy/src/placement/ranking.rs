//! A service's whole ranking, for showing to people.

use std::time::Instant;

use super::{Candidate, NodeKey, NodeState, Placer, Seed};

pub(crate) struct Ranked<'p, L> {
    /// From 1, within its group.
    pub(crate) rank: u32,
    pub(crate) is: &'p Candidate<L>,
    pub(crate) state: NodeState,
    /// It gets the service's requests.
    pub(crate) chosen: bool,
}

impl<L, W> Placer<L, W> {
    /// Group by group, those that get the service's requests first.
    pub(crate) fn ranked(&mut self, service: Seed, now: Instant) -> Vec<Ranked<'_, L>> {
        let owners = self.owners(service, None, &[], now);
        let placer = &*self;
        let mut groups: Vec<&[NodeKey]> =
            placer.fleet.groups.values().map(|group| &group.members[..]).collect();
        groups.sort_by_key(|members| {
            let first = members.first().map(|&node| &placer.fleet.nodes[node].is);
            let is_idle = !members.iter().any(|node| owners.contains(node));
            (is_idle, first.map(|is| (is.region.clone(), is.fleet.clone())))
        });

        let mut ranked = Vec::new();
        for members in groups {
            for (rank, at) in (1..).zip(placer.fleet.ranking(members, service)) {
                let node = members[usize::from(at)];
                let (is, chosen) = (&placer.fleet.nodes[node].is, owners.contains(&node));
                ranked.extend(placer.state(node, now).map(|state| Ranked {
                    rank,
                    is,
                    state,
                    chosen,
                }));
            }
        }
        ranked
    }
}
