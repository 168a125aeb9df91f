//! Questions asked off the request path: where a service belongs, what is hot, and how the nodes are.

use std::time::Instant;

use tindra_protocol::fleet::MAX_HOT;

use super::{NodeKey, Placer, Seed, Symptom};

/// A service with fewer requests a second than this is not worth warming.
const MIN_HOT_RATE: f64 = 0.01;

/// One node as one edge sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub id: String,
    pub symptom: Option<Symptom>,
    /// A node with a symptom stays in while too many others are out.
    pub ejected: bool,
    pub ramping: bool,
    /// The share of its requests that go to other nodes.
    pub throttled: f64,
}

impl<L, W> Placer<L, W> {
    /// The nodes that would get a service's requests from this edge, now or at the end of their ramps.
    /// With a `fleet`, those that would if it had all the traffic.
    pub(crate) fn owners(
        &mut self,
        service: Seed,
        fleet: Option<&str>,
        except: &[NodeKey],
        now: Instant,
    ) -> Vec<NodeKey> {
        let places = self.services.get_mut(&service).into_iter().flat_map(|it| &mut it.places);
        let widths = places.map(|place| place.spread.width(usize::MAX, &self.settings, now));
        let width = widths.max().unwrap_or(1);

        let mut owners = Vec::new();
        for members in self.destinations(service, fleet) {
            let ranking = self.fleet.ranking(&members, service);
            let mut ranked: Vec<_> = ranking.iter().map(|&at| members[usize::from(at)]).collect();
            ranked.retain(|node| !except.contains(node));
            if ranked.iter().any(|&node| self.fleet.nodes[node].is_up()) {
                ranked.retain(|&node| self.fleet.nodes[node].is_up());
            }
            let is_open =
                |node: &&NodeKey| self.fleet.nodes[**node].is_open_to(service, &self.settings, now);
            owners.extend(ranked.iter().take(width));
            owners.extend(ranked.iter().filter(is_open).take(width));
        }
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// The sets of nodes that a service is ranked in.
    fn destinations(&self, service: Seed, fleet: Option<&str>) -> Vec<Vec<NodeKey>> {
        let all = &self.fleet;
        let Some(fleet) = fleet else {
            let regions = all.regions.iter();
            let names = regions.flat_map(|(region, _)| all.fleets.iter().map(|it| (*region, it.0)));
            let groups = names.filter_map(|name| all.fallbacks(name, service).first().copied());
            return groups.map(|group| all.groups[group].members.clone()).collect();
        };
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for group in all.groups.values() {
            let mut members = group.members.clone();
            members.retain(|&node| all.nodes[node].is.fleet == fleet);
            let used = all.regions.iter().any(|(region, _)| *region == group.region);
            if !members.is_empty() {
                if used { &mut near } else { &mut far }.push(members);
            }
        }
        if near.is_empty() { far } else { near }
    }

    /// The busiest services and their requests a second, busiest first.
    pub(crate) fn hot(&self, now: Instant) -> Vec<(&W, f64)> {
        let hot = self.busiest(MAX_HOT, now).into_iter();
        hot.map(|(key, rate)| (&self.services[&key].work, rate)).collect()
    }

    fn busiest(&self, count: usize, now: Instant) -> Vec<(Seed, f64)> {
        let rates = self.services.iter().map(|(key, service)| (*key, service.rate(now)));
        let mut hot: Vec<_> = rates.filter(|(_, rate)| *rate >= MIN_HOT_RATE).collect();
        let order = |a: &(Seed, f64), b: &(Seed, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if hot.len() > count {
            hot.select_nth_unstable_by(count, order);
            hot.truncate(count);
        }
        hot.sort_unstable_by(order);
        hot
    }

    /// The hot services that a ramping node will own, in the order in which they will move to it.
    pub(crate) fn coming_to(&mut self, node: NodeKey, now: Instant) -> Vec<W>
    where
        W: Clone,
    {
        let Some(group) = self.fleet.nodes.get(node).and_then(|node| node.group) else {
            return Vec::new();
        };
        // Ranking every service would hold requests up, so the search stops well down the list.
        let hot = self.busiest(8 * MAX_HOT, now);
        let Self { fleet, services, settings, .. } = self;
        let members = &fleet.groups[group].members;
        let owned = hot.into_iter().filter_map(|(key, _)| {
            let service = services.get_mut(&key)?;
            let place = service.places.iter_mut().find(|place| place.group == group)?;
            fleet.rank(place, key);
            let width = place.spread.width(members.len(), settings, now);
            let ranked = place.ranking.iter().map(|&at| members[usize::from(at)]);
            let mut slice = ranked.filter(|&member| fleet.nodes[member].is_up()).take(width);
            slice.any(|member| member == node).then(|| (key, service.work.clone()))
        });
        let mut owned: Vec<_> = owned.take(MAX_HOT).collect();
        owned.sort_unstable_by_key(|(key, _)| *key);
        owned.into_iter().map(|(_, work)| work).collect()
    }

    /// The nodes to decommission. An edge that sees most of a group down may be the one that is cut off,
    /// so it names none of them.
    pub(crate) fn failing(&self, now: Instant) -> Vec<String> {
        let groups = self.fleet.groups.values().filter(|group| 2 * group.up >= group.members.len());
        let nodes = groups.flat_map(|group| &group.members).map(|&node| &self.fleet.nodes[node]);
        let failing = nodes.filter(|node| node.breaker.keeps_failing(&self.settings, now));
        failing.map(|node| node.is.id.clone()).collect()
    }

    pub(crate) fn state(&self, node: NodeKey, now: Instant) -> Option<NodeState> {
        self.fleet.nodes.get(node).map(|node| NodeState {
            id: node.is.id.clone(),
            symptom: node.breaker.symptom(),
            ejected: node.breaker.is_ejected(),
            ramping: node.ramping_since.is_some_and(|since| now < since + self.settings.ramp),
            throttled: node.throttle.diverted(now),
        })
    }
}
