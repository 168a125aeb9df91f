//! The routes for certificates: an operator's, and the one by which edges fetch them.

use std::collections::BTreeSet;

use http::Response;
use tindra_net::Body;
use tindra_protocol::{
    api::{Certificate, CertificatePair},
    fleet::{CERTIFICATES_PATH, Role},
};

use super::store;
use crate::{
    Error, Result,
    api::host_name,
    clock,
    http::{
        Access::{self, Admin},
        Call, Json, Routes, json_response,
    },
    store::json,
};

/// Hosts with an uploaded certificate. Each is a line in every view.
const MAX_UPLOADED: usize = 10_000;

pub(crate) fn add_routes(routes: &mut Routes) {
    routes.add(
        "GET /v1/certificates",
        Admin,
        "List the certificates, and the hosts that await one",
        list,
    );
    routes.add(
        "PUT /v1/certificates/{host}",
        Admin,
        "Upload a certificate for a host or a wildcard",
        upload,
    );
    routes.add(
        "DELETE /v1/certificates/{host}",
        Admin,
        "Forget a host's certificate and failed orders",
        remove,
    );
}

pub(crate) fn add_internal_routes(routes: &mut Routes) {
    let line = format!("GET {CERTIFICATES_PATH}{{digest}}");
    routes.add(&line, Access::Roles(&[Role::Edge]), "Fetch a certificate and its key", fetch);
}

async fn list(call: Call, (): ()) -> Result<Vec<Certificate>> {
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
    Ok(hosts.into_iter().map(describe).collect())
}

async fn upload(call: Call, Json(pair): Json<CertificatePair>) -> Result<()> {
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

async fn remove(call: Call, (): ()) -> Result<()> {
    let host = host_or_wildcard(&call)?;
    let mut tx = call.control.store.write().await?;
    if !store::remove(&mut tx, &host).await? {
        return Err(Error::NotFound(format!("there is no certificate for {host}")));
    }
    call.commit(tx, "certificate.remove", &host).await
}

async fn fetch(call: Call, (): ()) -> Result<Response<Body>> {
    let pair = store::pair(&call.control, call.param("digest")?).await?;
    let pair = pair.ok_or_else(|| Error::NotFound("that certificate has been replaced".into()))?;
    Ok(json_response(json(&pair)))
}

fn host_or_wildcard(call: &Call) -> Result<String> {
    let text: String = call.param("host")?;
    // Many clients write the star as an escape.
    match ["*.", "%2A.", "%2a."].into_iter().find_map(|star| text.strip_prefix(star)) {
        Some(parent) => Ok(format!("*.{}", host_name(parent)?)),
        None => host_name(&text),
    }
}
