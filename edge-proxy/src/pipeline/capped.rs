//! A streamed response that is cut off at a size or a time.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tindra_net::{Body, body::BoxError};
use tindra_protocol::ErrorCode;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::failure::Failure;

pub(super) struct Capped {
    body: Body,
    sent: u64,
    most: u64,
    deadline: Pin<Box<Sleep>>,
    report: Box<dyn Fn(Failure) + Send + Sync>,
}

impl Capped {
    /// `report` is told why, if it is cut off.
    pub(super) fn body(
        body: Body,
        most: u64,
        deadline: Instant,
        report: impl Fn(Failure) + Send + Sync + 'static,
    ) -> Body {
        let (deadline, report) = (Box::pin(sleep_until(deadline)), Box::new(report));
        Body::new(Self { body, sent: 0, most, deadline, report })
    }

    pub(super) fn too_large(most: u64) -> Failure {
        Failure::new(ErrorCode::ResponseTooLarge, format!("the response is over {most} bytes"))
    }

    fn cut(&self, failure: Failure) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let error = failure.code.summary().into();
        (self.report)(failure);
        Poll::Ready(Some(Err(error)))
    }
}

impl http_body::Body for Capped {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.deadline.as_mut().poll(cx));
            let cause = "the response had not ended when the function's time was up";
            return self.cut(Failure::new(ErrorCode::ResponseTimeout, cause));
        };
        let data = frame.iter().flatten().find_map(Frame::data_ref);
        self.sent += data.map_or(0, |data| data.len() as u64);
        if self.sent > self.most {
            self.cut(Self::too_large(self.most))
        } else {
            Poll::Ready(frame)
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
