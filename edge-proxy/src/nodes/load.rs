//! Readying nodes for a service before its requests come.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{StatusCode, header::HOST};
use tindra_protocol::{
    ErrorCode,
    link::{LOAD_PATH, WAKE_PATH},
};

use super::{
    Nodes, Route, Workload,
    client::Failed,
    reply::Reply,
    send::{hung, no_node, no_runtime},
};
use crate::{
    failure::Failure,
    placement::{MAX_ATTEMPTS, NodeKey, Outcome},
};

#[derive(Clone, Copy)]
pub(crate) enum Destination<'a> {
    /// Wherever this edge would send its requests, or would if this fleet had all the traffic.
    Owners(Option<&'a str>),
    Node(&'a str),
}

impl Nodes {
    /// Posts a workload's spec to `path` on each node meant. An owner that fails by its own fault gives
    /// way to the next in rank, as it would for a request.
    pub(crate) async fn ready(
        &self,
        workload: &Workload,
        path: &'static str,
        destination: Destination<'_>,
    ) -> Result<(), Failure> {
        let (mut done, mut failed, mut failure) = (Vec::new(), Vec::new(), no_node());
        for _ in 0..MAX_ATTEMPTS {
            let mut due = self.routes(workload, destination, &failed);
            if due.is_empty() {
                break;
            }
            due.retain(|(node, _)| !done.contains(node));
            let answers = join_all(due.iter().map(|(_, route)| self.post(workload, path, route)));
            let failed_before = failed.len();
            for (answer, (node, _)) in answers.await.into_iter().zip(&due) {
                match answer {
                    Ok(()) => done.push(*node),
                    Err((outcome, cause)) if outcome.allows_retry(true) => {
                        failed.push(*node);
                        failure = cause;
                    }
                    Err((_, cause)) => return Err(cause),
                }
            }
            if failed.len() == failed_before {
                return Ok(());
            }
        }
        if let (Destination::Node(id), []) = (destination, &failed[..]) {
            return Err(Failure::new(ErrorCode::NoNode, format!("the edge knows no node {id:?}")));
        }
        Err(failure)
    }

    /// Tells the nodes that placement will choose that a request is likely. Nobody waits for the outcome.
    pub(crate) fn wake(self: &Arc<Self>, workload: &Arc<Workload>) {
        if workload.claim_wake()
            && let Ok(permit) = self.wakes.clone().try_acquire_owned()
        {
            let (nodes, workload) = (self.clone(), workload.clone());
            tokio::spawn(async move {
                let routes = nodes.routes(&workload, Destination::Owners(None), &[]);
                join_all(routes.iter().map(|(_, route)| nodes.post(&workload, WAKE_PATH, route)))
                    .await;
                drop(permit);
            });
        }
    }

    pub(super) fn routes(
        &self,
        workload: &Workload,
        destination: Destination<'_>,
        except: &[NodeKey],
    ) -> Vec<(NodeKey, Route)> {
        let mut placer = self.placer.lock();
        let nodes = match destination {
            Destination::Owners(fleet) => {
                placer.owners(workload.job.service, fleet, except, Instant::now())
            }
            Destination::Node(id) => {
                let named =
                    placer.nodes().filter(|(node, is)| is.id == id && !except.contains(node));
                named.map(|(node, _)| node).collect()
            }
        };
        nodes.into_iter().filter_map(|node| Some((node, placer.route(node)?.clone()))).collect()
    }

    /// One request of the edge's own to one node, with no retry.
    pub(super) async fn ask(
        &self,
        workload: &Workload,
        Route { client, release, .. }: &Route,
        request: http::request::Builder,
    ) -> Result<http::Response<Reply>, Failed> {
        let request = request.header(HOST, "agent").body(Bytes::new()).expect("the path is ours");
        let service = self.services.of(workload, *release).ok_or_else(|| no_runtime(client))?;
        let call = client.call(self.addressed(request, &service), || true);
        let answer = tokio::time::timeout(self.prepare_timeout, call).await;
        answer.map_err(|_| hung(client, self.prepare_timeout))?
    }

    async fn post(&self, workload: &Workload, path: &str, route: &Route) -> Result<(), Failed> {
        match self.ask(workload, route, http::Request::post(path)).await?.status() {
            StatusCode::NO_CONTENT => Ok(()),
            status => {
                Err(route.client.failed(Outcome::Interrupted, &format!("it answered {status}")))
            }
        }
    }

    /// Loads the hot services that a ramping node will own, one at a time, as its ramp reaches them.
    pub(super) async fn warm(self: Arc<Self>, node: NodeKey) {
        let workloads = self.placer.lock().coming_to(node, Instant::now());
        for workload in workloads.iter().filter_map(std::sync::Weak::upgrade) {
            let Some(route) = self.placer.lock().route(node).cloned() else { return };
            match self.post(&workload, LOAD_PATH, &route).await {
                Ok(()) | Err((Outcome::SiteFault | Outcome::Refused, _)) => {}
                Err((_, failure)) => {
                    let (id, cause) = (&route.client.id, failure.cause.escape_debug());
                    return tracing::warn!("cannot warm node {id}: {cause}");
                }
            }
        }
    }
}
