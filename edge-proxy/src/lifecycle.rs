//! Stopping in three steps: accept no more, close what is idle, then cut what is left.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long an open connection has to send a request that may already be on its way.
const LAST_CALL: Duration = Duration::from_secs(2);

/// Something that happens once, and that a busy task can wait for at the price of one load per poll.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    token: CancellationToken,
}

impl Signal {
    fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.token.cancel();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Relaxed)
    }

    /// Must be awaited by one task throughout, as it registers a waker only once. Each further poll of the
    /// token would take a lock that all connections share.
    pub(crate) async fn raised(&self) {
        let mut cancelled = pin!(self.token.cancelled());
        let mut registered = false;
        poll_fn(|cx| {
            if self.raised.load(Ordering::SeqCst) {
                Poll::Ready(())
            } else if std::mem::replace(&mut registered, true) {
                Poll::Pending
            } else {
                cancelled.as_mut().poll(cx)
            }
        })
        .await;
    }

    /// Runs `work`, unless the signal is raised first.
    pub(crate) async fn until<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.raised() => None,
            output = work => Some(output),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// Nothing is accepted, and each answer asks its client to leave.
    pub leaving: Signal,
    pub draining: Signal,
    pub closed: Signal,
    /// Visitors' connections.
    pub visitors: TaskTracker,
}

impl Lifecycle {
    /// Runs work that no request waits for, until it ends or the edge does.
    pub(crate) fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let lifecycle = self.clone();
        tokio::spawn(async move { lifecycle.closed.until(work).await });
    }

    pub(crate) async fn shut_down(&self, grace: Duration) {
        self.leaving.raise();
        self.visitors.close();
        let last_call = LAST_CALL.min(grace / 2);
        _ = tokio::time::timeout(last_call, self.visitors.wait()).await;
        self.draining.raise();
        if tokio::time::timeout(grace - last_call, self.visitors.wait()).await.is_err() {
            tracing::debug!("cutting {} connections that are still open", self.visitors.len());
        }
        self.closed.raise();
        self.visitors.wait().await;
    }
}
