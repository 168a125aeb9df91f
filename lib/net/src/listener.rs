//! Takes internal connections.
//!
//! Each TLS handshake runs in a task of its own, so a caller that stays silent holds up nobody.

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use tindra_protocol::fleet::Role;
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::{Mutex, mpsc},
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{Credentials, Stream, stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Handshakes in progress. Beyond this many the oldest is dropped, since an honest one ends quickly.
pub(crate) const MAX_HANDSHAKES: usize = 256;
/// Connections that have shaken hands and wait to be accepted.
const MAX_READY: usize = 128;

/// A Unix socket that is being listened on.
#[derive(Debug)]
pub struct SocketListener(UnixListener);

impl From<UnixListener> for SocketListener {
    fn from(listener: UnixListener) -> Self {
        Self(listener)
    }
}

impl SocketListener {
    /// The next connection. It outwaits a shortage of descriptors instead of giving up.
    pub async fn accept(&self) -> UnixStream {
        persist(|| self.0.accept()).await.0
    }
}

/// Where a service takes calls from the others.
#[derive(Debug)]
pub struct Listener(Source);

#[derive(Debug)]
enum Source {
    Unix(SocketListener),
    Tls { ready: Mutex<mpsc::Receiver<Stream>>, _acceptor: Arc<JoinSet<()>> },
}

/// Who goes to one listener. `None` admits anyone.
type Door = (Option<&'static [Role]>, mpsc::Sender<Stream>);

impl Listener {
    pub(crate) fn unix(listener: UnixListener) -> Self {
        Self(Source::Unix(listener.into()))
    }

    /// One listener for each group of roles, all on one port. A caller in no group is hung up on. The port
    /// closes when the last of them is dropped.
    pub fn mutual_tls<const N: usize>(
        tcp: TcpListener,
        credentials: &Credentials,
        groups: [&'static [Role]; N],
    ) -> [Self; N] {
        Self::tls(tcp, credentials, groups.map(Some))
    }

    /// Also admits callers with no certificate, and removed ones, so the server must look at [`Stream::peer`].
    pub fn open_tls(tcp: TcpListener, credentials: &Credentials) -> Self {
        let [listener] = Self::tls(tcp, credentials, [None]);
        listener
    }

    fn tls<const N: usize>(
        tcp: TcpListener,
        credentials: &Credentials,
        groups: [Option<&'static [Role]>; N],
    ) -> [Self; N] {
        let mut doors = Vec::new();
        let queues = groups.map(|roles| {
            let (door, ready) = mpsc::channel(MAX_READY);
            doors.push((roles, door));
            Mutex::new(ready)
        });
        let mut acceptor = JoinSet::new();
        acceptor.spawn(shake_hands(tcp, credentials.clone(), doors.into()));
        let acceptor = Arc::new(acceptor);
        queues.map(|ready| Self(Source::Tls { ready, _acceptor: acceptor.clone() }))
    }

    /// The next connection. Cancelling the call loses none.
    pub async fn accept(&self) -> Stream {
        match &self.0 {
            Source::Unix(listener) => Stream::unix(listener.accept().await),
            Source::Tls { ready, .. } => match ready.lock().await.recv().await {
                Some(stream) => stream,
                // Only a runtime that is shutting down ends the acceptor.
                None => std::future::pending().await,
            },
        }
    }
}

async fn shake_hands(tcp: TcpListener, credentials: Credentials, doors: Arc<[Door]>) {
    let mut pending = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, from) = accept(&tcp).await;
        pending.retain(|handshake| !handshake.is_finished());
        if pending.len() == MAX_HANDSHAKES
            && let Some(oldest) = pending.pop_front()
        {
            oldest.abort();
        }
        let (credentials, doors) = (credentials.clone(), doors.clone());
        let handshake = tokio::spawn(async move {
            if let Err(error) = admit(socket, &credentials, &doors).await {
                tracing::debug!("refused a connection from {from}: {error}");
            }
        });
        pending.push_back(handshake.abort_handle());
    }
}

async fn admit(socket: TcpStream, credentials: &Credentials, doors: &[Door]) -> io::Result<()> {
    let is_open = doors.iter().any(|(roles, _)| roles.is_none());
    let (socket, acceptor) =
        (stream::tune(socket)?, TlsAcceptor::from(credentials.server(is_open)));
    let stream = Stream::tls(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await??);
    if let Some(Err(refusal)) = stream.peer().map(|peer| credentials.admit(peer))
        && !is_open
    {
        return Err(refusal);
    }
    let role = stream.peer().map(|peer| peer.identity.role);
    let admits = |roles: &[Role]| role.is_some_and(|role| roles.contains(&role));
    let door = doors.iter().find(|(roles, _)| roles.is_none_or(admits));
    let (_, door) = door.ok_or_else(|| io::Error::other("its role may not call here"))?;
    door.send(stream).await.map_err(|_| io::ErrorKind::ConnectionAborted.into())
}

/// The next connection. It outwaits a shortage of descriptors instead of giving up.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    persist(|| listener.accept()).await
}

async fn persist<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
