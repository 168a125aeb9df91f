//! What the control plane asks of edges: to load a deploy, to run a function, to confirm a view, and to answer a question.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Request, Response, header};
use tindra_net::{Body, Endpoint, Pool, SendError, body, error_chain};
use tindra_protocol::{
    ErrorCode, Fault, SiteName,
    api::{DeployId, Edge, EdgeInquiry, FunctionRun},
    fleet::{self, EdgeReport, Load, Role, Run, Unserved},
    link,
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Control, Error, Result, clock, reports::LastReport, store::json};

/// Of an edge's reason for a failure.
const MAX_CAUSE_BYTES: usize = 256 * 1024;
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(crate) struct Confirmed {
    pub(crate) edges: u64,
    pub(crate) lagging: Vec<String>,
    /// What those that have applied the view cannot serve of it, each with the edge's name.
    unserved: Vec<(String, Unserved)>,
}

impl Confirmed {
    /// Fails if an edge has the view, but not this deploy.
    pub(crate) fn require(&self, site: &SiteName, deploy: DeployId) -> Result<()> {
        match self.unserved.iter().find(|(_, it)| it.site == *site && it.deploy == deploy) {
            Some((edge, Unserved { cause, .. })) => Err(Error::Conflict(format!(
                "the change is stored, but the edge {edge} cannot serve deploy {deploy}: {cause}"
            ))),
            None => Ok(()),
        }
    }
}

impl Control {
    pub(crate) fn live_edges(&self) -> Vec<EdgeReport> {
        let live = self.reports.live_edges(self.config.timing.edge_timeout);
        live.into_iter().map(|last| last.report).collect()
    }

    /// Waits until every live edge has `version` of `site`, or of the view, or the time is up.
    pub(crate) async fn confirm(&self, version: u64, site: Option<&SiteName>) -> Confirmed {
        let deadline = Instant::now() + self.config.timing.confirm;
        // It changes at each tick too, which is how an edge's death is noticed.
        let mut changes = self.reports.edges.subscribe();
        loop {
            let edges = self.reports.expected_edges(self.config.timing.edge_timeout, clock::now());
            let (done, lagging): (Vec<_>, Vec<_>) = edges
                .into_iter()
                .map(|last| last.report)
                .partition(|edge| edge.serves(version, site));
            if lagging.is_empty() || timeout_at(deadline, changes.changed()).await.is_err() {
                let lagging = lagging.into_iter().map(|edge| edge.id).collect();
                let edges = done.len() as u64;
                let unserved = done.into_iter().flat_map(|EdgeReport { id, unserved, .. }| {
                    unserved.into_iter().map(move |deploy| (id.clone(), deploy))
                });
                return Confirmed { edges, lagging, unserved: unserved.collect() };
            }
        }
    }

