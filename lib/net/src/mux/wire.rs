//! Moves frames between a connection and the exchanges that share it. Both ends use it.

use std::{
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    batch::Batch,
    frame::{self, Frame, Kind},
};

/// What is asked of the connection in one read.
const READ_BYTES: usize = 32 * 1024;
/// After so many, the worker's other connections get a turn.
const FRAMES_PER_TURN: usize = 512;

/// Frames that wait to be written.
#[derive(Default)]
pub(super) struct Outbox {
    batch: Batch,
    /// The wire, while it waits.
    writer: Option<Waker>,
}

impl Outbox {
    pub(super) fn starting_with(bytes: &[u8]) -> Self {
        Self { batch: Batch::of(bytes), writer: None }
    }

    pub(super) fn put(&mut self, kind: Kind, stream: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        self.batch.put(kind, stream, fill);
        self.wake();
    }

    pub(super) fn put_data(&mut self, stream: u32, data: Bytes) {
        self.batch.put_data(stream, data);
        self.wake();
    }

    pub(super) fn listen(&mut self, cx: &Context<'_>) {
        self.writer = Some(cx.waker().clone());
    }

    pub(super) fn wake(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    pub(super) fn len(&self) -> usize {
        self.batch.remaining()
    }

    /// Exchanges all that waits for an `empty` buffer.
    pub(super) fn poll_swap(&mut self, cx: &Context<'_>, empty: &mut Batch) -> Poll<()> {
        if !self.batch.has_remaining() {
            self.listen(cx);
            return Poll::Pending;
        }
        mem::swap(&mut self.batch, empty);
        Poll::Ready(())
    }
}

/// One end's state.
pub(super) trait End {
    fn receive(&self, frame: Frame) -> io::Result<()>;

    /// Fills `empty` from the outbox. An error closes the connection.
    fn poll_outbox(&self, cx: &Context<'_>, empty: &mut Batch) -> Poll<io::Result<()>>;

    /// Whether so much waits to be written that nothing more is to be read.
    fn is_congested(&self) -> bool {
        false
    }

    /// Whether to give up on a connection that takes no more bytes.
    fn poll_abandoned(&self, _: &Context<'_>) -> Poll<io::Error> {
        Poll::Pending
    }
}

/// Runs until the connection ends, and says why it did.
pub(super) async fn drive<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    end: &impl End,
) -> io::Error {
    let mut wire =
        Wire { stream, input: BytesMut::new(), output: Batch::default(), is_flushed: true };
    poll_fn(|cx| wire.poll(cx, end)).await.unwrap_or_else(|error| error)
}

struct Wire<S> {
    stream: S,
    input: BytesMut,
    output: Batch,
    is_flushed: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    fn poll(&mut self, cx: &mut Context<'_>, end: &impl End) -> Poll<io::Result<io::Error>> {
        if end.is_congested() {
            if let ended @ Poll::Ready(_) = self.poll_write(cx, end) {
                return ended;
            }
            if end.is_congested() {
                return Poll::Pending;
            }
        }
        match self.poll_read(cx, end) {
            Poll::Pending => self.poll_write(cx, end),
            ended => ended,
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, end: &impl End) -> Poll<io::Result<io::Error>> {
        let mut frames = 0;
        loop {
            while let Some(frame) = frame::take(&mut self.input)? {
                end.receive(frame)?;
                frames += 1;
                if frames == FRAMES_PER_TURN {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
            frame::make_room(&mut self.input, READ_BYTES);
            if ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? == 0 {
                return Poll::Ready(Ok(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// A plain write is the cheaper system call.
    fn poll_write_some(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if !self.output.is_contiguous() {
            return pin!(self.stream.write_buf(&mut self.output)).poll(cx);
        }
        let length = ready!(Pin::new(&mut self.stream).poll_write(cx, self.output.chunk()))?;
        self.output.advance(length);
        Poll::Ready(Ok(length))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, end: &impl End) -> Poll<io::Result<io::Error>> {
        loop {
            while self.output.has_remaining() {
                match self.poll_write_some(cx)? {
                    Poll::Ready(0) => return Poll::Ready(Ok(io::ErrorKind::WriteZero.into())),
                    Poll::Ready(_) => self.is_flushed = false,
                    Poll::Pending => return end.poll_abandoned(cx).map(Ok),
                }
            }
            if !self.is_flushed {
                if Pin::new(&mut self.stream).poll_flush(cx)?.is_pending() {
                    return end.poll_abandoned(cx).map(Ok);
                }
                self.output.reset();
                self.is_flushed = true;
            }
            ready!(end.poll_outbox(cx, &mut self.output))?;
        }
    }
}
