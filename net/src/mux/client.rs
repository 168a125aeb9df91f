//! The edge's end of a link.

use std::{
    collections::HashMap,
    future::poll_fn,
    io, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::{BufMut, Bytes, BytesMut};
use http::{Request, Response, header::UPGRADE, request::Parts};
use http_body::SizeHint;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{
    MAX_DATA_BYTES, MAX_STREAMS, PREFACE, WINDOW_BYTES,
    frame::{self, Frame, Kind, invalid},
    wire::{self, End, Outbox},
};
use crate::{
    Body, Connect, Pool, SendError,
    body::{self, BoxError},
    workers::lane,
};

/// Requests that a connection has not managed to write. More go over HTTP/1.1.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;

/// Connections to a peer that runs [`super::serve_link`]: a shared one for each worker, and a [`Pool`] for
/// the requests that cannot share.
pub struct Mux<C> {
    pool: Pool<C>,
    lanes: Mutex<Vec<Arc<Lane>>>,
}

/// One attempt to connect, whose outcome all who wait for it share.
#[derive(Default)]
struct Lane(OnceCell<Result<Connection, Arc<io::Error>>>);

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(Ok(connection)) = self.0.get() {
            let mut state = connection.0.lock();
            state.retired = true;
            state.outbox.wake();
        }
    }
}

impl<C: Connect> Mux<C> {
    pub fn new(peer: C) -> Self {
        Self { pool: Pool::new(peer), lanes: Mutex::default() }
    }

    pub fn peer(&self) -> &C {
        self.pool.peer()
    }

    /// Dropping the future or the response's body tells the peer that the client has left.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let (head, body) = request.into_parts();
        if body.len() <= MAX_DATA_BYTES
            && !head.headers.contains_key(UPGRADE)
            && frame::fits(&head.headers)
            && let Some(exchange) = self.begin(&head, &body).await?
        {
            drop((head, body));
            return exchange.response().await;
        }
        Box::pin(self.pool.send(Request::from_parts(head, body::full(body)))).await
    }

    /// Later requests get new connections. Those in use close when their exchanges end.
    pub fn close_idle(&self) {
        self.lanes.lock().clear();
        self.pool.close_idle();
    }

    /// Gives nothing if this worker's connection has no room.
    async fn begin(&self, head: &Parts, body: &[u8]) -> Result<Option<Exchange>, SendError> {
        let lane = self.lane();
        let opened = match lane.0.get() {
            Some(opened) => opened,
            None => Box::pin(lane.0.get_or_init(|| self.open())).await,
        };
        let unsent = |error: &Arc<io::Error>| io::Error::new(error.kind(), error.clone());
        Ok(opened.as_ref().map_err(unsent).map_err(SendError::Unsent)?.begin(head, body))
    }

    /// This worker's, renewed if it has failed.
    fn lane(&self) -> Arc<Lane> {
        let (mut lanes, index) = (self.lanes.lock(), lane());
        if lanes.len() <= index {
            lanes.resize_with(index + 1, Arc::default);
        }
        let usable = |connection: &Connection| connection.0.lock().usable();
        if lanes[index].0.get().is_some_and(|opened| !opened.as_ref().is_ok_and(usable)) {
            lanes[index] = Arc::default();
        }
        lanes[index].clone()
    }

    async fn open(&self) -> Result<Connection, Arc<io::Error>> {
        let stream = self.peer().connect().await?;
        let state = State { outbox: Outbox::starting_with(PREFACE), ..State::default() };
        let connection = Connection(Arc::new(state.into()));
        let driver = Driver(connection.clone());
        tokio::spawn(async move {
            let error = wire::drive(stream, &driver.0).await;
            driver.0.close(error);
        });
        Ok(connection)
    }
}

/// Closes its connection even if its task is dropped.
struct Driver(Connection);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.close(io::ErrorKind::ConnectionAborted.into());
    }
}

#[derive(Clone)]
struct Connection(Arc<Mutex<State>>);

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
    data: BytesMut,
    /// Bytes that have come, and for which no credit has gone back.
    owed: usize,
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
    fn begin(&self, head: &Parts, body: &[u8]) -> Option<Exchange> {
        let mut state = self.0.lock();
        let full = state.streams.len() == MAX_STREAMS || state.outbox.len() > MAX_UNWRITTEN_BYTES;
        if full || !state.usable() {
            return None;
        }
        state.last_number += 1;
        let number = state.last_number;
        state.streams.insert(number, Stream::default());
        state.outbox.put(Kind::Request, number, |output| frame::put_request(output, head, body));
        Some(Exchange { connection: self.clone(), number, left: None })
    }

    fn close(&self, error: io::Error) {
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
                if stream.data.is_empty() {
                    stream.data = payload.into();
                } else {
                    stream.data.extend_from_slice(&payload);
                }
            }
            Kind::End => stream.end = Some(Ok(())),
            Kind::Abort => stream.end = Some(Err("the response broke off".into())),
            _ => return Err(invalid("a server sent a client's frame")),
        }
        stream.wake();
        Ok(())
    }

    fn poll_outbox(&self, cx: &Context<'_>, empty: &mut Vec<u8>) -> Poll<io::Result<()>> {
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
struct Exchange {
    connection: Connection,
    number: u32,
    /// What remains of a body of known length.
    left: Option<u64>,
}

impl Exchange {
    async fn response(mut self) -> Result<Response<Body>, SendError> {
        let head = poll_fn(|cx| self.poll_head(cx)).await;
        let head = head.and_then(|head| Ok(frame::head(head)?)).map_err(|error| {
            if self.number > self.connection.0.lock().last_written {
                SendError::Unsent(io::Error::other(error))
            } else {
                SendError::Interrupted(error)
            }
        })?;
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

impl http_body::Body for Exchange {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, BoxError>>> {
        let Self { connection, number, left } = self.get_mut();
        let State { streams, outbox, .. } = &mut *connection.0.lock();
        let stream = streams.get_mut(number).expect("an exchange has its stream");
        if !stream.data.is_empty() {
            let data = mem::take(&mut stream.data).freeze();
            *left = left.map(|left| left.saturating_sub(data.len() as u64));
            if stream.owed >= WINDOW_BYTES / 4 && stream.end.is_none() {
                let credit = frame::count(mem::take(&mut stream.owed));
                outbox.put(Kind::Credit, *number, |output| output.put_u32_le(credit));
            }
            return Poll::Ready(Some(Ok(http_body::Frame::data(data))));
        }
        match stream.end.as_mut().map(|end| mem::replace(end, Ok(()))) {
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
