//! The nodes, in groups of one fleet in one region, and which group a request goes to.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use fastrand::Rng;
use slotmap::SlotMap;
use tindra_protocol::fleet::RegionShift;

use super::{GroupKey, NodeKey, Placement, Seed, breaker::Breaker, throttle::Throttle};

/// A group with no request for this long has no instances worth keeping, so its new nodes do not ramp.
const IDLE_AFTER: Duration = Duration::from_secs(60);
/// The first part of a ramp moves nothing, which leaves time for warming.
const WARMING: f64 = 0.1;

/// What placement knows of a node. `route` is the driver's.
pub(crate) struct Candidate<L> {
    pub(crate) id: String,
    pub(crate) region: String,
    pub(crate) fleet: String,
    /// 0 gets no new requests.
    pub(crate) weight: u32,
    pub(crate) route: L,
}

pub(super) struct PlacedNode<L> {
    pub(super) is: Candidate<L>,
    pub(super) seed: Seed,
    pub(super) group: Option<GroupKey>,
    pub(super) breaker: Breaker,
    pub(super) throttle: Throttle,
    pub(super) ramping_since: Option<Instant>,
    /// Requests that await a response.
    pub(super) busy: u32,
    pub(super) last_answer: Option<Instant>,
    pub(super) probe_time: Option<Duration>,
}

impl<L> PlacedNode<L> {
    pub(super) fn is_up(&self) -> bool {
        !self.breaker.is_ejected() && !self.breaker.is_silent()
    }

    /// Each service has its own moment in a ramp. So the node's share rises evenly, rankings stay as they
    /// are, and a service moves once.
    pub(super) fn is_open_to(&self, service: Seed, settings: &Placement, now: Instant) -> bool {
        self.ramping_since.is_none_or(|since| {
            now >= since + settings.ramp.mul_f64(WARMING + (1.0 - WARMING) * service.fraction())
        })
    }
}

pub(super) struct Group {
    pub(super) region: Seed,
    fleet: Seed,
    has_share: bool,
    /// In order of ID, which breaks ties in a ranking.
    pub(super) members: Vec<NodeKey>,
    /// Rises when the members or their weights change.
    pub(super) version: u64,
    weights: Vec<u32>,
    pub(super) up: usize,
    pub(super) last_request: Option<Instant>,
}

impl Group {
    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.last_request.is_some_and(|last| now < last + IDLE_AFTER)
    }
}

pub(super) struct Groups<L> {
    pub(super) nodes: SlotMap<NodeKey, PlacedNode<L>>,
    pub(super) groups: SlotMap<GroupKey, Group>,
    by_name: HashMap<(Seed, Seed), GroupKey>,
    home: Seed,
    /// Where this edge's traffic should go, with a weight for each.
    pub(super) regions: Vec<(Seed, u32)>,
    pub(super) fleets: Vec<(Seed, u32)>,
}

impl<L> Groups<L> {
    pub(super) fn new(home: &str) -> Self {
        Self {
            nodes: SlotMap::default(),
            groups: SlotMap::default(),
            by_name: HashMap::new(),
            home: Seed::of(home),
            regions: Vec::new(),
            fleets: Vec::new(),
        }
    }

    /// Returns the nodes that begin to ramp. A node keeps its state for as long as its ID is listed.
    pub(super) fn set(
        &mut self,
        candidates: Vec<Candidate<L>>,
        shares: &BTreeMap<String, u32>,
        shifts: &[RegionShift],
        now: Instant,
    ) -> Vec<NodeKey> {
        // With no shares, all nodes are one fleet. It keeps a name that they all have, so that its services
        // stay as they are when a rollout gives it a share.
        let first = candidates.first().map(|is| is.fleet.as_str());
        let common = first.filter(|name| candidates.iter().all(|is| is.fleet == *name));
        let all = Seed::of(common.unwrap_or_default());
        let fleet_of = |name: &str| if shares.is_empty() { all } else { Seed::of(name) };
        let with_share = shares.iter().filter(|(_, share)| **share > 0);
        self.fleets = with_share.map(|(name, &share)| (fleet_of(name), share)).collect();
        if shares.is_empty() {
            self.fleets.push((all, 1));
        }
        self.set_regions(shifts);

        let mut known: HashMap<_, _> =
            self.nodes.iter().map(|(key, node)| (node.is.id.clone(), key)).collect();
        let by_id: BTreeMap<_, _> = candidates.into_iter().map(|is| (is.id.clone(), is)).collect();
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (id, is) in by_id {
            let name = (is.weight > 0).then(|| (Seed::of(&is.region), fleet_of(&is.fleet)));
            let key = self.keep(known.remove(&id), is, now);
            match name {
                Some(name) => members.entry(name).or_default().push(key),
                None => self.nodes[key].group = None,
            }
        }
        for key in known.into_values() {
            self.nodes.remove(key);
        }
        self.groups.retain(|_, group| members.contains_key(&(group.region, group.fleet)));
        self.by_name.retain(|name, _| members.contains_key(name));
        members.into_iter().flat_map(|(name, members)| self.fill(name, members, now)).collect()
    }

