//! The host's end of an instance's one channel: a folder of Unix sockets, with or without vsock behind it.

use std::{
    fs::{self, Permissions},
    io::{
        self,
        ErrorKind::{UnexpectedEof, WouldBlock},
        Read,
    },
    os::unix::{fs::PermissionsExt, net},
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tindra_net::{Connect, SocketDir, SocketListener};
use tindra_protocol::guest::{CHANNEL_SOCKET, Port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

/// `OK`, a port number and a newline.
const MAX_GREETING_BYTES: usize = 16;
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) dir: Arc<SocketDir>,
    vsock: bool,
}

/// The ports that an instance may dial.
pub(crate) struct Listeners {
    pub(super) boot: SocketListener,
    pub(super) callback: SocketListener,
    pub(super) http_callback: SocketListener,
    pub(super) relay: SocketListener,
}

impl Channel {
    /// Call it before anything else can write to `path`.
    pub(crate) fn open(path: &Path, vsock: bool) -> io::Result<(Self, Listeners)> {
        let dir = SocketDir::open(path)?;
        let bind = |port: Port| {
            let listener = dir.bind(port.socket_name())?;
            fs::set_permissions(path.join(port.socket_name()), Permissions::from_mode(0o666))?;
            io::Result::Ok(listener.into())
        };
        let listeners = Listeners {
            boot: bind(Port::Boot)?,
            callback: bind(Port::Callback)?,
            http_callback: bind(Port::HttpCallback)?,
            relay: bind(Port::Relay)?,
        };
        Ok((Self { dir: Arc::new(dir), vsock }, listeners))
    }

    pub(super) async fn connect(&self, port: Port) -> io::Result<UnixStream> {
        if !self.vsock {
            return self.dir.connect(port.socket_name()).await;
        }
        let mut stream = self.dir.connect(CHANNEL_SOCKET).await?;
        stream.write_all(format!("CONNECT {}\n", port as u32).as_bytes()).await?;
        // Byte by byte, as whatever follows the newline is the guest's.
        for _ in 0..MAX_GREETING_BYTES {
            if stream.read_u8().await? == b'\n' {
                return Ok(stream);
            }
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "Firecracker did not confirm the connection",
        ))
    }

    /// A burst can overflow the runtime's backlog, and Firecracker then hangs up. The caller has the deadline.
    async fn connect_with_retries(&self, port: Port) -> io::Result<UnixStream> {
        let mut pause = Duration::from_millis(1);
        loop {
            match self.connect(port).await {
                Err(error) if matches!(error.kind(), UnexpectedEof | WouldBlock) => {}
                result => return result,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(MAX_RETRY_PAUSE);
        }
    }
}

/// The way to the platform code's two servers.
pub(super) struct InvokePort {
    channel: Channel,
    /// For a link, opened ahead of the first request. It belongs to no runtime until a thread takes it.
    spare: Mutex<Option<net::UnixStream>>,
}

impl InvokePort {
    pub(super) fn new(channel: Channel) -> Self {
        Self { channel, spare: Mutex::default() }
    }

    /// A failure is left for the first request to meet.
    pub(super) async fn open_spare(&self) {
        if self.spare.lock().is_none() {
            let stream = self.channel.connect(Port::Invoke).await;
            *self.spare.lock() = stream.and_then(UnixStream::into_std).ok();
        }
    }

    /// The spare, if it is still open and silent.
    pub(super) fn take_spare(&self) -> Option<net::UnixStream> {
        let mut spare = self.spare.lock().take()?;
        spare.read(&mut [0]).is_err_and(|error| error.kind() == WouldBlock).then_some(spare)
    }
}

impl Connect for InvokePort {
    type Stream = UnixStream;

    async fn connect(&self) -> io::Result<UnixStream> {
        self.channel.connect_with_retries(Port::Http).await
    }

    async fn connect_link(&self) -> io::Result<UnixStream> {
        match self.take_spare() {
            Some(spare) => UnixStream::from_std(spare),
            None => self.channel.connect_with_retries(Port::Invoke).await,
        }
    }
}
