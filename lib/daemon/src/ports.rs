//! Chooses the addresses that an operator has left open.
//!
//! A port that was chosen is chosen again after a restart if it is free. So URLs stay the same, and edges
//! find a restarted agent without the control plane.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use tindra_net::Endpoint;
use tokio::{
    net::{TcpListener, UdpSocket, lookup_host},
    time::timeout,
};

use crate::{data_dir::DataDir, sockets::listen};

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// One of a command's ports.
pub struct Port<'a> {
    pub data: &'a DataDir,
    pub name: &'static str,
}

impl Port<'_> {
    /// At `given`, or else on `ip`: the last port, the `usual` one or any. Only `given` can fail for being
    /// taken.
    pub fn listen(&self, given: Option<SocketAddr>, ip: IpAddr, usual: u16) -> Result<TcpListener> {
        if let Some(address) = given {
            return listen(address);
        }
        let mut ports = self.last().map(|last| last.port()).into_iter().chain([usual]);
        let free = ports.find_map(|port| listen((ip, port).into()).ok());
        let listener = free.map_or_else(|| listen((ip, 0).into()), Ok)?;
        if let Err(error) = fs::write(self.file(), listener.local_addr()?.to_string()) {
            tracing::warn!("the next start may choose another port: {error}");
        }
        Ok(listener)
    }

    /// For calls from other nodes, with where they are told to call. What the operator has not said is taken
    /// from this machine's route to the control plane, which is loopback if that runs here.
    pub async fn listen_to_cluster(
        &self,
        given: Option<SocketAddr>,
        advertise: Option<&Endpoint>,
        control: &[Endpoint],
    ) -> Result<(TcpListener, Endpoint)> {
        if let Some((address, advertise)) = given.zip(advertise) {
            return Ok((listen(address)?, advertise.clone()));
        }
        let ip = match given.map(|address| address.ip()).filter(|ip| !ip.is_unspecified()) {
            Some(ip) => ip,
            None => own_ip(control).await.or(self.last().map(|last| last.ip())).context(
                "there is no route to the control plane to tell this machine's address by, so give one",
            )?,
        };
        let listener = self.listen(given, ip, 0)?;
        let own = SocketAddr::new(ip, listener.local_addr()?.port());
        Ok((listener, advertise.cloned().unwrap_or_else(|| own.into())))
    }

    /// As [`Self::listen_to_cluster`], while the process before this one may still have the `given` port.
    /// Then it takes the next, so successive processes alternate between the two.
    pub async fn listen_beside_predecessor(
        &self,
        given: Option<SocketAddr>,
        advertise: Option<&Endpoint>,
        control: &[Endpoint],
    ) -> Result<(TcpListener, Endpoint)> {
        let first = self.listen_to_cluster(given, advertise, control).await;
        let next = given.and_then(|at| Some(SocketAddr::new(at.ip(), at.port().checked_add(1)?)));
        if first.is_ok() || next.is_none() {
            return first;
        }
        let shifted = |endpoint: &Endpoint| {
            let text = endpoint.to_string();
            let (host, port) = text.rsplit_once(':')?;
            format!("{host}:{}", port.parse::<u16>().ok()?.checked_add(1)?).parse::<Endpoint>().ok()
        };
        let advertise = advertise.map(|at| shifted(at).context("--advertise has no next port"));
        let second = self.listen_to_cluster(next, advertise.transpose()?.as_ref(), control).await;
        second.context("a handover needs the port of --internal-listen or the next one to be free")
    }

    fn last(&self) -> Option<SocketAddr> {
        fs::read_to_string(self.file()).ok()?.parse().ok()
    }

    fn file(&self) -> std::path::PathBuf {
        self.data.state().join(format!("{}.address", self.name))
    }
}

/// Connecting a UDP socket looks up the route, and sends nothing.
async fn own_ip(control: &[Endpoint]) -> Option<IpAddr> {
    let toward = async |replica: &Endpoint| {
        let found = timeout(LOOKUP_TIMEOUT, lookup_host(replica.to_string())).await.ok()?.ok()?;
        let to = found.min_by_key(SocketAddr::is_ipv6)?;
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(to).await.ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    for replica in control {
        if let Some(ip) = toward(replica).await {
            return Some(ip);
        }
    }
    None
}
