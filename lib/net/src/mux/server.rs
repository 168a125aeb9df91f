//! The answering end of a link.

use std::{
    future::poll_fn,
    io, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes};
use foldhash::{HashMap, HashSet};
use http::{Request, Response, header};
use http_body::Body as _;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader},
    task::{AbortHandle, coop},
};

use super::{
    MAX_DATA_BYTES, MAX_STREAMS, PREFACE, WINDOW_BYTES,
    batch::Batch,
    frame::{self, Frame, Kind, invalid},
    wire::{self, End, Outbox},
};
use crate::{Body, body, serve_http1};

/// While this much waits to be written, long bodies pause, so that a short response is not far behind them.
const BACKLOG_BYTES: usize = 256 * 1024;
/// While this much does, no request is read. Only heads can add up to it, for a client that reads none.
const CONGESTED_BYTES: usize = 1 << 20;

/// Answers requests on one connection, from a [`super::Mux`] or in HTTP/1.1, until it closes. If the client
/// gives up on a request, `handle`'s future or its response is dropped.
pub async fn serve_link<S, F>(stream: S, handle: impl Fn(Request<Body>) -> F)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    serve_either(stream, frame::request, handle).await;
}

/// As [`serve_link`], for an agent, which hands requests to [`super::Mux::pass_on`]. Of a frame's headers, `handle`
/// sees only those that are addressed to it. The rest go on as the bytes that came.
pub async fn relay_link<S, F>(stream: S, handle: impl Fn(Request<Body>) -> F)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    serve_either(stream, frame::relayed_request, handle).await;
}

type ReadRequest = fn(Bytes) -> io::Result<Request<Bytes>>;

async fn serve_either<S, F>(stream: S, read: ReadRequest, handle: impl Fn(Request<Body>) -> F)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    // Longer reads bypass a buffer this small.
    let mut stream = BufReader::with_capacity(PREFACE.len(), stream);
    if !stream.fill_buf().await.is_ok_and(|first| first.first() == PREFACE.first()) {
        return serve_http1(stream, handle).await;
    }
    if let Err(error) = serve_frames(stream, MAX_STREAMS, read, handle).await {
        tracing::warn!("cannot serve a peer: {error}");
    }
}

/// As [`serve_link`], for a client that speaks no HTTP/1.1, and is cut off if it has over `max_streams`
/// exchanges in progress. It fails if the client does not open with this version's preface.
pub async fn serve_link_only<S, F>(
    stream: S,
    max_streams: usize,
    handle: impl Fn(Request<Body>) -> F,
) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    serve_frames(stream, max_streams, frame::request, handle).await
}

async fn serve_frames<S, F>(
    mut stream: S,
    max_streams: usize,
    read: ReadRequest,
    handle: impl Fn(Request<Body>) -> F,
) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let mut preface = [0; PREFACE.len()];
    stream.read_exact(&mut preface).await?;
    if preface != PREFACE {
        return Err(invalid("it speaks a newer version of the link; upgrade this node"));
    }
    let server = Server { handle, read, max_streams, state: Arc::default() };
    let error = wire::drive(stream, &server).await;
    tracing::debug!("a link ended: {error}");
    Ok(())
}

struct Server<H> {
    handle: H,
    read: ReadRequest,
    max_streams: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    outbox: Outbox,
    streams: HashMap<u32, Stream>,
    /// Streams that wait for the backlog to be written.
    paused: HashSet<u32>,
    /// Numbers rise, so that a cancelled exchange's task cannot end another of its number.
    last_number: u32,
}

struct Stream {
    task: AbortHandle,
    credit: usize,
    /// Set while it waits for credit, or is paused.
    waiting: Option<Waker>,
}

impl Stream {
    fn wake(&mut self) {
        if let Some(waiting) = self.waiting.take() {
            waiting.wake();
        }
    }
}

