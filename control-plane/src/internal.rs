//! The routes that edges and agents call. Polls and heartbeats read the database only when something has changed.

use std::time::Duration;

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, NoContent, Response},
    routing::{MethodRouter, any, get, post, put},
};
use tindra_protocol::{
    SiteName, Variables,
    api::{CertificatePair, NodeState, PurgeExchange, PurgeNews, Scope},
    fleet::{self, Heartbeat, HeartbeatReply, Identity, Issued, Join, Poll, Renew, Role},
    site_data,
};

use crate::{
    Control, Error, Result, acme, clock,
    data::SubmissionJson,
    http::{Access, Call, Json, json_response, restrict},
    names, objects, registry, telemetry, tokens,
};

const EDGE: Access = Access::Roles(&[Role::Edge]);
const AGENT: Access = Access::Roles(&[Role::Agent]);
const MEMBER: Access = Access::Roles(&[Role::Edge, Role::Agent]);

/// Each route's path, who may call it, and its handler.
pub(crate) fn table() -> Vec<(String, Access, MethodRouter<Control>)> {
    vec![
        (fleet::JOIN_PATH.into(), Access::Anyone, post(join)),
        (fleet::RENEW_PATH.into(), MEMBER, post(renew)),
        (fleet::HEARTBEAT_PATH.into(), AGENT, post(heartbeat)),
        (fleet::VIEW_PATH.into(), EDGE, post(poll)),
        (PurgeExchange::PATH.into(), EDGE, post(exchange_purges)),
        (fleet::SHIPMENTS_PATH.into(), MEMBER, post(telemetry::receive)),
        (format!("{}{{digest}}", fleet::IMAGES_PATH), AGENT, put(put_image)),
        (format!("{}{{digest}}", fleet::IMAGES_PATH), MEMBER, get(image)),
        (format!("{}{{id}}/{{digest}}", fleet::OBJECTS_PATH), EDGE, get(object)),
        (format!("{}{{id}}/{{deploy}}/{{digest}}", fleet::MANIFESTS_PATH), EDGE, get(manifest)),
        (format!("{}{{digest}}", fleet::VARIABLES_PATH), EDGE, get(variables)),
        (format!("{}{{digest}}", fleet::CERTIFICATES_PATH), EDGE, get(certificate)),
        (data_path(site_data::BLOBS), EDGE, any(blobs)),
        (data_path(site_data::BLOBS) + "/{*path}", EDGE, any(blobs)),
        (data_path(site_data::SUBMISSIONS), EDGE, post(submit)),
    ]
}

fn data_path(kind: &str) -> String {
    format!("{}{{id}}{kind}", site_data::PATH)
}

pub(crate) fn routes() -> Router<Control> {
    let add = |router: Router<_>, (path, access, route): (String, _, _)| {
        router.route(&path, restrict(access, route))
    };
    table().into_iter().fold(Router::new(), add)
}

async fn join(call: Call, Json(Join { token, name, csr }): Json<Join>) -> Result<Json<Issued>> {
    let control = &call.control;
    let found = control.store.db().await?.valid_token(&token.secret, clock::now()).await?;
    let found = found.filter(|found| found.scope == Scope::Join(token.role));
    let found = found.ok_or(Error::Unauthenticated)?;
    names::check_name("node", &name)?;
    let identity = Identity { role: token.role, name };
    control.catch_up().await?;
    refuse_decommissioned(control, &identity)?;
    refuse_live_name(control, &identity)?;
    let issued = control.authority.current().issue(identity, &csr)?;

    let mut tx = control.store.write().await?;
    let detail = format!("{} {}", token.role, issued.identity.name);
    // Removing the node revokes the token, perhaps since it was read.
    if !tx.is_token_valid(&found.id, clock::now()).await? {
        return Err(Error::Unauthenticated);
    }
    tx.audit(&tokens::actor(&found), "node.join", None, &detail).await?;
    tx.commit().await?;
    Ok(Json(issued))
}

async fn renew(call: Call, Json(Renew { csr }): Json<Renew>) -> Result<Json<Issued>> {
    let control = &call.control;
    control.catch_up_with_view().await?;
    // Taken before the caller is judged, so that a removal in between cannot stamp its next certificate.
    let signer = control.authority.current();
    let identity = &call.peer()?.identity;
    refuse_decommissioned(control, identity)?;
    Ok(Json(signer.issue(identity.clone(), &csr)?))
}

fn refuse_live_name(control: &Control, Identity { role, name }: &Identity) -> Result<()> {
    let is_live = match role {
        Role::Edge => control.live_edges().iter().any(|edge| edge.id == *name),
        _ => {
            control.reports.node(name).is_some()
                && control
                    .nodes()
                    .iter()
                    .any(|node| node.id == *name && node.state != NodeState::Silent)
        }
    };
    if is_live {
        return Err(Error::Conflict(format!(
            "a running {role} is named {name}: choose another name, or end that one with `tindra node remove {name}`"
        )));
    }
    Ok(())
}

