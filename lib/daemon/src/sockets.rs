//! Listening sockets: bound here, or passed by a service manager or by the process before this one.

use std::{
    env, io, mem,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};

/// Connections waiting to be accepted. The kernel lowers it to its own limit.
const BACKLOG: u32 = 4096;

/// A socket that no later process gets.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => "; stop what has that port, or choose another",
            io::ErrorKind::PermissionDenied => {
                "; choose a port from 1024, or run as root or with CAP_NET_BIND_SERVICE"
            }
            io::ErrorKind::AddrNotAvailable => "; choose one of this machine's own addresses",
            _ => "",
        };
        anyhow!("cannot listen on {address}: {error}{advice}")
    })
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

struct Passed {
    name: String,
    address: SocketAddr,
    socket: std::net::TcpListener,
}

/// The ports that the public calls, each under a name: `http`, `https`, `api` or `metrics`.
#[derive(Default)]
pub struct Sockets {
    passed: Mutex<Vec<Passed>>,
    /// A copy of each that is in use, for the next process.
    kept: Mutex<Vec<(String, OwnedFd)>>,
}

impl Sockets {
    /// Those of systemd's socket activation, if any.
    pub(crate) fn activated() -> Result<Self> {
        let sockets = tindra_sys::activated_sockets().context("cannot use LISTEN_FDS")?;
        Self::passed(&env::var("LISTEN_FDNAMES").unwrap_or_default(), sockets)
    }

    /// `names` has a colon between each two.
    pub(crate) fn passed(names: &str, sockets: Vec<OwnedFd>) -> Result<Self> {
        let mut names = names.split(':');
        let adopt = |socket: OwnedFd| {
            let socket = std::net::TcpListener::from(socket);
            socket.set_nonblocking(true)?;
            let name = names.next().unwrap_or_default().into();
            Ok(Passed { name, address: socket.local_addr()?, socket })
        };
        let passed: io::Result<_> = sockets.into_iter().map(adopt).collect();
        let passed = passed.context("a passed socket is not TCP: use ListenStream= with a port")?;
        Ok(Self { passed: Mutex::new(passed), ..Self::default() })
    }

    /// The passed socket that has `address`, or else a new one.
    pub fn at(&self, name: &str, address: SocketAddr) -> Result<TcpListener> {
        self.at_or(name, Some(address), || listen(address))
    }

    /// Where no port is given, the passed socket of this name will do.
    pub fn at_or(
        &self,
        name: &str,
        given: Option<SocketAddr>,
        otherwise: impl FnOnce() -> Result<TcpListener>,
    ) -> Result<TcpListener> {
        let fits = |passed: &mut Passed| match given {
            Some(given) if given.port() != 0 => is_same(given, passed.address),
            _ => passed.name == name,
        };
        let passed = self.passed.lock().extract_if(.., fits).next();
        let listener = match passed {
            Some(passed) => TcpListener::from_std(passed.socket)?,
            None => otherwise()?,
        };
        self.kept.lock().push((name.into(), listener.as_fd().try_clone_to_owned()?));
        Ok(listener)
    }

    /// Closes the passed sockets that nothing has asked for.
    pub(crate) fn close_unused(&self) {
        for Passed { address, .. } in mem::take(&mut *self.passed.lock()) {
            tracing::warn!("the passed socket {address} is not served: no setting has its address");
        }
    }

    /// From now on, a port closes with its listener.
    pub(crate) fn release(&self) {
        self.kept.lock().clear();
    }

    /// As [`Self::passed`] takes them.
    pub(crate) fn copies(&self) -> io::Result<(String, Vec<OwnedFd>)> {
        let kept = self.kept.lock();
        let names: Vec<_> = kept.iter().map(|(name, _)| name.as_str()).collect();
        let copies: io::Result<_> = kept.iter().map(|(_, socket)| socket.try_clone()).collect();
        Ok((names.join(":"), copies?))
    }
}

/// systemd binds a bare port on every address of both families.
fn is_same(a: SocketAddr, b: SocketAddr) -> bool {
    a == b || a.port() == b.port() && a.ip().is_unspecified() && b.ip().is_unspecified()
}
