//! Where an edge, an agent or the control plane takes internal traffic, and how to dial it.

use std::{
    ffi::OsStr,
    fmt,
    hash::{Hash, Hasher},
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use http::uri::Authority;
use rustls::ClientConfig;
use tindra_protocol::{Digest, fleet::Role};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use crate::{
    Connect, Credentials, Handler, Listener, SocketDir, Stream, credentials::server_name, pinned,
    stream,
};

/// For the name lookup, TCP and TLS together. It leaves room for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// An internal address: `unix:/path`, where the socket's folder decides who may connect, or `HOST:PORT`,
/// which can be dialled only once it is [secured](Self::secured). Two are equal if their addresses are.
#[derive(Clone)]
pub struct Endpoint {
    address: Address,
    tls: Option<Tls>,
    connect_timeout: Duration,
    handler: Option<Handler>,
}

#[derive(Clone)]
enum Tls {
    Member(Credentials, Role),
    Joining(Arc<ClientConfig>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Address {
    Unix(PathBuf),
    Tcp(String),
}

impl Endpoint {
    fn new(address: Address) -> Self {
        Self { address, tls: None, connect_timeout: CONNECT_TIMEOUT, handler: None }
    }

    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self::new(Address::Unix(path.into()))
    }

    pub fn is_unix(&self) -> bool {
        matches!(self.address, Address::Unix(_))
    }

    /// Dials with `credentials`, and hangs up unless what answers has `role` in the same cluster.
    pub fn secured(self, credentials: &Credentials, role: Role) -> Self {
        Self { tls: Some(Tls::Member(credentials.clone(), role)), ..self }
    }

    /// Dials with no certificate, and hangs up unless what answers is the control plane under the CA with
    /// this digest.
    pub fn pinned(self, ca: Digest) -> Self {
        Self { tls: Some(Tls::Joining(pinned::client(ca))), ..self }
    }

    /// What listens at this address is in this process, and is called through `handler` instead.
    pub fn in_process(self, handler: Handler) -> Self {
        Self { handler: Some(handler), ..self }
    }

    pub fn with_connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Listens at a `unix:` address. For TCP there is [`Listener::mutual_tls`].
    pub fn listen(&self) -> io::Result<Listener> {
        let Address::Unix(path) = &self.address else { return Err(self.needs_credentials()) };
        let (dir, name) = split(path)?;
        dir.bind(name).map(Listener::unix)
    }

    async fn connect_tls(&self, address: &str) -> io::Result<Stream> {
        let tls = self.tls.as_ref().ok_or_else(|| self.needs_credentials())?;
        let (config, role) = match tls {
            Tls::Member(credentials, role) => (credentials.client(), *role),
            Tls::Joining(config) => (config.clone(), Role::Control),
        };
        let tcp = stream::tune(TcpStream::connect(address).await?)?;
        let stream = Stream::tls(TlsConnector::from(config).connect(server_name(role), tcp).await?);
        if let (Tls::Member(credentials, _), Some(peer)) = (tls, stream.peer()) {
            credentials.admit(peer)?;
        }
        Ok(stream)
    }

    fn needs_credentials(&self) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidInput, format!("{self} needs a node's certificate"))
    }
}

fn split(path: &Path) -> io::Result<(SocketDir, &OsStr)> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((SocketDir::open(dir)?, name))
}

impl Connect for Endpoint {
    type Stream = Stream;

    fn handler(&self) -> Option<&Handler> {
        self.handler.as_ref()
    }

    fn generation(&self) -> u64 {
        if let Some(Tls::Member(credentials, _)) = &self.tls { credentials.generation() } else { 0 }
    }

    async fn connect(&self) -> io::Result<Stream> {
        match &self.address {
            Address::Unix(path) => {
                let (dir, name) = split(path)?;
                dir.connect(name).await.map(Stream::unix)
            }
            Address::Tcp(address) => {
                timeout(self.connect_timeout, Box::pin(self.connect_tls(address))).await?
            }
        }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(Address::Tcp(address.to_string()))
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Eq for Endpoint {}

impl Hash for Endpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
            Address::Tcp(address) => f.write_str(address),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Endpoint {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::unix(path));
        }
        let complete = |at: Authority| at.port_u16().is_some() && !at.host().is_empty();
        if !text.contains('@') && text.parse().is_ok_and(complete) {
            return Ok(Self::new(Address::Tcp(text.into())));
        }
        let message = format!("{text:?} is not like HOST:PORT or unix:/path");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}
