//! A Unix socket whose thread is not woken when the other end reads.
//!
//! Linux announces room to write at each such read, and tokio's own stream always listens for that. Waking
//! a sleeping core for nothing then takes the reader about as long as its reply does.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    pin::Pin,
    task::{Context, Poll, ready},
};

use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::unix::pipe,
};

/// Tokio's pipe ends each listen for one direction alone, and do nothing here that needs a real pipe.
#[derive(Debug)]
pub struct QuietSocket {
    socket: pipe::Receiver,
    /// Listens for room, while there is none.
    full: Option<pipe::Sender>,
}

impl QuietSocket {
    /// Has this thread's runtime watch `socket`, which must not block.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self { socket: pipe::Receiver::from_owned_fd_unchecked(socket.into())?, full: None })
    }
}

impl AsyncRead for QuietSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for QuietSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, full } = self.get_mut();
        let write = || Ok(send(socket.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?);
        loop {
            let written = match full {
                Some(full) => ready!(full.poll_write_ready(cx)).and_then(|()| full.try_io(write)),
                None => write(),
            };
            if !written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                *full = None;
                return Poll::Ready(written);
            }
            if full.is_none() {
                let copy = socket.as_fd().try_clone_to_owned()?;
                *full = Some(pipe::Sender::from_owned_fd_unchecked(copy)?);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(self.socket.as_raw_fd(), Shutdown::Write)?))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn pair() -> (QuietSocket, tokio::net::UnixStream) {
        let (near, far) = tokio::net::UnixStream::pair().unwrap();
        (QuietSocket::new(near.into_std().unwrap()).unwrap(), far)
    }

    #[tokio::test]
    async fn more_than_the_socket_holds_goes_each_way() {
        let (mut near, mut far) = pair();
        let bytes: Vec<u8> = (0..=250).cycle().take(4 << 20).collect();
        let echo = tokio::spawn(async move {
            let mut all = Vec::new();
            far.read_to_end(&mut all).await?;
            far.write_all(&all).await
        });
        near.write_all(&bytes).await.unwrap();
        assert!(near.full.is_none());
        near.shutdown().await.unwrap();
        let mut echoed = Vec::new();
        near.read_to_end(&mut echoed).await.unwrap();
        assert!(echoed == bytes);
        echo.await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_write_that_waits_for_room_fails_when_the_other_end_closes() {
        let ((mut near, mut far), bytes) = (pair(), vec![0; 4 << 20]);
        let hang_up = async move { far.read_u8().await.unwrap() };
        assert!(tokio::join!(near.write_all(&bytes), hang_up).0.is_err());
    }
}
