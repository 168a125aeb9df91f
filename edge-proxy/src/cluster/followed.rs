//! An edge, as the follower of the view sees it.

use anyhow::Result;
use tindra_net::{Credentials, Endpoint};
use tindra_protocol::{
    Variables,
    fleet::{EdgeReport, NodeView, Role, View},
    manifest::Manifest,
};

use super::follower::{Proxy, Recipe};
use crate::{ComputeNode, Deploy, DeploySpec, Edge, Member, Topology};

pub(super) struct Followed {
    pub(super) edge: Edge,
    pub(super) credentials: Credentials,
    /// The agent in this process.
    pub(super) local_node: Option<Endpoint>,
    /// The part of each report that never changes.
    pub(super) about: EdgeReport,
}

impl Proxy for Followed {
    type Deploy = Deploy;

    fn set_nodes(&self, view: &View, nodes: Vec<&NodeView>) {
        let member = |node: &NodeView| {
            let endpoint =
                node.endpoint.parse::<Endpoint>().ok()?.secured(&self.credentials, Role::Agent);
            let endpoint =
                self.local_node.clone().filter(|local| *local == endpoint).unwrap_or(endpoint);
            let weight = if node.draining { 0 } else { node.weight };
            Some(Member {
                node: ComputeNode { id: node.id.clone(), endpoint, weight, release: node.release },
                region: node.region.clone(),
                fleet: node.fleet.clone(),
            })
        };
        self.edge.set_challenges(view.challenges.clone());
        self.edge.0.canaries.set(&view.canaries);
        let members = nodes.into_iter().filter_map(member).collect();
        self.edge.set_topology(Topology {
            members,
            shares: view.shares.clone(),
            shifts: view.shifts.clone(),
        });
    }

    fn compile(&self, recipe: &Recipe, manifest: Manifest, variables: Variables) -> Result<Deploy> {
        let mut spec = DeploySpec::new(recipe.site.clone(), manifest);
        spec.variables = variables;
        spec.limits = recipe.limits;
        spec.function_limits = recipe.function_limits;
        spec.server_timing = recipe.server_timing;
        spec.own_host = recipe.own_host.clone();
        spec.preview_password = recipe.preview_password;
        spec.skew_until = recipe.skew_until;
        spec.is_canary = recipe.is_canary;
        spec.about.site_id = recipe.site_id.clone();
        spec.about.site_url = recipe.url.clone();
        spec.about.deploy_id = recipe.deploy.to_string();
        spec.about.deploy_context = recipe.context.clone();
        spec.about.published = recipe.published;
        Ok(self.edge.compile(spec)?)
    }

    fn report(&self) -> EdgeReport {
        let EdgeReport { id, region, endpoint, started_at, .. } = self.about.clone();
        EdgeReport { id, region, endpoint, started_at, ..self.edge.traffic() }
    }
}
