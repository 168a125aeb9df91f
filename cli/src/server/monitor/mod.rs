//! `/metrics`, `/healthz` and `/readyz`, for whichever roles the process has.

mod readings;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{ALLOW, CONNECTION, CONTENT_TYPE},
};
use parking_lot::Mutex;
use tindra_agent::Agent;
use tindra_control::Control;
use tindra_edge::Edge;
use tindra_net::{Body, body, serve_http1, unix_millis};
use tindra_cluster::{Link, Outbox};
use tindra_protocol::{
    fleet::{Role, View},
    metrics::Text,
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::timeout,
};

use super::blocking;

/// Open at once. More wait to be accepted.
const MAX_CONNECTIONS: usize = 64;
/// For a connection's one request and its answer.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Starting,
    Serving,
    Draining,
}

/// An edge or an agent, as a member of its cluster.
pub(crate) struct Membership {
    pub(crate) role: Role,
    pub(crate) link: Link,
    pub(crate) outbox: Outbox,
    /// An edge's.
    pub(crate) views: Option<watch::Receiver<Arc<View>>>,
}

/// Each role adds itself once it has started.
pub(crate) struct Monitor {
    started_at: u64,
    pub(super) stage: Mutex<Stage>,
    pub(crate) control: OnceLock<Control>,
    pub(crate) edge: OnceLock<Edge>,
    pub(crate) agent: OnceLock<Agent>,
    pub(crate) members: Mutex<Vec<Membership>>,
}

impl Monitor {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            started_at: unix_millis(),
            stage: Mutex::new(Stage::Starting),
            control: OnceLock::new(),
            edge: OnceLock::new(),
            agent: OnceLock::new(),
            members: Mutex::default(),
        })
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, _) = tindra_net::accept(&listener).await;
            let monitor = self.clone();
            tokio::spawn(async move {
                let exchange = serve_http1(stream, |request| monitor.clone().answer(request));
                _ = timeout(EXCHANGE_TIMEOUT, exchange).await;
                drop(slot);
            });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (head, _) = request.into_parts();
        let mut kind = "text/plain; charset=utf-8";
        let (status, text) = match head.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/metrics" => {
                kind = "text/plain; version=0.0.4; charset=utf-8";
                (StatusCode::OK, self.metrics().await)
            }
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match self.readiness().await {
                Ok(()) => (StatusCode::OK, "ready\n".into()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
            },
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
        };
        let mut response = Response::new(body::full(text));
        *response.status_mut() = status;
        // A connection that stayed open would stay with a process that has been replaced.
        for (name, value) in [(CONTENT_TYPE, kind), (CONNECTION, "close"), (ALLOW, "GET, HEAD")] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn readiness(&self) -> Result<(), String> {
        if let Some(why) = self.hindrance() {
            return Err(why.into());
        }
        let Some(control) = self.control.get() else { return Ok(()) };
        control.reach_store().await
    }

    /// An edge or an agent that has lost its control plane still serves, and so is still ready.
    fn hindrance(&self) -> Option<&'static str> {
        let stage = *self.stage.lock();
        if stage == Stage::Draining {
            return Some("draining");
        }
        let of_member = |member: &Membership| match (&member.views, member.link.standing()) {
            (Some(views), _) => (views.borrow().version == 0).then_some("the edge has no view"),
            // The edge beside it can use other nodes.
            _ if self.edge.get().is_some() => None,
            (_, standing) if standing.is_decommissioned() => Some("the agent is decommissioned"),
            (_, standing) => {
                standing.answered_at().is_none().then_some("the agent has not registered")
            }
        };
        let found = self.members.lock().iter().find_map(of_member);
        found.or((stage == Stage::Starting).then_some("starting"))
    }

    async fn metrics(self: Arc<Self>) -> String {
        let ready = self.readiness().await.is_ok();
        let vitals = match self.control.get() {
            Some(control) => Some(control.vitals().await),
            None => None,
        };
        let written = blocking(move || {
            let mut out = String::new();
            let mut text = Text::new(&mut out, "");
            text.family("tindra_ready", "1 if /readyz answers 200").is(u8::from(ready));
            if let Some(vitals) = vitals {
                readings::control(&mut text, vitals);
            }
            readings::process(&mut text, self.started_at);
            readings::members(&mut text, &self.members.lock(), self.started_at);
            out.extend(self.edge.get().map(Edge::metrics));
            out.extend(self.agent.get().map(Agent::metrics));
            Ok(out)
        });
        written.await.unwrap_or_default()
    }
}
