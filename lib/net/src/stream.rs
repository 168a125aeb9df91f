//! One internal connection.

use std::{
    io::{self, IoSlice},
    os::fd::{AsFd, AsRawFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsStream;

use crate::peer::Peer;

/// A silent connection is probed after this long, and again at this interval, so that one whose other end
/// has vanished is closed within a minute.
const KEEPALIVE_SECONDS: u32 = 15;
const KEEPALIVE_PROBES: u32 = 3;

/// Four whole TLS records. Left to itself, rustls reads 4 KiB with each system call.
const READ_AHEAD_BYTES: usize = 66 * 1024;

type Tcp = BufReader<TcpStream>;

#[derive(Debug)]
pub struct Stream(Inner);

#[derive(Debug)]
enum Inner {
    Unix(UnixStream),
    /// The peer comes first, so that it lets go of the socket before that closes.
    Tls(Option<Attached>, Box<TlsStream<Tcp>>),
}

/// A peer that can hang up this stream.
#[derive(Debug)]
struct Attached(Arc<Peer>);

impl Drop for Attached {
    fn drop(&mut self) {
        *self.0.socket.lock() = None;
    }
}

impl Stream {
    pub(crate) fn unix(stream: UnixStream) -> Self {
        Self(Inner::Unix(stream))
    }

    pub(crate) fn tls(stream: impl Into<TlsStream<Tcp>>) -> Self {
        let stream = Box::new(stream.into());
        let (tcp, session) = stream.get_ref();
        let peer = session.peer_certificates().and_then(|chain| Peer::named_in(chain.first()?));
        let peer = peer.inspect(|peer| *peer.socket.lock() = Some(tcp.get_ref().as_raw_fd()));
        Self(Inner::Tls(peer.map(|peer| Attached(Arc::new(peer))), stream))
    }

    /// Who the other end has proved to be.
    pub fn peer(&self) -> Option<&Arc<Peer>> {
        match &self.0 {
            Inner::Unix(_) => None,
            Inner::Tls(peer, _) => peer.as_ref().map(|peer| &peer.0),
        }
    }

    /// Has this thread's runtime watch the socket from now on, in place of the one that accepted it.
    pub fn adopt(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Inner::Unix(unix) => {
                *unix = UnixStream::from_std(unix.as_fd().try_clone_to_owned()?.into())?
            }
            Inner::Tls(peer, stream) => {
                let tcp = stream.get_mut().0.get_mut();
                let copy = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?;
                if let Some(Attached(peer)) = peer {
                    *peer.socket.lock() = Some(copy.as_raw_fd());
                }
                *tcp = copy;
            }
        }
        Ok(())
    }
}

/// Readies an internal TCP connection for TLS.
pub(crate) fn tune(stream: TcpStream) -> io::Result<Tcp> {
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_SECONDS)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &KEEPALIVE_SECONDS)?;
    setsockopt(&stream, sockopt::TcpKeepCount, &KEEPALIVE_PROBES)?;
    Ok(BufReader::with_capacity(READ_AHEAD_BYTES, stream))
}

macro_rules! delegate {
    ($self:ident.$method:ident($($argument:ident),*)) => {
        match &mut $self.get_mut().0 {
            Inner::Unix(stream) => Pin::new(stream).$method($($argument),*),
            Inner::Tls(_, stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
