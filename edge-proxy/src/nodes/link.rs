//! The connections to one node, and the signals that free what is stuck on them.
//!
//! A partition closes nothing, so a request would wait for minutes. The node's prober raises a signal at
//! each probe that goes unanswered, and whatever waits on the node listens for one.

use std::{
    io,
    pin::Pin,
    sync::{Arc, atomic::AtomicBool},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http_body::{Frame, SizeHint};
use tindra_net::{
    Body, Connect, Endpoint, Pool, SendError,
    body::{self, BoxError},
};
use tindra_protocol::{ErrorCode, link};
use tokio::sync::Notify;

use super::tally::Open;
use crate::{Response, failure::Failure, headers, placement::Outcome};

/// The most that is read of an agent's account of a failure.
const MAX_CAUSE_BYTES: usize = 64 * 1024;

pub(super) struct Link {
    pub(super) id: String,
    pub(super) pool: Pool<Dial>,
    pub(super) watched: AtomicBool,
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
    pub(super) fn new(id: &str, endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self {
            id: id.into(),
            pool: Pool::new(Dial { endpoint, evacuated: Notify::new() }),
            watched: false.into(),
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
        &self,
        request: http::Request<Body>,
        repeatable: impl Fn() -> bool,
    ) -> Result<Response, Failed> {
        let evacuated = async {
            self.evacuated().notified().await;
            while !repeatable() {
                self.evacuated().notified().await;
            }
        };
        tokio::select! {
            biased;
            answer = self.exchange(request) => return answer,
            () = evacuated => {}
            () = self.lost.notified() => {}
        }
        Err(self.failed(Outcome::Interrupted, "it has fallen silent"))
    }

    async fn exchange(&self, request: http::Request<Body>) -> Result<Response, Failed> {
        let response = self.pool.send(request).await.map_err(|error| {
            self.suspected.notify_one();
            let outcome = match error {
                SendError::Unsent(_) => Outcome::Unsent,
                SendError::Interrupted(_) => Outcome::Interrupted,
            };
            self.failed(outcome, &tindra_net::error_chain(&error))
        })?;
        let Some(code) = headers::text(response.headers(), link::ERROR) else {
            return Ok(response);
        };
        // An agent of a later release may know more codes.
        let known = code.parse().ok();
        let retry_after = response.headers().get(RETRY_AFTER).cloned();
        let cause = body::collect(response.into_body(), MAX_CAUSE_BYTES).await.unwrap_or_default();
        let cause = String::from_utf8_lossy(&cause).trim_end().into();
        let code = known.unwrap_or(ErrorCode::NodeInterrupted);
        Err((known.map_or(Outcome::SiteFault, Outcome::of), Failure { code, cause, retry_after }))
    }

    pub(super) fn failed(&self, outcome: Outcome, cause: &str) -> Failed {
        let code = match outcome {
            Outcome::Unsent => ErrorCode::NodeUnreachable,
            _ => ErrorCode::NodeInterrupted,
        };
        (outcome, Failure::new(code, format!("node {}: {cause}", self.id)))
    }
}

/// A response's body, which breaks off if its node is lost.
pub(super) struct Stream {
    body: Body,
    link: Arc<Link>,
    /// Made only once the body has had to wait.
    lost: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    _open: Open,
}

impl Stream {
    pub(super) fn boxed(body: Body, link: Arc<Link>, open: Open) -> Body {
        Body::new(Self { body, link, lost: None, _open: open })
    }
}

impl http_body::Body for Stream {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, link, lost, .. } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            return Poll::Ready(frame);
        }
        let signal = lost.get_or_insert_with(|| {
            let link = link.clone();
            Box::pin(async move { link.lost.notified().await })
        });
        ready!(signal.as_mut().poll(cx));
        *lost = None;
        Poll::Ready(Some(Err(format!("node {} has fallen silent", link.id).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