impl<H, F> End for Server<H>
where
    H: Fn(Request<Body>) -> F,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    fn receive(&self, Frame { kind, stream: number, mut payload }: Frame) -> io::Result<()> {
        match kind {
            Kind::Request => {
                // Boxed, or it would be copied each time that it changed hands.
                let response = Box::pin((self.handle)((self.read)(payload)?.map(body::full)));
                let mut state = self.state.lock();
                if state.streams.len() == self.max_streams || number <= state.last_number {
                    return Err(invalid("there are too many streams, or a number is used again"));
                }
                state.last_number = number;
                // The reply is made inside the task, which so cannot take the lock by being dropped here.
                let shared = self.state.clone();
                let task = tokio::spawn(async move {
                    Reply { state: shared, number, ended: false }.send(response).await;
                });
                let stream =
                    Stream { task: task.abort_handle(), credit: WINDOW_BYTES, waiting: None };
                state.streams.insert(number, stream);
            }
            Kind::Credit => {
                let more = payload.try_get_u32_le()? as usize;
                if let Some(stream) = self.state.lock().streams.get_mut(&number) {
                    stream.credit = (stream.credit + more).min(WINDOW_BYTES);
                    stream.wake();
                }
            }
            Kind::Cancel => {
                let cancelled = self.state.lock().streams.remove(&number);
                cancelled.inspect(|stream| stream.task.abort());
            }
            _ => return Err(invalid("a client sent a server's frame")),
        }
        Ok(())
    }

    fn poll_outbox(&self, cx: &Context<'_>, empty: &mut Batch) -> Poll<io::Result<()>> {
        let State { outbox, streams, paused, .. } = &mut *self.state.lock();
        for number in paused.drain() {
            streams.get_mut(&number).map(Stream::wake);
        }
        outbox.poll_swap(cx, empty).map(Ok)
    }

    fn is_congested(&self) -> bool {
        self.state.lock().outbox.len() > CONGESTED_BYTES
    }
}

impl<H> Drop for Server<H> {
    fn drop(&mut self) {
        let streams = mem::take(&mut self.state.lock().streams);
        streams.values().for_each(|stream| stream.task.abort());
    }
}

/// One response on its way. Dropping it tells the client how it ended, even after a panic.
struct Reply {
    state: Arc<Mutex<State>>,
    number: u32,
    ended: bool,
}

impl Reply {
    async fn send(mut self, response: impl Future<Output = Response<Body>>) {
        let (mut head, mut body) = response.await.into_parts();
        // A length beside a transfer coding is not the body's.
        if head.headers.remove(header::TRANSFER_ENCODING).is_some() {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        if !frame::fits_link(&head.headers) {
            return;
        }
        let stated = || head.headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let length = body.size_hint().exact().or_else(stated);
        let fill = |output: &mut _| frame::put_head(output, &head, length);
        self.state.lock().outbox.put(Kind::Head, self.number, fill);
        drop(head);

        while !body.is_end_stream() {
            let mut data = match poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(_)) => return,
                None => break,
            };
            poll_fn(|cx| self.poll_send(cx, &mut data)).await;
            coop::consume_budget().await;
        }
        self.ended = true;
    }

    fn poll_send(&self, cx: &Context<'_>, data: &mut Bytes) -> Poll<()> {
        let State { outbox, streams, paused, .. } = &mut *self.state.lock();
        // Without its stream, the task is being aborted.
        let Some(stream) = streams.get_mut(&self.number) else { return Poll::Pending };
        while !data.is_empty() {
            let length = data.len().min(stream.credit).min(MAX_DATA_BYTES);
            let backlog = outbox.len() > BACKLOG_BYTES;
            if length == 0 || backlog {
                stream.waiting = Some(cx.waker().clone());
                paused.extend(backlog.then_some(self.number));
                return Poll::Pending;
            }
            outbox.put_data(self.number, data.split_to(length));
            stream.credit -= length;
        }
        Poll::Ready(())
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.streams.remove(&self.number).is_some() {
            state.outbox.put(if self.ended { Kind::End } else { Kind::Abort }, self.number, |_| {});
        }
    }
}
