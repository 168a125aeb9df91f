//! Answers the control plane's calls: to load a deploy, to run a function, to explain a request, and to fetch purges.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use tindra_net::{Body, Listener, body, serve_http1};
use tindra_protocol::{
    ErrorCode, SiteName,
    api::{DeployId, EdgeInquiry, Explanation, PurgeExchange},
    fleet::{self, Load, Run, Trial},
    link,
};

use super::{
    followed::Followed,
    follower::{BuildError, Follower},
    purges::Purges,
};
use crate::{Deploy, Edge, PrepareError as Refusal, Question};

/// A trial has all of a site's variables.
const MAX_CALL_BYTES: usize = 1 << 20;

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Calls {
    pub(super) edge: Edge,
    pub(super) follower: Arc<Follower<Followed>>,
    pub(super) purges: Purges,
}

impl Calls {
    /// It never returns.
    pub(super) async fn serve(self, listener: Listener) {
        loop {
            let (stream, calls) = (listener.accept().await, self.clone());
            tokio::spawn(async move {
                serve_http1(stream, async |request| respond(calls.answer(request).await)).await;
            });
        }
    }

    /// With JSON, or with nothing to say.
    async fn answer(&self, request: Request<Body>) -> Result<Option<Vec<u8>>, Refusal> {
        let (head, json) = request.into_parts();
        fleet::check_format(&head.headers).map_err(|newer| {
            bad(format!("cannot read the control plane's call: {newer} on this edge"))
        })?;
        match (&head.method, head.uri.path()) {
            (&Method::POST, fleet::LOAD_PATH) => self.load(read(json).await?).await.map(|()| None),
            (&Method::POST, fleet::RUN_PATH) => self.run(read(json).await?).await.map(Some),
            (&Method::POST, EdgeInquiry::PATH) => self.explain(read(json).await?).await.map(Some),
            (&Method::POST, PurgeExchange::NUDGE_PATH) => {
                self.purges.exchange().await.map(|()| None).map_err(unavailable)
            }
            (method, path) => Err(bad(format!("an edge has no {method} {path}"))),
        }
    }

    async fn load(&self, call: Load) -> Result<(), Refusal> {
        let deploy = self.deploy(call.version, &call.site, call.deploy, call.trial).await?;
        match &call.node {
            Some(node) => self.edge.check_on(&deploy, node).await,
            None => self.edge.load(&deploy, call.fleet.as_deref()).await,
        }
    }

    async fn run(&self, call: Run) -> Result<Vec<u8>, Refusal> {
        let deploy = self.deploy(call.version, &call.site, call.deploy, None).await?;
        serde_json::to_vec(&self.edge.run(&deploy, &call.function).await?).map_err(unavailable)
    }

    async fn explain(&self, call: EdgeInquiry) -> Result<Vec<u8>, Refusal> {
        let EdgeInquiry { version, site, deploy, edge, inquiry } = call;
        let question = Question::try_from(inquiry).map_err(bad)?;
        let compiled = self.deploy(version, &site, deploy, None).await?;
        let report = compiled.explain(&question).map_err(bad)?;
        let routing = serde_json::to_value(report).map_err(unavailable)?;
        let nodes = self.edge.ranking(&compiled);
        serde_json::to_vec(&Explanation { site, deploy, edge, routing, nodes }).map_err(unavailable)
    }

    async fn deploy(
        &self,
        version: u64,
        site: &SiteName,
        id: DeployId,
        trial: Option<Trial>,
    ) -> Result<Deploy, Refusal> {
        self.follower.deploy(version, site, id, trial).await.map_err(|error| match error {
            BuildError::Missing(_) => unavailable(error),
            BuildError::Unusable(_) => {
                Refusal { code: ErrorCode::BuildFailed, cause: error.to_string() }
            }
        })
    }
}

async fn read<T: DeserializeOwned>(json: Body) -> Result<T, Refusal> {
    serde_json::from_slice(&body::collect(json, MAX_CALL_BYTES).await.map_err(bad)?).map_err(bad)
}

/// The same call would be refused again.
fn bad(cause: impl std::fmt::Display) -> Refusal {
    Refusal { code: ErrorCode::BadRequest, cause: cause.to_string() }
}

/// Another edge may do better.
fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal { code: ErrorCode::FileUnavailable, cause: format!("{cause:#}") }
}

fn respond(answer: Result<Option<Vec<u8>>, Refusal>) -> Response<Body> {
    let mut response = Response::new(body::empty());
    match answer {
        Ok(Some(json)) => *response.body_mut() = body::full(json),
        Ok(None) => *response.status_mut() = StatusCode::NO_CONTENT,
        Err(Refusal { code, cause }) => {
            *response.status_mut() = code.status();
            response.headers_mut().insert(link::ERROR, HeaderValue::from_static(code.as_str()));
            *response.body_mut() = body::full(cause);
        }
    }
    response
}