    /// Has one edge in each region load the deploy. A site's own failure anywhere fails it, but one
    /// region's outage does not.
    pub(crate) async fn load(&self, load: &Load) -> Result<()> {
        let mut regions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut edges = self.live_edges();
        fastrand::shuffle(&mut edges);
        edges.sort_by_key(|edge| !edge.serves(load.version, Some(&load.site)));
        for edge in edges {
            regions.entry(edge.region.clone()).or_default().push(edge);
        }
        let attempts = regions.values().map(|edges| self.load_through_any(edges, load));
        let mut outcome = Err(no_edge());
        for result in futures_util::future::join_all(attempts).await {
            match result {
                Err(Error::Unavailable(_)) if outcome.is_ok() => {}
                Ok(()) | Err(Error::Unavailable(_)) => outcome = result,
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    async fn load_through_any(&self, edges: &[EdgeReport], load: &Load) -> Result<()> {
        let mut outcome = Err(no_edge());
        for edge in edges {
            outcome = self.ask_edge(edge, fleet::LOAD_PATH, json(load)).await;
            if !matches!(outcome, Err(Error::Unavailable(_))) {
                break;
            }
        }
        outcome
    }

    /// Has one edge run a function. `Unavailable` means that none did.
    pub(crate) async fn run_function(&self, run: &Run) -> Result<FunctionRun> {
        let mut edges = self.live_edges();
        fastrand::shuffle(&mut edges);
        let mut outcome = Err(Error::Unavailable("no edge is connected".into()));
        for edge in &edges {
            outcome = self.query_edge(edge, fleet::RUN_PATH, json(run)).await;
            if !matches!(outcome, Err(Error::Unavailable(_))) {
                break;
            }
        }
        let unreadable = |error| Error::Broken(format!("cannot read the edge's answer: {error}"));
        serde_json::from_slice(&outcome?).map_err(unreadable)
    }

    /// [`Self::query_edge`], for a call whose answer says nothing.
    pub(crate) async fn ask_edge(&self, edge: &EdgeReport, path: &str, json: String) -> Result<()> {
        self.query_edge(edge, path, json).await.map(drop)
    }

    /// Posts JSON to an edge. It fails with `LoadFailed` if a site is at fault, with `Invalid` if an
    /// inquiry is, or else with `Unavailable`.
    pub(crate) async fn query_edge(
        &self,
        edge: &EdgeReport,
        path: &str,
        json: String,
    ) -> Result<Bytes> {
        let failed = |cause: &str| Error::Unavailable(format!("edge {}: {cause}", edge.id));
        // A function that may have run must not be run again.
        let cut_off = |cause: &str| match path {
            fleet::RUN_PATH => Error::Broken(format!("edge {} was lost mid-run: {cause}", edge.id)),
            _ => failed(cause),
        };
        let endpoint: Endpoint =
            edge.endpoint.parse().map_err(|error| failed(&error_chain(&error)))?;
        let pool = Pool::new(endpoint.secured(&self.authority.credentials, Role::Edge));
        let request = Request::post(path)
            .header(header::HOST, Role::Edge.dns_name())
            .header(header::CONTENT_TYPE, "application/json")
            .header(fleet::FORMAT_HEADER, fleet::FORMAT)
            .body(body::full(json))
            .map_err(|error| failed(&error.to_string()))?;
        let exchange = async {
            let response = pool.send(request).await.map_err(|error| match error {
                SendError::Unsent(_) => failed(&error_chain(&error)),
                SendError::Interrupted(_) => cut_off(&error_chain(&error)),
            })?;
            if response.status().is_success() {
                let answer = body::collect(response.into_body(), MAX_ANSWER_BYTES).await;
                return answer.map_err(|error| cut_off(&error.to_string()));
            }
            match refusal(response).await {
                (Some(code), cause) if code.fault() == Fault::Site => {
                    Err(Error::LoadFailed { code, cause: format!("{} {cause}", code.summary()) })
                }
                (Some(ErrorCode::BadRequest), cause) if path == EdgeInquiry::PATH => {
                    Err(Error::Invalid(cause))
                }
                (_, cause) => Err(failed(&cause)),
            }
        };
        timeout(self.config.timing.load, exchange)
            .await
            .map_err(|_| cut_off("no answer in time"))?
    }
}

async fn refusal(response: Response<Body>) -> (Option<ErrorCode>, String) {
    let status = response.status();
    let code =
        response.headers().get(link::ERROR).and_then(|code| code.to_str().ok()?.parse().ok());
    let cause = body::collect(response.into_body(), MAX_CAUSE_BYTES).await.unwrap_or_default();
    let cause = String::from_utf8_lossy(&cause).trim().to_owned();
    (code, if cause.is_empty() { status.to_string() } else { cause })
}

fn no_edge() -> Error {
    Error::Unavailable("no edge is connected, so the functions cannot be loaded".into())
}

impl Control {
    /// Versions are times. This is the first that the edge was seen to lack, and still does.
    pub(crate) fn lagging_since(&self, report: &EdgeReport) -> Option<u64> {
        let earlier =
            self.reports.edges.borrow().get(&report.id).and_then(|last| last.report.lagging_since);
        earlier
            .into_iter()
            .chain([self.snapshot().version])
            .find(|&version| version > report.applied)
    }

    /// The live ones, as the API shows them.
    pub(crate) fn edges(&self) -> Vec<Edge> {
        let edge = |LastReport { seen_at, report }| {
            let lagging_since = self.lagging_since(&report);
            let EdgeReport { id, region, endpoint, applied, .. } = report;
            Edge { id, region, endpoint, applied, lagging_since, seen_at }
        };
        self.reports.live_edges(self.config.timing.edge_timeout).into_iter().map(edge).collect()
    }
}
