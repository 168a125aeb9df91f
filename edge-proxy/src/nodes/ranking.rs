//! Where a service's requests go, and where they would go next.

use std::time::Instant;

use tindra_protocol::api::RankedNode;

use super::{Nodes, Workload};

impl Nodes {
    pub(crate) fn ranking(&self, workload: &Workload) -> Vec<RankedNode> {
        let mut placer = self.placer.lock();
        let ranked = placer.ranked(workload.job.service, Instant::now());
        let nodes = ranked.into_iter().map(|node| RankedNode {
            rank: node.rank,
            id: node.is.id.clone(),
            region: node.is.region.clone(),
            fleet: node.is.fleet.clone(),
            weight: node.is.weight,
            service: (self.services.of(workload, node.is.route.release))
                .map(|service| service.id.to_string())
                .unwrap_or_default(),
            chosen: node.chosen,
            health: match node.state.symptom {
                Some(symptom) => symptom.to_string(),
                None if node.state.ramping => "ramping".into(),
                None => "up".into(),
            },
        });
        nodes.collect()
    }
}
