//! An owner's purge, which goes into the log that edges read.

use crate::{
    Error, Result, clock,
    http::{Access, Call, Json, Routes, allow},
};
use tindra_protocol::api::{NewPurge, Permission, Purge, PurgeExchange, Purged};
use tokio::time::timeout;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Access::Site(Permission::Publish), routes!(purge)))
}

/// Purge every edge's cache
#[utoipa::path(
    post, path = "/v1/sites/{site}/purge",
    request_body = NewPurge,
    responses((status = 200, description = "Done", body = Purged)),
)]
async fn purge(call: Call, Json(NewPurge { tags }): Json<NewPurge>) -> Result<Json<Purged>> {
    let tags: Option<Vec<_>> =
        tags.map(|tags| tags.iter().map(|tag| tag.trim().to_lowercase()).collect());
    if tags.as_ref().is_some_and(|tags| tags.is_empty() || tags.iter().any(String::is_empty)) {
        return Err(Error::Invalid("a tag is empty: to purge the whole site, give none".into()));
    }
    let (mut tx, site) = call.begin().await?;
    let purge = Purge { site: site.name, tags };
    tx.add_purge("", &purge).await?;
    call.audit(&mut tx, "cache.purge", &purge.tags.unwrap_or_default().join(",")).await?;
    tx.commit().await?;

    let control = &call.control;
    let edges = control.reports.expected_edges(control.config.timing.edge_timeout, clock::now());
    let nudges = edges.iter().map(async |edge| {
        let nudge = control.ask_edge(&edge.report, PurgeExchange::NUDGE_PATH, String::new());
        let confirmed = matches!(timeout(control.config.timing.confirm, nudge).await, Ok(Ok(())));
        (!confirmed).then(|| edge.report.id.clone())
    });
    let lagging: Vec<_> =
        futures_util::future::join_all(nudges).await.into_iter().flatten().collect();
    Ok(Json(Purged { edges: (edges.len() - lagging.len()) as u64, lagging }))
}