fn refuse_decommissioned(control: &Control, Identity { role, name }: &Identity) -> Result<()> {
    let snapshot = control.snapshot();
    if *role == Role::Agent && snapshot.nodes.get(name).is_some_and(|node| node.decommissioned) {
        return Err(Error::Forbidden(format!("the node {name} is decommissioned")));
    }
    Ok(())
}

async fn heartbeat(call: Call, Json(heartbeat): Json<Heartbeat>) -> Result<Json<HeartbeatReply>> {
    speaks_for_itself(&call, &heartbeat.id)?;
    Ok(Json(registry::hear(&call.control, heartbeat, call.peer()?.stamp).await?))
}

async fn poll(
    call: Call,
    Json(Poll { seen, position, wait_ms, mut report }): Json<Poll>,
) -> Result<Response> {
    speaks_for_itself(&call, &report.id)?;
    report.hot.truncate(fleet::MAX_HOT);
    report.unserved.truncate(fleet::MAX_UNSERVED);
    if report.pending.len() > fleet::MAX_PENDING {
        (report.received, report.pending) = (0, Vec::new());
    }
    let (control, is_leaving) = (&call.control, report.leaving);
    report.canaries.retain(|site, _| control.snapshot().view.canaries.contains_key(site));
    (report.stamp, report.lagging_since) = (call.peer()?.stamp, control.lagging_since(&report));
    control.reports.hear_edge(report, clock::now())?;

    if is_leaving {
        return Ok(NoContent.into_response());
    }
    let wait = Duration::from_millis(wait_ms).min(control.config.timing.edge_timeout / 4);
    let update = match position {
        Some(position) => control.next_update(seen, position, wait).await?,
        None => control.next_whole_view(seen, wait).await?,
    };
    Ok(update.map_or_else(|| NoContent.into_response(), json_response))
}

fn speaks_for_itself(call: &Call, id: &str) -> Result<()> {
    match &call.peer()?.identity.name {
        name if name == id => Ok(()),
        name => Err(Error::Forbidden(format!("this certificate is for {name}, not {id:?}"))),
    }
}

async fn put_image(call: Call, mut body: Body) -> Result<NoContent> {
    let (control, digest) = (&call.control, call.param("digest")?);
    let limit = control.config.limits.image_bytes;
    control
        .objects
        .store(objects::image(digest), Some(digest), limit, &mut body)
        .await
        .map(|_| NoContent)
}

async fn image(call: Call) -> Result<Response> {
    call.control.objects.serve(&objects::image(call.param("digest")?)).await
}

async fn object(call: Call) -> Result<Response> {
    let key = objects::content(site_id(&call)?.as_str(), call.param("digest")?);
    call.control.objects.serve(&key).await
}

async fn manifest(call: Call) -> Result<Response> {
    let (deploy, digest) = (call.param("deploy")?, call.param("digest")?);
    call.control.objects.serve(&objects::manifest(site_id(&call)?.as_str(), deploy, digest)).await
}

/// An ID has the form of a name, which makes it safe in a key.
fn site_id(call: &Call) -> Result<SiteName> {
    call.param("id")
}

async fn blobs(call: Call, request: Request) -> Result<Response> {
    let (control, site, uri) = (&call.control, site_id(&call)?, request.uri().clone());
    let base = format!("{}{site}{}", site_data::PATH, site_data::BLOBS);
    let path = uri.path().strip_prefix(&base).unwrap_or_default();
    control.data.answer(&control.data_owner(site.as_str()).await?, path, request).await
}

async fn submit(call: Call, Json(new): SubmissionJson) -> Result<NoContent> {
    let owner = call.control.data_owner(site_id(&call)?.as_str()).await?;
    call.control.data.submit(&owner, new).await.map(|()| NoContent)
}

async fn variables(call: Call) -> Result<Json<Variables>> {
    let found = call.control.production_variables(call.param("digest")?).await?;
    found.map(Json).ok_or_else(|| Error::NotFound("no site has these variables".into()))
}

async fn certificate(call: Call) -> Result<Json<CertificatePair>> {
    let pair = acme::store::pair(&call.control, call.param("digest")?).await?;
    let pair = pair.ok_or_else(|| Error::NotFound("that certificate has been replaced".into()))?;
    Ok(Json(pair))
}

async fn exchange_purges(
    call: Call,
    Json(PurgeExchange { seen, made }): Json<PurgeExchange>,
) -> Result<Json<PurgeNews>> {
    let (store, edge) = (&call.control.store, &call.peer()?.identity.name);
    if made.len() > PurgeExchange::MAX_MADE {
        return Err(Error::TooLarge(format!("send {} purges at most", PurgeExchange::MAX_MADE)));
    }
    if !made.is_empty() {
        let mut tx = store.write().await?;
        for purge in &made {
            tx.add_purge(edge, purge).await?;
        }
        tx.commit().await?;
    }
    let news = store.db().await?.purges_after(seen, edge).await?;
    Ok(Json(news))
}
