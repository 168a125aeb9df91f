//! Which nodes exist: heartbeats register them, and `policy` decides when they go.

mod policy;

use policy::{Observed, Registry};
use tindra_net::{Endpoint, error_chain};
use tindra_protocol::{
    api::{DownNode, Node, NodeState},
    fleet::{Heartbeat, HeartbeatReply, NodeView, Role},
};

use crate::{
    Control, Error, Result, clock, names, objects, reports::NodeReport, snapshot::RETIRED,
    store::NodeRow,
};

const ACTOR: &str = "registry";
const MAX_WEIGHT: u32 = 1_000_000;

/// A heartbeat that says nothing new stays in memory.
pub(crate) async fn hear(
    control: &Control,
    heartbeat: Heartbeat,
    stamp: u64,
) -> Result<HeartbeatReply> {
    let Heartbeat { id, region, fleet, endpoint, weight, release, started_at, .. } = heartbeat;
    let Heartbeat { draining, isolation, load, leaving, .. } = heartbeat;
    let snapshot = control.snapshot();
    let known = snapshot.nodes.get(&id);
    let fleet = match known {
        _ if !heartbeat.any_fleet => fleet,
        Some(node) => node.announced.fleet.clone(),
        None => fleet_for(control, &id).await?.unwrap_or(fleet),
    };
    let announced =
        NodeView { id, region, fleet, endpoint, weight, release, started_at, draining, isolation };
    check(&announced)?;
    let drained = known.is_some_and(|node| node.drained);
    control.reports.hear_node(
        &announced.id,
        NodeReport { load, stamp, leaving, drained },
        clock::now(),
    )?;

    let mut reply = HeartbeatReply {
        interval_ms: clock::millis(control.config.timing.heartbeat),
        missing_images: Vec::new(),
        decommissioned: known.is_some_and(|node| node.decommissioned),
    };
    if leaving {
        leave(control, &announced).await?;
    } else if known.is_none_or(|node| node.announced != announced) {
        for image in release.images() {
            if !control.objects.has(&objects::image(image)).await? {
                reply.missing_images.push(image);
            }
        }
        if reply.missing_images.is_empty() {
            register(control, announced).await?;
        }
    }
    Ok(reply)
}

/// For an agent that names none: the one that a rollout retired it from, or else the one with most traffic.
async fn fleet_for(control: &Control, id: &str) -> Result<Option<String>> {
    let snapshot = control.snapshot();
    let Some((serving, _)) = snapshot.view.shares.iter().max_by_key(|(_, share)| **share) else {
        return Ok(None);
    };
    let retired: Vec<(String, String)> =
        control.store.db().await?.setting(RETIRED).await?.unwrap_or_default();
    let own = retired.into_iter().rfind(|(node, _)| node == id).map(|(_, fleet)| fleet);
    Ok(own.or_else(|| Some(serving.clone())))
}

/// One bad node must not make edges refuse the whole view.
fn check(node: &NodeView) -> Result<()> {
    names::check_name("region", &node.region)?;
    names::check_name("fleet", &node.fleet)?;
    if !(1..=MAX_WEIGHT).contains(&node.weight) {
        return Err(Error::Invalid(format!("a node's weight is from 1 to {MAX_WEIGHT}")));
    }
    if !node.endpoint.parse::<Endpoint>().is_ok_and(|endpoint| !endpoint.is_unix()) {
        return Err(Error::Invalid(format!("{:?} is not like HOST:PORT", node.endpoint)));
    }
    Ok(())
}

async fn register(control: &Control, announced: NodeView) -> Result<()> {
    let mut tx = control.store.write().await?;
    let node = match tx.node(&announced.id).await? {
        Some(node) if node.announced == announced => return Ok(()),
        Some(node) => NodeRow { announced, ..node },
        None => {
            tx.audit(ACTOR, "node.register", None, &announced.id).await?;
            NodeRow {
                announced,
                drained: false,
                decommissioned: false,
                registered_at: clock::now(),
            }
        }
    };
    tx.save_node(&node).await?;
    control.publish(tx).await.map(drop)
}

/// An old process's last word does not remove its successor.
async fn leave(control: &Control, leaving: &NodeView) -> Result<()> {
    let mut tx = control.store.write().await?;
    let node = tx.node(&leaving.id).await?;
    if node.is_some_and(|node| node.announced.started_at == leaving.started_at)
        && tx.forget_node(&leaving.id).await?
    {
        tx.audit(ACTOR, "node.leave", None, &leaving.id).await?;
        control.publish(tx).await?;
    }
    Ok(())
}

