//! Choosing a node: a group, the service's slice of its ranking, then the better of two from that slice.

use std::time::Instant;

use super::{
    Attempt, GroupKey, NodeKey, NodeOrder, Placer, RetryState, Seed,
    groups::Groups,
    rendezvous::rank,
    service::{Place, Seat},
};

impl<L, W> Placer<L, W> {
    pub(super) fn choose(&mut self, retries: &RetryState, now: Instant) -> Option<Attempt> {
        let wanted = self.fleet.if_up(retries.wanted);
        wanted.and_then(|group| self.choose_in(group, retries, now)).or_else(|| {
            let groups = self.fleet.fallbacks(retries.wanted, retries.job.service);
            groups.into_iter().find_map(|group| self.choose_in(group, retries, now))
        })
    }

    fn choose_in(&mut self, key: GroupKey, retries: &RetryState, now: Instant) -> Option<Attempt> {
        let Self { settings, fleet, services, rng, .. } = self;
        let service = retries.job.service;
        let place = services.get_mut(&service)?.place(key, now);
        fleet.rank(place, service);
        let Groups { nodes, groups, .. } = fleet;
        let group = &mut groups[key];
        let width = place.spread.width(group.members.len(), settings, now);

        let (before, after) = place.ranking.split_at(match settings.order {
            NodeOrder::Rendezvous => 0,
            NodeOrder::Random => rng.usize(..place.ranking.len()),
        });
        let ranked = || after.iter().chain(before).map(|&at| group.members[usize::from(at)]);
        // With every node down there is nothing to lose, so a first attempt goes ahead.
        let allowed = |node: NodeKey| match &retries.failed[..] {
            [] => !nodes[node].breaker.is_ejected() || group.up == 0,
            failed => nodes[node].is_up() && failed.iter().all(|(tried, _)| tried.node != node),
        };
        let preferred = || {
            ranked().filter(|&node| {
                allowed(node)
                    && nodes[node].is_open_to(service, settings, now)
                    && !place.seat(node).is_some_and(|seat| seat.is_shunned(now))
            })
        };
        let cost = |key: NodeKey| {
            let node = &nodes[key];
            Seat::cost(place.seat(key), node.busy, now) / f64::from(node.is.weight)
        };

        let mut node = match preferred().take(width).count() {
            0 => ranked().find(|&node| allowed(node))?,
            1 => preferred().next()?,
            slice => {
                let one = rng.usize(..slice);
                let other = (one + rng.usize(1..slice)) % slice;
                let (higher, lower) =
                    (preferred().nth(one.min(other))?, preferred().nth(one.max(other))?);
                if cost(lower) < cost(higher) { lower } else { higher }
            }
        };
        if rng.f64() < nodes[node].throttle.diverted(now)
            && let Some(next) = preferred().find(|&next| next != node && nodes[next].is_up())
        {
            nodes[node].throttle.offered(now);
            node = next;
        }

        group.last_request = Some(now);
        nodes[node].busy += 1;
        let seat = place.take_seat(node, now);
        (seat.waiting, seat.chosen) = (seat.waiting + 1, now);
        let warm = seat.is_warm(now);
        if warm {
            place.spread.begin(now);
        }
        Some(Attempt { node, group: key, began: now, warm })
    }
}

impl<L> Groups<L> {
    /// Ranks the group's nodes for a service, if they have changed since it last did.
    pub(super) fn rank(&self, place: &mut Place, service: Seed) {
        let group = &self.groups[place.group];
        if place.ranked_for != group.version {
            place.ranking = self.ranking(&group.members, service);
            place.ranked_for = group.version;
        }
    }

    pub(super) fn ranking(&self, members: &[NodeKey], service: Seed) -> Box<[u16]> {
        let nodes = members.iter().map(|&member| &self.nodes[member]);
        rank(service, nodes.map(|node| (node.seed, node.is.weight)))
    }
}
