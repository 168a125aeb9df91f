//! Where an edge or an agent takes internal traffic.

use std::{ffi::OsStr, fmt, io, path::PathBuf, str::FromStr, time::Duration};

use tokio::net::{UnixListener, UnixStream};

use crate::{Connect, SocketDir};

/// An internal address, written `unix:/path`. The socket's folder decides who may connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(PathBuf);

impl Endpoint {
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn listen(&self) -> io::Result<Listener> {
        let (dir, name) = self.split()?;
        dir.bind(name).map(Listener)
    }

    fn split(&self) -> io::Result<(SocketDir, &OsStr)> {
        let (dir, name) =
            self.0.parent().zip(self.0.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((SocketDir::open(dir)?, name))
    }
}

impl Connect for Endpoint {
    type Stream = UnixStream;

    async fn connect(&self) -> io::Result<UnixStream> {
        let (dir, name) = self.split()?;
        dir.connect(name).await
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix:{}", self.0.display())
    }
}

impl FromStr for Endpoint {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        text.strip_prefix("unix:").map(Self::unix).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{text:?} is not like unix:/path"))
        })
    }
}

#[derive(Debug)]
pub struct Listener(UnixListener);

impl From<UnixListener> for Listener {
    fn from(listener: UnixListener) -> Self {
        Self(listener)
    }
}

impl Listener {
    /// The next connection. It outwaits a shortage of descriptors instead of giving up.
    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}
