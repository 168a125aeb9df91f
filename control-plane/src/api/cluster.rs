//! Nodes, edges and regions. A change returns once the edges have it.

use axum::response::NoContent;
use tindra_protocol::{
    api::{Cluster, NewShift},
    fleet::RegionShift,
};

use crate::names::check_name;
use crate::{
    Error, Result,
    http::{Access::Admin, Call, Json, Routes, allow},
    store::NodeRow,
};
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Admin, routes!(show)))
        .routes(allow(Admin, routes!(drain)))
        .routes(allow(Admin, routes!(undrain)))
        .routes(allow(Admin, routes!(decommission)))
        .routes(allow(Admin, routes!(admit)))
        .routes(allow(Admin, routes!(shifts)))
        .routes(allow(Admin, routes!(shift)))
        .routes(allow(Admin, routes!(unshift)))
}

/// Show the nodes and edges
#[utoipa::path(get, path = "/v1/cluster", responses((status = 200, description = "Done", body = Cluster)))]
async fn show(call: Call) -> Result<Json<Cluster>> {
    let control = &call.control;
    Ok(Json(Cluster {
        nodes: control.nodes(),
        // After the nodes, so that an edge at this version knows them all.
        version: control.snapshot().version,
        edges: control.edges(),
        down: control.down_nodes(),
        protecting: control.is_protecting(),
    }))
}

/// Send a node no new requests
#[utoipa::path(put, path = "/v1/nodes/{node}/drain", responses((status = 204, description = "Done")))]
async fn drain(call: Call) -> Result<NoContent> {
    mark(call, "node.drain", |node| node.drained = true).await
}

/// Stop draining a node
#[utoipa::path(delete, path = "/v1/nodes/{node}/drain", responses((status = 204, description = "Done")))]
async fn undrain(call: Call) -> Result<NoContent> {
    mark(call, "node.undrain", |node| node.drained = false).await
}

/// Keep a node out, even if it restarts
#[utoipa::path(put, path = "/v1/nodes/{node}/decommission", responses((status = 204, description = "Done")))]
async fn decommission(call: Call) -> Result<NoContent> {
    mark(call, "node.decommission", |node| node.decommissioned = true).await
}

/// Admit it again
#[utoipa::path(
    delete, path = "/v1/nodes/{node}/decommission",
    responses((status = 204, description = "Done")),
)]
async fn admit(call: Call) -> Result<NoContent> {
    mark(call, "node.admit", |node| node.decommissioned = false).await
}

async fn mark(call: Call, action: &str, change: fn(&mut NodeRow)) -> Result<NoContent> {
    let id: String = call.param("node")?;
    let mut tx = call.control.store.write().await?;
    let node = tx.node(&id).await?;
    let mut node =
        node.ok_or_else(|| match call.control.reports.edges.borrow().contains_key(&id) {
            true => Error::Conflict(format!(
                "{id} is an edge, and this is for agents: stop it, or remove it"
            )),
            false => Error::NotFound(format!("there is no node {id:?}")),
        })?;
    change(&mut node);
    tx.save_node(&node).await?;
    call.commit(tx, action, &id).await
}

/// List the shifts of traffic between regions
#[utoipa::path(
    get, path = "/v1/shifts",
    responses((status = 200, description = "Done", body = Vec<RegionShift>)),
)]
async fn shifts(call: Call) -> Result<Json<Vec<RegionShift>>> {
    call.control.store.db().await?.shifts().await.map(Json)
}

/// Send traffic to another region
#[utoipa::path(
    put, path = "/v1/regions/{region}/shift",
    request_body = NewShift,
    responses((status = 204, description = "Done")),
)]
async fn shift(call: Call, Json(NewShift { to, percent }): Json<NewShift>) -> Result<NoContent> {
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

/// End a region's shift
#[utoipa::path(delete, path = "/v1/regions/{region}/shift", responses((status = 204, description = "Done")))]
async fn unshift(call: Call) -> Result<NoContent> {
    let region: String = call.param("region")?;
    let mut tx = call.control.store.write().await?;
    if !tx.remove_shift(&region).await? {
        return Err(Error::NotFound(format!("the region {region:?} has no shift")));
    }
    call.commit(tx, "region.unshift", &region).await
}
