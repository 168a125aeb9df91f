//! The bodies that come from a visitor and go to one.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use tindra_net::{
    Body,
    body::{self, BoxError},
};
use tindra_protocol::ErrorCode;
use tokio::time::Sleep;

use super::watch::{Activity, Busy};
use crate::{Config, request_body::BodyError};

type Polled<Data = Bytes> = Poll<Option<Result<Frame<Data>, BoxError>>>;

/// A request's body, which fails if it grows too long or stops coming.
pub(super) struct Upload {
    body: Incoming,
    allowance: u64,
    stall: Duration,
    /// Runs while somebody waits for the visitor.
    timer: Option<Pin<Box<Sleep>>>,
    ended: bool,
    activity: Arc<Activity>,
}

impl Upload {
    pub(super) fn wrap(body: Incoming, config: &Config, activity: &Arc<Activity>) -> Body {
        if body.is_end_stream() {
            return body::empty();
        }
        let (allowance, stall, activity) =
            (config.sizes.body_bytes, config.timeouts.stall, activity.clone());
        Body::new(Self { body, allowance, stall, timer: None, ended: false, activity })
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) else {
            let timer = this.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(this.stall)));
            ready!(timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err(BodyError(ErrorCode::RequestTimeout).into())));
        };
        this.timer = None;
        let frame = frame.transpose()?;
        this.ended = frame.is_none();
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        this.allowance =
            this.allowance.checked_sub(length as u64).ok_or(BodyError(ErrorCode::BodyTooLarge))?;
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.ended && !self.body.is_end_stream() {
            self.activity.unread.store(true, Relaxed);
        }
    }
}

/// A response's body, which tells its connection when it is the visitor who holds it up.
pub(super) struct Download {
    body: Body,
    busy: Busy,
    held_up: bool,
}

impl Download {
    pub(super) fn new(body: Body, busy: Busy) -> Self {
        Self { body, busy, held_up: false }
    }

    fn set_held_up(&mut self, held_up: bool) {
        let count = &self.busy.0.held_up;
        match (std::mem::replace(&mut self.held_up, held_up), held_up) {
            (false, true) => _ = count.fetch_add(1, Relaxed),
            (true, false) => _ = count.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl http_body::Body for Download {
    type Data = Piece;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<Piece> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.set_held_up(polled.is_ready());
        let activity = &self.busy.0;
        let piece = |bytes| Piece {
            bytes,
            watcher: activity.http2.load(Relaxed).then(|| activity.clone()),
        };
        polled.map_ok(|frame| frame.map_data(piece))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.set_held_up(false);
    }
}

/// Some of a response. Over HTTP/2 it reports as it leaves, which may be long after its body has ended.
pub(super) struct Piece {
    bytes: Bytes,
    watcher: Option<Arc<Activity>>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(activity) = &self.watcher {
            activity.advanced.store(true, Relaxed);
        }
    }
}