impl Control {
    /// Every registered node, and how it is doing.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let (registry, now) = (Registry::new(self.config.timing), clock::now());
        let snapshot = self.snapshot();
        let shares = &snapshot.view.shares;
        let status = |node: &NodeRow| {
            let NodeView { id, region, fleet, endpoint, weight, release, draining, .. } =
                node.announced.clone();
            let last = self.reports.node(&id);
            let seen_at = last.as_ref().map_or(0, |last| last.seen_at).max(node.registered_at);
            let is_silent = registry.is_silent(now, seen_at);
            let state = if node.decommissioned {
                NodeState::Decommissioned
            } else if is_silent {
                NodeState::Silent
            } else if draining || node.drained {
                NodeState::Draining
            } else if !shares.is_empty() && !shares.contains_key(&fleet) {
                NodeState::Standby
            } else {
                NodeState::Ready
            };
            let load = last.filter(|_| !is_silent).map(|last| last.report.load).unwrap_or_default();
            let (runtime, platform) = (release.deno, release.platform);
            Node {
                id,
                region,
                fleet,
                endpoint,
                weight,
                runtime,
                platform,
                isolation: node.announced.isolation,
                state,
                load,
                seen_at,
            }
        };
        snapshot.nodes.values().map(status).collect()
    }

    /// The edges that no longer poll, and the agents that are no longer registered.
    pub(crate) fn down_nodes(&self) -> Vec<DownNode> {
        let (registry, now, snapshot) =
            (Registry::new(self.config.timing), clock::now(), self.snapshot());
        let mut down = Vec::new();
        for (id, last) in self.reports.edges.borrow().iter() {
            let (seen_at, stopped) = (last.seen_at, last.report.leaving);
            if stopped || now > seen_at + clock::millis(self.config.timing.edge_timeout) {
                down.push(DownNode { id: id.clone(), role: Role::Edge, seen_at, stopped });
            }
        }
        for (id, last) in
            self.reports.nodes.lock().iter().filter(|(id, _)| !snapshot.nodes.contains_key(*id))
        {
            let (seen_at, stopped) = (last.seen_at, last.report.leaving);
            let is_missed =
                if stopped { !last.report.drained } else { registry.is_silent(now, seen_at) };
            if is_missed {
                down.push(DownNode { id: id.clone(), role: Role::Agent, seen_at, stopped });
            }
        }
        down
    }

    pub(crate) fn is_protecting(&self) -> bool {
        Registry::new(self.config.timing).protects(clock::now(), &self.observe(0))
    }

    /// Silence counts only from `since`.
    fn observe(&self, since: u64) -> Vec<Observed> {
        let edges = self.live_edges();
        let observe = |node: Node| {
            let near = edges.iter().any(|edge| edge.region == node.region);
            let judges = edges.iter().filter(|edge| !near || edge.region == node.region);
            Observed {
                seen_at: node.seen_at,
                counted_from: node.seen_at.max(since),
                decommissioned: node.state == NodeState::Decommissioned,
                accusers: judges.clone().filter(|edge| edge.failing.contains(&node.id)).count(),
                judges: judges.count(),
                id: node.id,
            }
        };
        self.nodes().into_iter().map(observe).collect()
    }
}

pub(crate) async fn review_for_ever(control: Control) {
    let mut registry = Registry::new(control.config.timing);
    let leading_since = clock::now();
    loop {
        tokio::time::sleep(control.config.timing.tick).await;
        let Some(since) = control.reports.sound_since() else { continue };
        let verdict = registry.review(clock::now(), &control.observe(since.max(leading_since)));
        if let Err(error) = carry_out(&control, verdict).await {
            tracing::warn!("cannot remove nodes: {}", error_chain(&error));
        }
    }
}

async fn carry_out(control: &Control, verdict: policy::Verdict) -> Result<()> {
    if verdict.evict.is_empty() && verdict.decommission.is_none() {
        return Ok(());
    }
    let mut tx = control.store.write().await?;
    for id in &verdict.evict {
        if tx.forget_node(id).await? {
            tracing::warn!("evicting the node {id}, whose heartbeats have stopped");
            tx.audit(ACTOR, "node.evict", None, id).await?;
        }
    }
    if let Some(id) = &verdict.decommission
        && let Some(node) = tx.node(id).await?
    {
        tracing::warn!("decommissioning the node {id}, which keeps failing for most of its edges");
        tx.save_node(&NodeRow { decommissioned: true, ..node }).await?;
        tx.audit(ACTOR, "node.decommission", None, id).await?;
    }
    control.publish(tx).await.map(drop)
}
