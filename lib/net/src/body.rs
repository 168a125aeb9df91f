//! The one body type that requests and responses have inside Tindra.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, Empty, Full, Limited, combinators::UnsyncBoxBody};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn empty() -> Body {
    boxed(Empty::new())
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

pub fn boxed<B>(body: B) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Body::new(body.map_err(Into::into))
}

/// Reads a whole body, or fails once it is longer than `limit`.
pub async fn collect(body: Body, limit: usize) -> Result<Bytes, BoxError> {
    let limited = boxed(Limited::new(body, limit));
    Ok(limited.collect().await?.to_bytes())
}

/// Keeps `guard` alive for as long as `body` is, so that a client that leaves cannot leak it.
pub fn holding<B, G>(body: B, guard: G) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    G: Send + 'static,
{
    boxed(Holding { body, guard })
}

pin_project_lite::pin_project! {
    struct Holding<B, G> {
        #[pin]
        body: B,
        guard: G,
    }
}

impl<B: http_body::Body, G> http_body::Body for Holding<B, G> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
