//! A request from an edge, from its arrival to the end of its response.

use std::{sync::Arc, time::Instant};

use std::sync::atomic::Ordering::Relaxed;

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, UPGRADE},
};
use hyper::upgrade::OnUpgrade;
use tindra_net::{Body, Endpoint, Handler, Listener, body, fits_link, relay_link, splice_upgrades};
use tindra_protocol::{ErrorCode, call, link};

use crate::{Agent, failure::Failure, isolation::StartKind, lifecycle::Lease, service::Service};

impl Agent {
    /// How an edge in this process sends requests. They take the same path as those that [`Self::serve`] reads.
    pub fn handler(&self) -> Handler {
        let agent = Arc::new(self.clone());
        Arc::new(move |request| {
            let agent = agent.clone();
            Box::pin(async move { handle(&agent, request).await })
        })
    }

    /// Calls the edge that has this address through `endpoint`, which is in this process.
    pub fn set_local_edge(&self, endpoint: Endpoint) -> anyhow::Result<()> {
        self.node.edges.set_local(endpoint)
    }

    /// Answers edges until it is dropped. Each connection goes to a worker, which answers it even after that.
    pub async fn serve(&self, listener: Listener) {
        loop {
            let (mut stream, handler) = (listener.accept().await, self.handler());
            self.node.workers.spawn(async move {
                match stream.adopt() {
                    Ok(()) => relay_link(stream, &*handler).await,
                    Err(error) => tracing::warn!("cannot take a connection: {error}"),
                }
            });
        }
    }
}

async fn handle(agent: &Agent, request: Request<Body>) -> Response<Body> {
    route(agent, request).await.unwrap_or_else(|failure| {
        agent.node.metrics.errors.count(failure.code.as_str());
        failure.into_response()
    })
}

async fn route(agent: &Agent, mut request: Request<Body>) -> Result<Response<Body>, Failure> {
    if request.uri().path() == link::HEALTH_PATH {
        return Ok(no_content());
    }
    let bad_spec = |cause: &dyn std::fmt::Display| Failure::new(ErrorCode::BadSpec, cause);
    let headers = request.headers_mut();
    let (Some(spec), Some(edge)) = (headers.remove(link::SPEC), headers.remove(link::EDGE)) else {
        return Err(bad_spec(&"the request names no spec or no edge"));
    };
    let edge = agent.node.edges.at(&edge).map_err(|error| bad_spec(&error))?;

    match request.uri().path() {
        link::INVOKE_PATH => {
            let arrived = Instant::now();
            let headers = request.headers_mut();
            let nested = headers.remove(link::NESTED).is_some();
            let timed = headers.remove(link::TIMING).is_some();
            headers.insert(call::RETURN, edge.handle.clone());

            let lease = agent.lifecycle.lease(&spec, edge, nested, arrived).await?;
            agent.node.metrics.requests.count(lease.start.as_str());
            invoke(agent, lease, request, timed.then_some(arrived)).await
        }
        link::PREPARE_PATH => {
            let service = Service::new(&spec, edge, agent.node.config.dns_queries_per_second)?;
            Box::pin(agent.starter.prepare(&service)).await?;
            Ok(no_content())
        }
        link::WAKE_PATH => agent.lifecycle.speculate(&spec, edge).map(|()| no_content()),
        link::LOAD_PATH => {
            agent.lifecycle.lease(&spec, edge, false, Instant::now()).await?;
            Ok(no_content())
        }
        path => Err(bad_spec(&format!("an agent has nothing at {path}"))),
    }
}

fn no_content() -> Response<Body> {
    let mut response = Response::new(body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

/// The lease travels with the response, so the instance is busy until the body ends or the client leaves.
async fn invoke(
    agent: &Agent,
    mut lease: Lease,
    mut request: Request<Body>,
    timed_from: Option<Instant>,
) -> Result<Response<Body>, Failure> {
    let timed = timed_from.map(|arrived| (arrived, Instant::now()));
    let asks_upgrade = request.headers().contains_key(UPGRADE);
    let connection = request.extensions_mut().remove::<OnUpgrade>();

    let mut response = lease.instance.send(request, agent.node.config.timeouts.busy).await?;
    lease.responded();

    link::strip_platform_headers(response.headers_mut());
    // A length beside a transfer coding is not the body's.
    if response.headers_mut().remove(TRANSFER_ENCODING).is_some() {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    if lease.start != StartKind::Warm {
        response.headers_mut().insert(link::START, HeaderValue::from_static(lease.start.as_str()));
    }
    if let percent @ link::MIN_BUSY_PERCENT.. = lease.instance.busy_percent.load(Relaxed) {
        response.headers_mut().insert(link::BUSY, u16::from(percent).into());
    }
    if let Some((arrived, sent)) = timed {
        response.headers_mut().insert(link::TIMING, timings(&lease, arrived, sent));
    }
    if !fits_link(response.headers()) {
        let cause = "the response has too many headers, or too large ones";
        return Err(Failure::new(ErrorCode::BadOutcome, cause));
    }
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgraded && !asks_upgrade {
        return Err(Failure::new(ErrorCode::BadOutcome, "the function upgraded a plain request"));
    }
    let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    if is_upgraded || kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
        lease.streaming();
    }
    // An edge in this process has no connection here, and takes the instance's own.
    let Some(edge) = connection.filter(|_| is_upgraded) else {
        return Ok(response.map(|body| body::holding(body, lease)));
    };
    let instance = hyper::upgrade::on(&mut response);
    tokio::spawn(async move {
        splice_upgrades(edge, instance).await;
        drop(lease);
    });
    Ok(response)
}

fn timings(lease: &Lease, arrived: Instant, sent: Instant) -> HeaderValue {
    let millis = |time: std::time::Duration| format!("{:.3}", time.as_secs_f64() * 1000.0);
    let mut text = format!("start;desc={};dur={}", lease.start.as_str(), millis(sent - arrived));
    if lease.start.is_cold() {
        for (stage, time) in &lease.instance.stages {
            text += &format!(", {stage};dur={}", millis(*time));
        }
    }
    text += &format!(", function;dur={}", millis(sent.elapsed()));
    HeaderValue::try_from(text).expect("the text is ASCII")
}
