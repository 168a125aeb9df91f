//! One invocation, on one node after another until it has an answer or may go no further.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tindra_protocol::{ErrorCode, call, link};

use super::{
    Nodes, Route, Service, Workload,
    attempts::Attempts,
    client::{Failed, NodeClient},
    reply::Reply,
    tally::Open,
};
use crate::{Response, failure::Failure, placement::Outcome, request::Request};

impl Nodes {
    /// Sends what `invocation` makes of `request` for the chosen node's service. An agent's own refusal
    /// comes back as a failure.
    pub(crate) async fn send(
        &self,
        workload: &Arc<Workload>,
        request: &Request,
        invocation: impl Fn(&Service) -> http::Request<Bytes>,
    ) -> Result<Response, Failure> {
        let repeatable = || request.method.is_idempotent() && request.body.can_replay();
        let own_limit = Duration::from_secs(workload.program.timeout_seconds.unwrap_or(0).into());
        let limit = self.invoke_timeout + own_limit;
        let (mut attempts, mut route) = Attempts::begin(self, workload).ok_or_else(no_node)?;
        loop {
            let Route { client, release, tally } = route;
            let (service, open) = (self.services.of(workload, release), Open::new(tally));
            let began = attempts.began();
            let mut answer = match service {
                Some(service) => {
                    let call =
                        client.call(self.addressed(invocation(&service), &service), repeatable);
                    let answer = request.body.with_timeout(limit, pin!(call)).await;
                    answer.unwrap_or_else(|| Err(hung(&client, limit)))
                }
                None => Err(no_runtime(&client)),
            };

            let now = Instant::now();
            let outcome = answer.as_ref().map_or_else(|failed| failed.0, |_| Outcome::Answered);
            let busy = answer.as_mut().ok().and_then(|it| it.headers_mut().remove(link::BUSY));
            attempts.finish(outcome, busy.and_then(|it| it.to_str().ok()?.parse().ok()), now);
            open.count(outcome, answer.as_ref().is_ok_and(is_an_error), now - began);
            let failure = match answer {
                Ok(response) => return Ok(response.map(|body| body.holding(open))),
                Err((_, failure)) => failure,
            };
            drop(open);
            if !outcome.allows_retry(repeatable()) {
                return Err(failure);
            }
            let mut next = attempts.retry(repeatable());
            // A node's death breaks more requests at once than the budget holds, and moving them is free
            // as soon as a probe has confirmed it.
            if next.is_none() && outcome == Outcome::Interrupted && client.proves_dead().await {
                next = attempts.retry(repeatable());
            }
            let Some(next) = next else { return Err(failure) };
            tracing::debug!(
                "trying node {} after {}",
                next.client.id,
                failure.cause.escape_debug()
            );
            route = next;
        }
    }

    pub(super) fn addressed(
        &self,
        mut request: http::Request<Bytes>,
        service: &Service,
    ) -> http::Request<Bytes> {
        request.headers_mut().insert(link::SPEC, service.spec.clone());
        request.headers_mut().insert(link::EDGE, self.endpoint.clone());
        request
    }
}

pub(super) fn no_node() -> Failure {
    Failure::new(ErrorCode::NoNode, "the edge knows no node that takes requests")
}

/// The node is healthy, and another may have the runtime.
pub(super) fn no_runtime(client: &NodeClient) -> Failed {
    let cause = format!(
        "node {} has no Node.js: put Node 24 on its PATH, or start it with --node",
        client.id
    );
    (Outcome::Shed, Failure::new(ErrorCode::NoRuntime, cause))
}

pub(super) fn hung(client: &NodeClient, limit: Duration) -> Failed {
    client.failed(Outcome::Hung, &format!("no answer within {limit:?}"))
}

/// Whether the function threw, or answered with a server error.
fn is_an_error(response: &http::Response<Reply>) -> bool {
    // An outcome that is no error is longer, and is not worth parsing twice.
    let outcome = response.headers().get(call::OUTCOME).filter(|outcome| outcome.len() < 24);
    let outcome = outcome.and_then(|outcome| serde_json::from_slice(outcome.as_bytes()).ok());
    response.status().is_server_error() || matches!(outcome, Some(call::Outcome::Error))
}
