//! Which nodes exist: heartbeats register them, and `policy` decides when they go.

mod policy;

use policy::{Observed, Registry};
use tindra_net::{Endpoint, error_chain};
use tindra_protocol::{
    api::{Node, NodeState},
    fleet::{Heartbeat, HeartbeatReply, NodeView},
};

use crate::{Control, Error, Result, clock, names, objects, store::NodeRow};

const ACTOR: &str = "registry";
const MAX_WEIGHT: u32 = 1_000_000;

/// A heartbeat that says nothing new stays in memory.
pub(crate) async fn hear(control: &Control, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
    let Heartbeat { id, region, fleet, endpoint, weight, release, started_at, .. } = heartbeat;
    let Heartbeat { draining, isolation, .. } = heartbeat;
    let announced =
        NodeView { id, region, fleet, endpoint, weight, release, started_at, draining, isolation };
    check(&announced)?;
    control.reports.hear_node(&announced.id, heartbeat.load, clock::now())?;

    let snapshot = control.snapshot();
    let known = snapshot.nodes.get(&announced.id);
    let mut reply = HeartbeatReply {
        interval_ms: clock::millis(control.config.timing.heartbeat),
        missing_images: Vec::new(),
        decommissioned: known.is_some_and(|node| node.decommissioned),
    };
    if heartbeat.leaving {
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
        let status = |node: &NodeRow| {
            let NodeView { id, region, fleet, endpoint, weight, release, draining, .. } =
                node.announced.clone();
            let last = self.reports.node(&id);
            let seen_at = last.as_ref().map_or(0, |last| last.seen_at).max(node.registered_at);
            let state = if node.decommissioned {
                NodeState::Decommissioned
            } else if registry.is_silent(now, seen_at) {
                NodeState::Silent
            } else if draining || node.drained {
                NodeState::Draining
            } else {
                NodeState::Ready
            };
            let load = last.map(|last| last.report).unwrap_or_default();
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
        self.snapshot().nodes.values().map(status).collect()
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
