//! The asking end of one connection, and each exchange on it.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::HashMap;
use http::{
    Method, Response, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    request::Parts,
};
use http_body::SizeHint;
use parking_lot::Mutex;

use super::{
    MAX_STREAMS, PREFACE, WINDOW_BYTES,
    batch::Batch,
    frame::{self, Frame, Kind, invalid},
    wire::{End, Outbox},
};
use crate::{Body, SendError, body::BoxError};

/// Requests that a connection has not managed to write. More go over HTTP/1.1.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;
/// An unread piece that is shorter has the next joined to it. Longer ones are not worth copying.
const JOINED_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Connection(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    outbox: Outbox,
    streams: HashMap<u32, Stream>,
    /// No number is used twice, so a late frame cannot reach another exchange.
    last_number: u32,
    /// Requests after this one have not left the outbox.
    last_written: u32,
    retired: bool,
    closed: Option<Arc<io::Error>>,
}

impl State {
    fn abandoned(&self) -> bool {
        self.retired && self.streams.is_empty()
    }

    fn usable(&self) -> bool {
        self.closed.is_none() && self.last_number < u32::MAX
    }
}

#[derive(Default)]
struct Stream {
    head: Option<Bytes>,
    data: VecDeque<BytesMut>,
    /// Bytes that have come, and for which no credit has gone back.
    owed: usize,
    /// Those of them that the reader has had.
    taken: usize,
    end: Option<Result<(), BoxError>>,
    reader: Option<Waker>,
}

impl Stream {
    fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Connection {
    pub(super) fn new() -> Self {
        let state = State { outbox: Outbox::starting_with(PREFACE), ..State::default() };
        Self(Arc::new(state.into()))
    }

    pub(super) fn usable(&self) -> bool {
        self.0.lock().usable()
    }

    /// Has it close once its exchanges have ended.
    pub(super) fn retire(&self) {
        let mut state = self.0.lock();
        state.retired = true;
        state.outbox.wake();
    }

    /// Gives nothing if there is no room.
    pub(super) fn begin(&self, head: &Parts, body: &[u8]) -> Option<Exchange> {
        let mut state = self.0.lock();
        let full = state.streams.len() == MAX_STREAMS || state.outbox.len() > MAX_UNWRITTEN_BYTES;
        if full || !state.usable() {
            return None;
        }
        state.last_number += 1;
        let number = state.last_number;
        state.streams.insert(number, Stream::default());
        state.outbox.put(Kind::Request, number, |output| frame::put_request(output, head, body));
        let is_head = head.method == Method::HEAD;
        Some(Exchange { connection: self.clone(), number, is_head, left: None })
    }

    pub(super) fn close(&self, error: io::Error) {
        let State { streams, closed, .. } = &mut *self.0.lock();
        let error = closed.get_or_insert_with(|| error.into());
        for stream in streams.values_mut() {
            stream.end.get_or_insert_with(|| Err(error.clone().into()));
            stream.wake();
        }
    }
}

impl End for Connection {
    fn receive(&self, Frame { kind, stream, payload }: Frame) -> io::Result<()> {
        let mut state = self.0.lock();
        let Some(stream) = state.streams.get_mut(&stream) else { return Ok(()) };
        match kind {
            Kind::Head => stream.head = Some(payload),
            Kind::Data if stream.owed + payload.len() > WINDOW_BYTES => {
                return Err(invalid("a server sent more than its credit"));
            }
            Kind::Data => {
                stream.owed += payload.len();
                match stream.data.back_mut() {
                    Some(last) if last.len() < JOINED_BYTES => last.extend_from_slice(&payload),
                    _ if payload.is_empty() => {}
                    _ => stream.data.push_back(payload.into()),
                }
            }
            Kind::End => stream.end = Some(Ok(())),
            Kind::Abort => stream.end = Some(Err("the response broke off".into())),
            _ => return Err(invalid("a server sent a client's frame")),
        }
        stream.wake();
        Ok(())
    }

