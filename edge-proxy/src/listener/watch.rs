//! Notices idle and stalled connections with one slow timer each, so that a request sets none.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};

use crate::Timeouts;

/// How long what a client still sends is thrown away, after an answer that did not need it.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Activity {
    /// Requests whose responses have not ended.
    requests: AtomicUsize,
    /// Responses that have given data and have not been asked for more.
    pub held_up: AtomicUsize,
    /// The socket refused the latest write.
    blocked: AtomicBool,
    /// Something has been written since the last look.
    wrote: AtomicBool,
    /// A response has ended, or some of one has left over HTTP/2, since the last look.
    pub advanced: AtomicBool,
    /// Writes prove nothing, as they may only answer pings.
    pub http2: AtomicBool,
    /// The client was the last to speak.
    pub unanswered: AtomicBool,
    /// A request's head has taken too long, and is to be refused.
    pub overdue: AtomicBool,
    /// A request's body was left unread.
    pub unread: AtomicBool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Trouble {
    /// No request has been in progress.
    Idle,
    /// As `Idle`, but an HTTP/1 request's head has begun.
    SlowHead,
    /// The client has taken nothing of what waits for it.
    Stalled,
}

/// A request in progress.
pub(super) struct Busy(pub Arc<Activity>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
        self.0.advanced.store(true, Relaxed);
    }
}

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub(super) async fn trouble(&self, timeouts: Timeouts) -> Trouble {
        let tick = timeouts.idle.min(timeouts.stall) / 4;
        let (mut idle, mut stalled) = (Duration::ZERO, Duration::ZERO);
        loop {
            tokio::time::sleep(tick).await;
            let http1 = !self.http2.load(Relaxed);
            let wrote = self.wrote.swap(false, Relaxed) && http1;
            let silent = !self.advanced.swap(false, Relaxed) && !wrote;
            let waiting = self.blocked.load(Relaxed) || self.held_up.load(Relaxed) > 0;
            let unused = !waiting && self.requests.load(Relaxed) == 0;
            stalled = if silent && waiting { stalled + tick } else { Duration::ZERO };
            idle = if silent && unused { idle + tick } else { Duration::ZERO };
            if stalled >= timeouts.stall {
                return Trouble::Stalled;
            } else if idle >= timeouts.idle {
                let begun = http1 && self.unanswered.load(Relaxed);
                return if begun { Trouble::SlowHead } else { Trouble::Idle };
            }
        }
    }
}

/// A visitor's socket, which reports its writes and holds a place under the connection limit.
pub(super) struct Socket {
    /// Absent only while being dropped.
    open: Option<(TcpStream, OwnedSemaphorePermit)>,
    activity: Arc<Activity>,
}

impl Socket {
    pub(super) fn new(
        stream: TcpStream,
        activity: Arc<Activity>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        // It fails only on a socket that is already broken, which the first read reports.
        _ = stream.set_nodelay(true);
        Self { open: Some((stream, permit)), activity }
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.open.as_mut().expect("the socket is open until it is dropped").0)
    }

    fn report<T>(&self, write: Poll<T>) -> Poll<T> {
        self.activity.blocked.store(write.is_pending(), Relaxed);
        if write.is_ready() {
            self.activity.wrote.store(true, Relaxed);
        }
        write
    }
}

/// Closing with input unread resets the connection, and the client may lose the answer that it was sent.
impl Drop for Socket {
    fn drop(&mut self) {
        let Some((mut stream, permit)) = self.open.take() else { return };
        let has_input = || stream.try_read(&mut [0]).is_ok_and(|length| length > 0);
        if (self.activity.unread.load(Relaxed) || has_input())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                let (_permit, mut scratch) = (permit, vec![0; 64 * 1024]);
                _ = stream.shutdown().await;
                while let Ok(1..) = stream.read(&mut scratch).await {}
            }));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = self.stream().poll_write(cx, data);
        self.report(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.stream().poll_write_vectored(cx, data);
        self.report(write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
