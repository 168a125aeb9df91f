//! What passes between hyper and a visitor, inside any TLS.
//!
//! hyper has no answer for a request whose head never ends, so that one is given here.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::watch::Activity;

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\
    content-length: 0\r\nx-tindra-error: request_timeout\r\n\r\n";

pub(super) struct Talk<S> {
    stream: S,
    activity: Arc<Activity>,
    has_spoken: bool,
    /// How much of [`TOO_SLOW`] has been written.
    refused: usize,
}

impl<S: AsyncWrite + Unpin> Talk<S> {
    pub(super) fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, has_spoken: false, refused: 0 }
    }

    /// A server's first words are a status line in HTTP/1, and a frame of settings in HTTP/2.
    fn speak(&mut self, data: &[u8]) {
        if !self.has_spoken {
            self.has_spoken = true;
            self.activity.http2.store(!data.starts_with(b"HTTP/"), Relaxed);
        }
        self.activity.unanswered.store(false, Relaxed);
    }

    #[cold]
    fn poll_refuse(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.unread.store(true, Relaxed);
        while self.refused < TOO_SLOW.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &TOO_SLOW[self.refused..]))? {
                0 => break,
                written => self.refused += written,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Talk<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.activity.overdue.load(Relaxed) {
            return self.poll_refuse(cx);
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.activity.unanswered.store(true, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Talk<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.speak(data);
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.speak(data.first().map_or(&[], |first| &**first));
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