    fn set_regions(&mut self, shifts: &[RegionShift]) {
        let mut left = 100;
        self.regions.clear();
        for shift in shifts.iter().filter(|shift| Seed::of(&shift.from) == self.home) {
            let percent = shift.percent.min(left);
            self.regions.push((Seed::of(&shift.to), percent));
            left -= percent;
        }
        self.regions.push((self.home, left));
        self.regions.retain(|(_, percent)| *percent > 0);
    }

    fn keep(&mut self, known: Option<NodeKey>, is: Candidate<L>, now: Instant) -> NodeKey {
        if let Some(key) = known {
            self.nodes[key].is = is;
            return key;
        }
        self.nodes.insert(PlacedNode {
            seed: Seed::of(&is.id),
            is,
            group: None,
            breaker: Breaker::default(),
            throttle: Throttle::new(now),
            ramping_since: None,
            busy: 0,
            last_answer: None,
            probe_time: None,
        })
    }

    fn fill(&mut self, name: (Seed, Seed), members: Vec<NodeKey>, now: Instant) -> Vec<NodeKey> {
        let key = *self.by_name.entry(name).or_insert_with(|| {
            self.groups.insert(Group {
                region: name.0,
                fleet: name.1,
                has_share: false,
                members: Vec::new(),
                version: 0,
                weights: Vec::new(),
                up: 0,
                last_request: None,
            })
        });
        let group = &mut self.groups[key];
        group.has_share = self.fleets.iter().any(|(fleet, _)| *fleet == name.1);

        let mut ramping = Vec::new();
        for &member in &members {
            let node = &mut self.nodes[member];
            if node.group.replace(key) != Some(key) && group.is_busy(now) {
                node.ramping_since = Some(now);
                ramping.push(member);
            }
        }
        let weights: Vec<_> = members.iter().map(|&member| self.nodes[member].is.weight).collect();
        if (&members, &weights) != (&group.members, &group.weights) {
            (group.members, group.weights) = (members, weights);
            group.version += 1;
        }
        self.recount(key);
        ramping
    }

    pub(super) fn recount(&mut self, group: GroupKey) {
        let group = &mut self.groups[group];
        group.up = group.members.iter().filter(|&&member| self.nodes[member].is_up()).count();
    }

    /// The region and fleet that a request is due to go to.
    pub(super) fn draw(&self, rng: &mut Rng) -> Option<(Seed, Seed)> {
        Some((draw(&self.regions, rng)?, draw(&self.fleets, rng).unwrap_or(self.home)))
    }

    pub(super) fn if_up(&self, name: (Seed, Seed)) -> Option<GroupKey> {
        self.by_name.get(&name).copied().filter(|&group| self.groups[group].up > 0)
    }

    /// The groups that may stand in for `wanted`, best first: another fleet in its region, then regions
    /// that get this edge's traffic anyway, then home, then the rest, over which services spread evenly.
    /// A fleet with no share serves only when no other has a node up.
    pub(super) fn fallbacks(&self, wanted: (Seed, Seed), service: Seed) -> Vec<GroupKey> {
        let shared_is_up = self.groups.values().any(|group| group.has_share && group.up > 0);
        let mut keys: Vec<_> = self.groups.keys().collect();
        keys.retain(|&key| self.groups[key].has_share || !shared_is_up);
        keys.sort_by_key(|&key| {
            let Group { region, fleet, has_share, up, .. } = self.groups[key];
            let unused = self.regions.iter().all(|(used, _)| *used != region);
            let distance = (region != wanted.0, unused, region != self.home, service.with(region));
            (up == 0, !has_share, distance, fleet != wanted.1, fleet)
        });
        keys
    }
}

fn draw(choices: &[(Seed, u32)], rng: &mut Rng) -> Option<Seed> {
    let (last, others) = choices.split_last()?;
    let mut point = rng.u64(..choices.iter().map(|(_, weight)| u64::from(*weight)).sum::<u64>());
    for &(choice, weight) in others {
        let Some(rest) = point.checked_sub(weight.into()) else { return Some(choice) };
        point = rest;
    }
    Some(last.0)
}
