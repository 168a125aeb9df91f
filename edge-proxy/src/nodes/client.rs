//! The connections to one node, and the signals that free what is stuck on them.
//!
//! A partition closes nothing, so a request would wait for minutes. The node's prober raises a signal at
//! each probe that goes unanswered, and whatever waits on the node listens for one.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tindra_net::{Connect, Endpoint, Handler, Mux, SendError};
use tindra_protocol::ErrorCode;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use crate::{Placement, failure::Failure, placement::Outcome};

/// To one node at once. Each WebSocket needs a connection, and a node drops handshakes when it has too many.
const MAX_DIALS: usize = 16;

pub(super) struct NodeClient {
    pub(super) id: String,
    pub(super) pool: Mux<Dial>,
    /// Whether it has a prober.
    pub(super) watched: AtomicBool,
    /// The longest that the prober takes to find the node silent.
    pub(super) verdict_within: Duration,
    /// Asks the prober not to wait for its next turn.
    pub(super) suspected: Arc<Notify>,
    /// The node has been silent for too long to wait for.
    pub(super) lost: Notify,
}

pub(super) struct Dial {
    endpoint: Endpoint,
    /// The node is silent, and another could take its requests.
    evacuated: Notify,
    dials: Semaphore,
}

impl Connect for Dial {
    type Stream = <Endpoint as Connect>::Stream;

    fn handler(&self) -> Option<&Handler> {
        self.endpoint.handler()
    }

    /// Nothing has been sent while it connects, so any request can still be taken back.
    async fn connect(&self) -> io::Result<Self::Stream> {
        tokio::select! {
            stream = async {
                let _turn = self.dials.acquire().await;
                self.endpoint.connect().await
            } => stream,
            () = self.evacuated.notified() => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// An attempt that brought no response for the visitor.
pub(super) type Failed = (Outcome, Failure);

impl NodeClient {
    pub(super) fn new(id: &str, endpoint: Endpoint, settings: &Placement) -> Arc<Self> {
        Arc::new(Self {
            id: id.into(),
            pool: Mux::new(Dial {
                endpoint,
                evacuated: Notify::new(),
                dials: Semaphore::new(MAX_DIALS),
            }),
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

    /// `work` is pinned by the caller, as a future that is moved in here would be copied with each request.
    pub(super) async fn unless_silent<T>(
        &self,
        work: impl Future<Output = T> + Unpin,
        repeatable: impl Fn() -> bool,
    ) -> Result<T, Failed> {
        // No partition can cut off an agent in this process, and listening takes locks that all workers share.
        if self.endpoint().handler().is_some() {
            return Ok(work.await);
        }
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

    /// Waits for a probe to show that the node has gone.
    pub(super) async fn proves_dead(&self) -> bool {
        self.watched.load(Ordering::Relaxed)
            && timeout(self.verdict_within, self.evacuated().notified()).await.is_ok()
    }

    pub(super) fn broken(&self, error: &SendError) -> Failed {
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
