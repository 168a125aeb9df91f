//! The connections to one node, and the signals that free what is stuck on them.
//!
//! A partition closes nothing, so a request would wait for minutes. The node's prober raises a signal at
//! each probe that goes unanswered, and whatever waits on the node listens for one.

use std::{
    future::pending,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, header::RETRY_AFTER};
use tindra_net::{Body, Connect, Endpoint, Mux, SendError, body};
use tindra_protocol::{ErrorCode, link};
use tokio::{sync::Notify, time::timeout};

use super::reply::Reply;
use crate::{Placement, failure::Failure, headers, placement::Outcome};

/// The most that is read of an agent's account of a failure.
const MAX_CAUSE_BYTES: usize = 64 * 1024;

pub(super) struct Link {
    pub(super) id: String,
    pub(super) pool: Mux<Dial>,
    /// Whether it has a prober.
    pub(super) watched: AtomicBool,
    /// The longest that the prober takes to find the node silent.
    verdict_within: Duration,
    /// Asks the prober not to wait for its next turn.
    pub(super) suspected: Arc<Notify>,
    /// The node has been silent for too long to wait for.
    pub(super) lost: Notify,
}

pub(super) struct Dial {
    endpoint: Endpoint,
    /// The node is silent, and another could take its requests.
    evacuated: Notify,
}

impl Connect for Dial {
    type Stream = <Endpoint as Connect>::Stream;

    /// Nothing has been sent while it connects, so any request can still be taken back.
    async fn connect(&self) -> io::Result<Self::Stream> {
        tokio::select! {
            stream = self.endpoint.connect() => stream,
            () = self.evacuated.notified() => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// An attempt that brought no response for the visitor.
pub(super) type Failed = (Outcome, Failure);

impl Link {
    pub(super) fn new(id: &str, endpoint: Endpoint, settings: &Placement) -> Arc<Self> {
        Arc::new(Self {
            id: id.into(),
            pool: Mux::new(Dial { endpoint, evacuated: Notify::new() }),
            watched: false.into(),
            verdict_within: 2 * settings.probe_interval + settings.probe_timeout,
            suspected: Arc::default(),
            lost: Notify::new(),
        })
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.pool.peer().endpoint
    }

    pub(super) fn evacuated(&self) -> &Notify {
        &self.pool.peer().evacuated
    }

    /// One exchange. While the node is silent, it ends as soon as the request is `repeatable`.
    pub(super) async fn call(
        self: &Arc<Self>,
        request: Request<Bytes>,
        repeatable: impl Fn() -> bool,
    ) -> Result<Response<Reply>, Failed> {
        let sent = self.unless_silent(pin!(self.pool.send(request)), &repeatable).await?;
        let response = sent.map_err(|error| self.broken(&error))?;
        if response.headers().contains_key(link::ERROR) {
            return Err(self.unless_silent(Box::pin(refusal(response)), &repeatable).await?);
        }
        let mut response = response.map(|body| Reply::new(body, self.clone()));
        let body = response.body_mut();
        let held = self.watched.load(Ordering::Relaxed) && repeatable() && body.is_promised();
        if held && body.read_ahead().now_or_never() != Some(true) {
            self.unless_silent(Box::pin(self.await_body(body)), &repeatable).await?;
        }
        Ok(response)
    }

    /// `work` is pinned by the caller, as a future that is moved in here would be copied with each request.
    async fn unless_silent<T>(
        &self,
        work: impl Future<Output = T> + Unpin,
        repeatable: impl Fn() -> bool,
    ) -> Result<T, Failed> {
        let evacuated = async {
            self.evacuated().notified().await;
            while !repeatable() {
                self.evacuated().notified().await;
            }
        };
        tokio::select! {
            biased;
            done = work => return Ok(done),
            () = evacuated => {}
            () = self.lost.notified() => {}
        }
        Err(self.failed(Outcome::Interrupted, "it has fallen silent"))
    }

    /// A node can die between a response's head and its body, which for most responses is one piece. So
    /// a head that gives a length is held until that piece comes, and the request can still move. If the
    /// body breaks on a node that proves alive, the fault is the site's, and the visitor gets it as it is.
    async fn await_body(&self, body: &mut Reply) {
        let first = async {
            if !body.read_ahead().await {
                self.suspected.notify_one();
                pending::<()>().await;
            }
        };
        _ = timeout(self.verdict_within, first).await;
    }

    /// Waits for a probe to show that the node has gone.
    pub(super) async fn proves_dead(&self) -> bool {
        self.watched.load(Ordering::Relaxed)
            && timeout(self.verdict_within, self.evacuated().notified()).await.is_ok()
    }

    fn broken(&self, error: &SendError) -> Failed {
        self.suspected.notify_one();
        let outcome = match error {
            SendError::Unsent(_) => Outcome::Unsent,
            SendError::Interrupted(_) => Outcome::Interrupted,
        };
        self.failed(outcome, &tindra_net::error_chain(error))
    }

    pub(super) fn failed(&self, outcome: Outcome, cause: &str) -> Failed {
        let code = match outcome {
            Outcome::Unsent => ErrorCode::NodeUnreachable,
            _ => ErrorCode::NodeInterrupted,
        };
        (outcome, Failure::new(code, format!("node {}: {cause}", self.id)))
    }
}

/// What an agent's own failure says.
async fn refusal(response: Response<Body>) -> Failed {
    // An agent of a later release may know more codes.
    let known = headers::text(response.headers(), link::ERROR).and_then(|code| code.parse().ok());
    let retry_after = response.headers().get(RETRY_AFTER).cloned();
    let cause = body::collect(response.into_body(), MAX_CAUSE_BYTES).await.unwrap_or_default();
    let cause = String::from_utf8_lossy(&cause).trim_end().into();
    let code = known.unwrap_or(ErrorCode::NodeInterrupted);
    (known.map_or(Outcome::SiteFault, Outcome::of), Failure { code, cause, retry_after })
}
