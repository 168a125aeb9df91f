//! The instance's end of its one channel to the agent.

use std::{io, os::fd::OwnedFd};

use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tindra_protocol::guest::Port;
use tokio::{io::Interest, net::UnixStream};

/// Where the agent's socket folder is mounted under process isolation.
pub(crate) const SOCKET_DIR: &str = "/run/agent";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Vsock,
    Unix,
}

impl Channel {
    /// How the platform code spells `port`.
    pub(crate) fn address(self, port: Port) -> String {
        match self {
            Self::Vsock => format!("vsock:{}", port as u32),
            Self::Unix => format!("unix:{}", socket_path(port)),
        }
    }

    pub(crate) async fn connect(self, port: Port) -> io::Result<UnixStream> {
        if self == Self::Unix {
            return UnixStream::connect(socket_path(port)).await;
        }
        let socket = Socket::new(Domain::VSOCK, Type::STREAM.nonblocking(), None)?;
        match socket.connect(&SockAddr::vsock(libc::VMADDR_CID_HOST, port as u32)) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let stream = into_stream(socket)?;
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(stream), Err)
    }
}

fn socket_path(port: Port) -> String {
    format!("{SOCKET_DIR}/{}", port.socket_name())
}

/// Tokio's Unix stream only polls, reads and writes, so it serves for any stream socket.
fn into_stream(socket: Socket) -> io::Result<UnixStream> {
    UnixStream::from_std(OwnedFd::from(socket).into())
}

/// Waits for the agent after a restore. A snapshot ends connections, but not listeners.
pub(crate) struct VsockListener(UnixStream);

impl VsockListener {
    pub(crate) fn bind(port: Port) -> io::Result<Self> {
        let socket = Socket::new(Domain::VSOCK, Type::STREAM.nonblocking(), None)?;
        socket.bind(&SockAddr::vsock(libc::VMADDR_CID_ANY, port as u32))?;
        socket.listen(1)?;
        into_stream(socket).map(Self)
    }

    pub(crate) async fn accept(&self) -> io::Result<UnixStream> {
        let (socket, _) =
            self.0.async_io(Interest::READABLE, || SockRef::from(&self.0).accept()).await?;
        socket.set_nonblocking(true)?;
        into_stream(socket)
    }
}
