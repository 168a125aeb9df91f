//! The routes for visitors' certificates.

use std::collections::BTreeSet;

use crate::{
    Error, Result,
    acme::store,
    clock,
    http::{Access::Admin, Call, Json, Routes, allow},
    names::host_name,
};
use axum::response::NoContent;
use tindra_protocol::api::{Certificate, CertificatePair};
use utoipa_axum::routes;

/// Hosts with an uploaded certificate. Each is a line in every view.
const MAX_UPLOADED: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Admin, routes!(list)))
        .routes(allow(Admin, routes!(upload)))
        .routes(allow(Admin, routes!(remove)))
}

/// List the certificates, and the hosts that await one
#[utoipa::path(
    get, path = "/v1/certificates",
    responses((status = 200, description = "Done", body = Vec<Certificate>)),
)]
async fn list(call: Call) -> Result<Json<Vec<Certificate>>> {
    let (ledger, now) = (store::ledger(&call.control).await?, clock::now());
    let describe = |host: &String| {
        let (held, wanted) = (ledger.held.get(host), ledger.hosts.binary_search(host).is_ok());
        Certificate {
            host: host.clone(),
            from_acme: held.is_none_or(|held| held.from_acme),
            expires_at: held.map(|held| held.not_after),
            order_at: wanted.then(|| ledger.order_at(host).max(now)),
            error: ledger
                .failed
                .get(host)
                .map(|failed| failed.error.clone())
                .filter(|error| !error.is_empty()),
        }
    };
    let hosts: BTreeSet<_> = ledger.hosts.iter().chain(ledger.held.keys()).collect();
    Ok(Json(hosts.into_iter().map(describe).collect()))
}

/// Upload a certificate for a host or a wildcard
#[utoipa::path(
    put, path = "/v1/certificates/{host}",
    request_body = CertificatePair,
    responses((status = 204, description = "Done")),
)]
async fn upload(call: Call, Json(pair): Json<CertificatePair>) -> Result<NoContent> {
    let host = host_or_wildcard(&call)?;
    let mut tx = call.control.store.write().await?;
    let held = tx.certificates().await?;
    if held.iter().filter(|(other, held)| !held.from_acme && **other != host).count()
        >= MAX_UPLOADED
    {
        return Err(Error::Conflict(format!(
            "{MAX_UPLOADED} hosts have an uploaded certificate already"
        )));
    }
    store::save(&call.control, &mut tx, &host, &pair, false).await?;
    call.commit(tx, "certificate.upload", &host).await
}

/// Forget a host's certificate and failed orders
#[utoipa::path(delete, path = "/v1/certificates/{host}", responses((status = 204, description = "Done")))]
async fn remove(call: Call) -> Result<NoContent> {
    let host = host_or_wildcard(&call)?;
    let mut tx = call.control.store.write().await?;
    if !store::remove(&mut tx, &host).await? {
        return Err(Error::NotFound(format!("there is no certificate for {host}")));
    }
    call.commit(tx, "certificate.remove", &host).await
}

fn host_or_wildcard(call: &Call) -> Result<String> {
    let text: String = call.param("host")?;
    match text.strip_prefix("*.") {
        Some(parent) => Ok(format!("*.{}", host_name(parent)?)),
        None => host_name(&text),
    }
}
