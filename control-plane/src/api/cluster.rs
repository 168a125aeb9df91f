//! Nodes, edges and regions. A change returns once the edges have it.

use tindra_protocol::{
    api::{Cluster, NewShift},
    fleet::RegionShift,
};

use super::check_name;
use crate::{
    Error, Result,
    http::{Access::Admin, Call, Json, Routes},
    store::NodeRow,
};

pub(super) fn add_routes(routes: &mut Routes) {
    routes.add("GET /v1/cluster", Admin, "Show the nodes and edges", show);
    routes.add("PUT /v1/nodes/{node}/drain", Admin, "Send a node no new requests", |call, ()| {
        mark(call, "node.drain", |node| node.drained = true)
    });
    routes.add("DELETE /v1/nodes/{node}/drain", Admin, "Stop draining a node", |call, ()| {
        mark(call, "node.undrain", |node| node.drained = false)
    });
    let line = "PUT /v1/nodes/{node}/decommission";
    routes.add(line, Admin, "Keep a node out, even if it restarts", |call, ()| {
        mark(call, "node.decommission", |node| node.decommissioned = true)
    });
    routes.add("DELETE /v1/nodes/{node}/decommission", Admin, "Admit it again", |call, ()| {
        mark(call, "node.admit", |node| node.decommissioned = false)
    });
    routes.add("GET /v1/shifts", Admin, "List the shifts of traffic between regions", shifts);
    routes.add("PUT /v1/regions/{region}/shift", Admin, "Send traffic to another region", shift);
    routes.add("DELETE /v1/regions/{region}/shift", Admin, "End a region's shift", unshift);
}

async fn show(call: Call, (): ()) -> Result<Json<Cluster>> {
    let control = &call.control;
    Ok(Json(Cluster {
        nodes: control.nodes(),
        // After the nodes, so that an edge at this version knows them all.
        version: control.snapshot().version,
        edges: control.edges(),
        protecting: control.is_protecting(),
    }))
}

async fn mark(call: Call, action: &str, change: fn(&mut NodeRow)) -> Result<()> {
    let id: String = call.param("node")?;
    let mut tx = call.control.store.write().await?;
    let node = tx.node(&id).await?;
    let mut node = node.ok_or_else(|| Error::NotFound(format!("there is no node {id:?}")))?;
    change(&mut node);
    tx.save_node(&node).await?;
    call.commit(tx, action, &id).await
}

async fn shifts(call: Call, (): ()) -> Result<Vec<RegionShift>> {
    call.control.store.db().await?.shifts().await
}

async fn shift(call: Call, Json(NewShift { to, percent }): Json<NewShift>) -> Result<()> {
    let from: String = call.param("region")?;
    check_name("region", &from)?;
    if from == to || !(1..=100).contains(&percent) {
        return Err(Error::Invalid("shift from 1 to 100 percent, to another region".into()));
    }
    let mut tx = call.control.store.write().await?;
    if !tx.nodes().await?.iter().any(|node| node.announced.region == to && !node.decommissioned) {
        return Err(Error::Conflict(format!("the region {to:?} has no node")));
    }
    let detail = format!("{percent}% of {from} to {to}");
    tx.save_shift(&RegionShift { from, to, percent }).await?;
    call.commit(tx, "region.shift", &detail).await
}

async fn unshift(call: Call, (): ()) -> Result<()> {
    let region: String = call.param("region")?;
    let mut tx = call.control.store.write().await?;
    if !tx.remove_shift(&region).await? {
        return Err(Error::NotFound(format!("the region {region:?} has no shift")));
    }
    call.commit(tx, "region.unshift", &region).await
}
