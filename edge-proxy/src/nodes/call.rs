//! One exchange with a node.

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, header::RETRY_AFTER};
use tindra_net::{Body, body};
use tindra_protocol::{ErrorCode, link};
use tokio::time::timeout;

use super::{
    client::{Failed, NodeClient},
    reply::Reply,
};
use crate::{failure::Failure, headers, placement::Outcome};

/// The most that is read of an agent's account of a failure.
const MAX_CAUSE_BYTES: usize = 64 * 1024;

impl NodeClient {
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
