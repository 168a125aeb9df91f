//! The routes that edges and agents call. Once they have joined, nothing in this file reads the database
//! unless a node has changed.

use std::time::Duration;

use http::Response;
use tindra_net::Body;
use tindra_protocol::{
    Digest, SiteName,
    api::Scope,
    fleet::{self, Heartbeat, Identity, Join, Poll, Renew, Role},
};

use crate::{
    Control, Error, Result, api, clock,
    http::{Access, Call, Routes, json_response, read_json},
    objects, registry,
    store::json,
};

const EDGE: Access = Access::Roles(&[Role::Edge]);
const AGENT: Access = Access::Roles(&[Role::Agent]);
const MEMBER: Access = Access::Roles(&[Role::Edge, Role::Agent]);

pub(crate) fn routes() -> Routes {
    use fleet::{
        BLOBS_PATH, HEARTBEAT_PATH, IMAGES_PATH, JOIN_PATH, MANIFESTS_PATH, RENEW_PATH,
        VARIABLES_PATH, VIEW_PATH,
    };
    let mut routes = Routes::default();
    routes.add(&format!("POST {JOIN_PATH}"), Access::Anyone, "Join", join);
    routes.add(&format!("POST {RENEW_PATH}"), MEMBER, "Renew a certificate", renew);
    routes.add(&format!("POST {HEARTBEAT_PATH}"), AGENT, "Stay registered", heartbeat);
    routes.add(&format!("POST {VIEW_PATH}"), EDGE, "Wait for a newer view", poll);
    routes.add(&format!("PUT {IMAGES_PATH}{{digest}}"), AGENT, "Upload an image", put_image);
    routes.add(&format!("GET {IMAGES_PATH}{{digest}}"), MEMBER, "Fetch an image", image);
    routes.add(&format!("GET {BLOBS_PATH}{{id}}/{{digest}}"), EDGE, "Fetch a blob", blob);
    let line = format!("GET {MANIFESTS_PATH}{{id}}/{{deploy}}/{{digest}}");
    routes.add(&line, EDGE, "Fetch a manifest", manifest);
    routes.add(&format!("GET {VARIABLES_PATH}{{digest}}"), EDGE, "Fetch variables", variables);
    api::add_purge_exchange(&mut routes);
    crate::acme::add_internal_routes(&mut routes);
    crate::telemetry::add_internal_routes(&mut routes);
    routes
}

async fn join(call: Call, body: Body) -> Result<Response<Body>> {
    let control = &call.control;
    let Join { token, name, csr } = read_json(body).await?;
    let found = control.store.db().await?.valid_token(&token.secret, clock::now()).await?;
    let found = found.filter(|found| found.scope == Scope::Join(token.role));
    let found = found.ok_or(Error::Unauthenticated)?;
    api::check_name("node", &name)?;
    let identity = Identity { role: token.role, name };
    refuse_decommissioned(control, &identity)?;
    let issued = control.authority.issue(identity, &csr)?;

    let mut tx = control.store.write().await?;
    let detail = format!("{} {}", token.role, issued.identity.name);
    tx.audit(&format!("{} ({})", found.name, found.id), "node.join", None, &detail).await?;
    tx.commit().await?;
    Ok(json_response(json(&issued)))
}

async fn renew(call: Call, body: Body) -> Result<Response<Body>> {
    let Renew { csr } = read_json(body).await?;
    refuse_decommissioned(&call.control, call.peer()?)?;
    Ok(json_response(json(&call.control.authority.issue(call.peer()?.clone(), &csr)?)))
}

fn refuse_decommissioned(control: &Control, Identity { role, name }: &Identity) -> Result<()> {
    let snapshot = control.snapshot();
    if *role == Role::Agent && snapshot.nodes.get(name).is_some_and(|node| node.decommissioned) {
        return Err(Error::Forbidden(format!("the node {name} is decommissioned")));
    }
    Ok(())
}

async fn heartbeat(call: Call, body: Body) -> Result<Response<Body>> {
    let heartbeat: Heartbeat = read_json(body).await?;
    speaks_for_itself(&call, &heartbeat.id)?;
    Ok(json_response(json(&registry::hear(&call.control, heartbeat).await?)))
}

async fn poll(call: Call, body: Body) -> Result<Option<Response<Body>>> {
    let Poll { seen, wait_ms, mut report } = read_json(body).await?;
    speaks_for_itself(&call, &report.id)?;
    report.hot.truncate(fleet::MAX_HOT);
    report.unserved.truncate(fleet::MAX_UNSERVED);
    let control = &call.control;
    control.pulses.hear_edge(report, clock::now())?;

    let wait = Duration::from_millis(wait_ms).min(control.config.timing.edge_timeout / 4);
    let mut snapshots = control.snapshot.subscribe();
    let newer = tokio::time::timeout(wait, snapshots.wait_for(|now| now.version > seen)).await;
    Ok(newer.ok().and_then(Result::ok).map(|snapshot| json_response(snapshot.json.clone())))
}

fn speaks_for_itself(call: &Call, id: &str) -> Result<()> {
    match &call.peer()?.name {
        name if name == id => Ok(()),
        name => Err(Error::Forbidden(format!("this certificate is for {name}, not {id:?}"))),
    }
}

async fn put_image(call: Call, body: Body) -> Result<()> {
    let (control, digest) = (&call.control, call.param("digest")?);
    let limit = control.config.limits.image_bytes;
    control.objects.receive(objects::image(digest), digest, limit, body).await.map(drop)
}

async fn image(call: Call, (): ()) -> Result<Response<Body>> {
    call.control.objects.serve(&objects::image(call.param("digest")?)).await
}

async fn blob(call: Call, (): ()) -> Result<Response<Body>> {
    let key = objects::blob(site_id(&call)?.as_str(), call.param("digest")?);
    call.control.objects.serve(&key).await
}

async fn manifest(call: Call, (): ()) -> Result<Response<Body>> {
    let (deploy, digest) = (call.param("deploy")?, call.param("digest")?);
    call.control.objects.serve(&objects::manifest(site_id(&call)?.as_str(), deploy, digest)).await
}

/// An ID has the form of a name, which makes it safe in a key.
fn site_id(call: &Call) -> Result<SiteName> {
    call.param("id")
}

async fn variables(call: Call, (): ()) -> Result<Response<Body>> {
    let digest: Digest = call.param("digest")?;
    let found = call.control.snapshot().variables.get(&digest).cloned();
    found.map(json_response).ok_or_else(|| Error::NotFound("no site has these variables".into()))
}
