//! The list of nodes, and changes to it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use tindra_net::Endpoint;
use tindra_protocol::{Release, fleet::RegionShift};

use super::{Nodes, Route, client::NodeClient, probe};
use crate::placement::Candidate;

#[derive(Clone, Debug)]
pub struct ComputeNode {
    /// Placement depends on it, so it should outlive the node's restarts.
    pub id: String,
    pub endpoint: Endpoint,
    /// Its share of the services. With zero it finishes what it has, and gets nothing new.
    pub weight: u32,
    pub release: Release,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: ComputeNode,
    pub region: String,
    pub fleet: String,
}

/// The nodes, and how the operator has divided traffic between them.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub members: Vec<Member>,
    /// A fleet that is not listed gets nothing, unless none is: then all nodes serve as one fleet.
    pub shares: BTreeMap<String, u32>,
    pub shifts: Vec<RegionShift>,
}

impl Nodes {
    pub(crate) fn set(self: &Arc<Self>, topology: Topology) {
        let Topology { members, shares, shifts } = topology;
        // A lone node has no stand-in, so there is nothing to gain from watching it.
        let watched = members.len() > 1;
        let mut placer = self.placer.lock();
        let clients: HashMap<_, _> =
            placer.nodes().map(|(_, is)| (&is.id, &is.route.client)).collect();
        let candidate = |Member { node, region, fleet }| {
            let ComputeNode { id, endpoint, weight, release } = node;
            let kept = clients.get(&id).filter(|client| *client.endpoint() == endpoint);
            let client = kept.map_or_else(
                || NodeClient::new(&id, endpoint, &self.settings),
                |&client| client.clone(),
            );
            let route = Route { client, release, tally: self.tallies.of(&fleet) };
            Candidate { id, region, fleet, weight, route }
        };
        let candidates = members.into_iter().map(candidate).collect();

        for node in placer.set_nodes(candidates, &shares, &shifts, Instant::now()) {
            tokio::spawn(self.clone().warm(node));
        }
        let lone = placer.lone(Instant::now()).map(|(attempt, route)| (attempt, route.clone()));
        self.lone.each().for_each(|mut copy| copy.clone_from(&lone));
        for (node, is) in placer.nodes().filter(|_| watched) {
            probe::watch(self, node, &is.route.client);
        }
    }
}
