//! What an edge does for sites' owners: it shares purges with the other edges, and explains requests.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use http::{HeaderValue, Request, Response, StatusCode};
use tindra_edge::{Edge, Question};
use tindra_net::{Body, body};
use tindra_node::{Follower, Link};
use tindra_protocol::{
    ErrorCode,
    api::{EdgeInquiry, Explanation, Purge, PurgeExchange, PurgeNews},
    link,
};
use tokio::sync::Mutex;

use super::follow::Followed;

/// Between turns at the log of purges, unless the control plane asks for one.
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const PURGE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_INQUIRY_BYTES: usize = 64 << 10;

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Owners {
    edge: Edge,
    follower: Arc<Follower<Followed>>,
    link: Link,
    log: Arc<Mutex<PurgeLog>>,
}

/// This edge's standing with the control plane's log.
#[derive(Default)]
struct PurgeLog {
    seen: u64,
    /// One for each site at most. They stay until the control plane has them.
    unsent: Vec<Purge>,
}

impl Owners {
    pub(super) fn new(edge: Edge, follower: Arc<Follower<Followed>>, link: Link) -> Self {
        Self { edge, follower, link, log: Arc::default() }
    }

    /// It never returns.
    pub(super) async fn share_purges(self) {
        loop {
            // The follower already warns of a control plane that is away.
            if let Err(error) = self.exchange_purges().await {
                tracing::debug!("cannot exchange purges: {error:#}");
            }
            tokio::time::sleep(PURGE_INTERVAL).await;
        }
    }

    async fn exchange_purges(&self) -> Result<()> {
        let mut log = self.log.lock().await;
        if log.unsent.is_empty() {
            log.unsent = self.edge.take_purges();
        }
        loop {
            let count = log.unsent.len().min(PurgeExchange::MAX_MADE);
            let turn = PurgeExchange { seen: log.seen, made: log.unsent[..count].to_vec() };
            let news = self.link.post(PurgeExchange::PATH, &turn, PURGE_PATIENCE).await?;
            let news: PurgeNews = news.context("the control plane's answer is empty")?;
            self.edge.apply_purges(&news);
            log.seen = news.through;
            log.unsent.drain(..count);
            if !news.more && log.unsent.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) fn takes(request: &Request<Body>) -> bool {
        [PurgeExchange::NUDGE_PATH, EdgeInquiry::PATH].contains(&request.uri().path())
    }

    /// For a call from the control plane that it [takes](Self::takes).
    pub(super) async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let answer = if request.uri().path() == EdgeInquiry::PATH {
            self.explain(request.into_body()).await.map(body::full)
        } else {
            self.exchange_purges().await.map(|()| body::empty())
        };
        answer.map(Response::new).unwrap_or_else(|error| {
            let mut response = Response::new(body::full(format!("{error:#}")));
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            if error.is::<tindra_edge::ExplainError>() {
                let code = ErrorCode::BadRequest;
                *response.status_mut() = code.status();
                response.headers_mut().insert(link::ERROR, HeaderValue::from_static(code.as_str()));
            }
            response
        })
    }

    async fn explain(&self, json: Body) -> Result<Vec<u8>> {
        let json = body::collect(json, MAX_INQUIRY_BYTES).await;
        let EdgeInquiry { version, site, deploy, edge, inquiry } =
            serde_json::from_slice(&json.map_err(anyhow::Error::from_boxed)?)?;
        let question = Question::try_from(inquiry)?;
        let compiled = self.follower.deploy(version, &site, deploy).await?;
        let routing = serde_json::to_value(compiled.explain(&question)?)?;
        let nodes = self.edge.ranking(&compiled);
        Ok(serde_json::to_vec(&Explanation { site, deploy, edge, routing, nodes })?)
    }
}