    fn poll_outbox(&self, cx: &Context<'_>, empty: &mut Batch) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        if state.abandoned() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        state.last_written = state.last_number;
        state.outbox.poll_swap(cx, empty).map(Ok)
    }

    fn poll_abandoned(&self, cx: &Context<'_>) -> Poll<io::Error> {
        let mut state = self.0.lock();
        if state.abandoned() {
            return Poll::Ready(io::ErrorKind::ConnectionAborted.into());
        }
        state.outbox.listen(cx);
        Poll::Pending
    }
}

/// A request that has been sent, and then its response's body.
pub(super) struct Exchange {
    connection: Connection,
    number: u32,
    is_head: bool,
    /// What remains of a body of known length.
    left: Option<u64>,
}

impl Exchange {
    pub(super) async fn response(mut self) -> Result<Response<Body>, SendError> {
        let head = poll_fn(|cx| self.poll_head(cx)).await;
        let mut head = head.and_then(|head| Ok(frame::head(head)?)).map_err(|error| {
            if self.number > self.connection.0.lock().last_written {
                SendError::Unsent(io::Error::other(error))
            } else {
                SendError::Interrupted(error)
            }
        })?;
        settle_length(&mut head, self.is_head);
        self.left = *head.body();
        Ok(head.map(|_| Body::new(self)))
    }

    fn poll_head(&self, cx: &Context<'_>) -> Poll<Result<Bytes, BoxError>> {
        let mut state = self.connection.0.lock();
        let stream = state.streams.get_mut(&self.number).expect("an exchange has its stream");
        if let Some(head) = stream.head.take() {
            return Poll::Ready(Ok(head));
        }
        match stream.end.as_mut().map(|end| mem::replace(end, Ok(()))) {
            Some(end) => Poll::Ready(end.and(Err("the response has no head".into()))),
            None => {
                stream.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

/// Leaves one account of the body's length, since an HTTP/1.1 connection further on would trust any other.
/// A response that has no body may still say how long it would have been.
fn settle_length(head: &mut Response<Option<u64>>, is_head: bool) {
    let status = head.status();
    let describes = is_head || status == StatusCode::NOT_MODIFIED;
    if describes || status == StatusCode::NO_CONTENT || status.is_informational() {
        *head.body_mut() = Some(0);
    }
    let headers = head.headers_mut();
    headers.remove(TRANSFER_ENCODING);
    let stated = headers.remove(CONTENT_LENGTH).filter(|_| describes);
    if let Some(length) = stated.and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
}

impl http_body::Body for Exchange {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, BoxError>>> {
        let Self { connection, number, left, .. } = self.get_mut();
        let State { streams, outbox, .. } = &mut *connection.0.lock();
        let stream = streams.get_mut(number).expect("an exchange has its stream");
        if let Some(data) = stream.data.pop_front().map(BytesMut::freeze) {
            if let Some(left) = left {
                let Some(rest) = left.checked_sub(data.len() as u64) else {
                    return Poll::Ready(Some(Err("the body is longer than its head said".into())));
                };
                *left = rest;
            }
            stream.taken += data.len();
            if stream.taken >= WINDOW_BYTES / 4 && stream.end.is_none() {
                let credit = mem::take(&mut stream.taken);
                stream.owed -= credit;
                outbox.put(Kind::Credit, *number, |output| output.put_u32_le(frame::count(credit)));
            }
            return Poll::Ready(Some(Ok(http_body::Frame::data(data))));
        }
        match stream.end.as_mut().map(|end| mem::replace(end, Ok(()))) {
            Some(Ok(())) if left.is_some_and(|left| left > 0) => {
                Poll::Ready(Some(Err("the body is shorter than its head said".into())))
            }
            Some(end) => Poll::Ready(end.err().map(Err)),
            None => {
                stream.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut state = self.connection.0.lock();
        if state.streams.remove(&self.number).is_some_and(|stream| stream.end.is_none()) {
            state.outbox.put(Kind::Cancel, self.number, |_| {});
        } else if state.retired {
            state.outbox.wake();
        }
    }
}
