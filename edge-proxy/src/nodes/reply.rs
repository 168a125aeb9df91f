//! The body of a node's response.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tindra_net::{Body, body::BoxError};

use super::{client::NodeClient, tally::Open};

/// It breaks off if its node is lost.
pub(super) struct Reply {
    ahead: Option<Result<Frame<Bytes>, BoxError>>,
    body: Body,
    client: Arc<NodeClient>,
    /// Made only once the body has had to wait.
    lost: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    open: Option<Open>,
}

impl Reply {
    pub(super) fn new(body: Body, client: Arc<NodeClient>) -> Self {
        Self { ahead: None, body, client, lost: None, open: None }
    }

    /// Whether the head gave a length, so that a first piece is to come.
    pub(super) fn is_promised(&self) -> bool {
        self.body.size_hint().exact().is_some_and(|length| length > 0)
    }

    /// Waits for the first piece, which is kept for the reader, and says whether it came. Cancelling it
    /// loses nothing.
    pub(super) async fn read_ahead(&mut self) -> bool {
        if self.ahead.is_none() {
            self.ahead = self.body.frame().await;
        }
        !matches!(self.ahead, Some(Err(_)))
    }

    /// Keeps the request in flight until the body is dropped.
    pub(super) fn holding(mut self, open: Open) -> Body {
        self.open = Some(open);
        Body::new(self)
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { ahead, body, client, lost, .. } = self.get_mut();
        if ahead.is_some() {
            return Poll::Ready(ahead.take());
        }
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            return Poll::Ready(frame);
        }
        let signal = lost.get_or_insert_with(|| {
            let client = client.clone();
            Box::pin(async move { client.lost.notified().await })
        });
        ready!(signal.as_mut().poll(cx));
        *lost = None;
        Poll::Ready(Some(Err(format!("node {} has fallen silent", client.id).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead = self.ahead.iter().flatten().find_map(Frame::data_ref).map_or(0, Bytes::len);
        let rest = self.body.size_hint().exact();
        rest.map(|rest| SizeHint::with_exact(rest + ahead as u64)).unwrap_or_default()
    }
}
