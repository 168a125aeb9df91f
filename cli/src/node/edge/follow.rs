//! Joins an edge to the follower of the view, and to the control plane's calls.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tindra_edge::{Deploy, DeploySpec, Edge, Hosts, Member, Node, PrepareError, Tls, Topology};
use tindra_net::{Body, Credentials, Endpoint, Listener, body, serve_http1};
use tindra_node::{Follower, Proxy, Recipe, Shelf};
use tindra_protocol::{
    ErrorCode, Variables,
    api::CertificatePair,
    fleet::{self, EdgeReport, Load, NodeView, Role, View},
    format, link,
    manifest::Manifest,
};

use super::owners::Owners;

const MAX_CALL_BYTES: usize = 64 << 10;

pub(crate) struct Followed {
    pub(super) edge: Edge,
    pub(super) credentials: Credentials,
    /// The part of each report that never changes.
    pub(super) about: EdgeReport,
}

impl Proxy for Followed {
    type Deploy = Deploy;

    fn set_nodes(&self, view: &View, nodes: Vec<&NodeView>) {
        let member = |node: &NodeView| {
            let endpoint =
                node.endpoint.parse::<Endpoint>().ok()?.secured(&self.credentials, Role::Agent);
            let weight = if node.draining { 0 } else { node.weight };
            Some(Member {
                node: Node { id: node.id.clone(), endpoint, weight, release: node.release },
                region: node.region.clone(),
                fleet: node.fleet.clone(),
            })
        };
        self.edge.set_challenges(view.challenges.clone());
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
        spec.server_timing = recipe.server_timing;
        spec.about.site_id = recipe.site_id.clone();
        spec.about.site_url = recipe.url.clone();
        spec.about.deploy_id = recipe.deploy.to_string();
        spec.about.deploy_context = recipe.context.clone();
        spec.about.published = recipe.published;
        Ok(self.edge.compile(spec)?)
    }

    fn route(&self, hosts: Vec<String>, deploy: Option<&Deploy>) {
        match deploy {
            Some(deploy) => self.edge.publish(&Hosts::Named(hosts), deploy),
            None => self.edge.withdraw(&Hosts::Named(hosts)),
        }
    }

    fn report(&self) -> EdgeReport {
        let EdgeReport { id, region, endpoint, started_at, .. } = self.about.clone();
        EdgeReport { id, region, endpoint, started_at, ..self.edge.traffic() }
    }
}

pub(super) struct Shown(pub(super) Tls);

impl Shelf for Shown {
    fn install(&self, host: &str, pair: &CertificatePair) -> Result<()> {
        Ok(self.0.install(host, pair)?)
    }

    fn remove(&self, host: &str) {
        self.0.remove(host);
    }
}

pub(super) async fn serve_control(
    listener: Listener,
    edge: Edge,
    follower: Arc<Follower<Followed>>,
    owners: Owners,
) {
    loop {
        let (stream, edge, follower) = (listener.accept().await, edge.clone(), follower.clone());
        let owners = owners.clone();
        tokio::spawn(async move {
            let answer = async |request: Request<Body>| {
                if let Err(newer) = format::check_call(request.headers()) {
                    let cause =
                        format!("cannot read the control plane's call: {newer} on this edge");
                    respond(Err(PrepareError { code: ErrorCode::BadRequest, cause }))
                } else if Owners::takes(&request) {
                    owners.answer(request).await
                } else {
                    respond(load(&edge, &follower, request).await)
                }
            };
            serve_http1(stream, answer).await;
        });
    }
}

async fn load(
    edge: &Edge,
    follower: &Follower<Followed>,
    request: Request<Body>,
) -> Result<(), PrepareError> {
    let failed =
        |code| move |error: anyhow::Error| PrepareError { code, cause: format!("{error:#}") };
    let call = read_call(request).await.map_err(failed(ErrorCode::BadRequest))?;
    let deploy = follower.deploy(call.version, &call.site, call.deploy).await;
    let deploy = deploy.map_err(failed(ErrorCode::FileUnavailable))?;
    match &call.node {
        Some(node) => edge.check_on(&deploy, node).await,
        None => edge.load(&deploy, call.fleet.as_deref()).await,
    }
}

async fn read_call(request: Request<Body>) -> Result<Load> {
    if request.method() != Method::POST || request.uri().path() != fleet::LOAD_PATH {
        return Err(anyhow!("an edge has no {} {}", request.method(), request.uri()));
    }
    let json = body::collect(request.into_body(), MAX_CALL_BYTES).await;
    Ok(serde_json::from_slice(&json.map_err(anyhow::Error::from_boxed)?)?)
}

fn respond(result: Result<(), PrepareError>) -> Response<Body> {
    let mut response = Response::new(body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    if let Err(PrepareError { code, cause }) = result {
        *response.status_mut() = code.status();
        response.headers_mut().insert(link::ERROR, HeaderValue::from_static(code.as_str()));
        *response.body_mut() = body::full(cause);
    }
    response
}
