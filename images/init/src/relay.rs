//! Hands the instance's DNS queries and TCP connections to the agent, which decides what they may reach.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use socket2::SockRef;
use tindra_net::relay::{read_frame, splice, write_frame};
use tindra_protocol::guest::{self, Port, RESOLVER, to_line};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream, UdpSocket, UnixStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::{capture, channel::Channel};

const CAPTURE_PORT: u16 = 1;
const DNS_PORT: u16 = 53;
/// Connections and queries at once. Firecracker's vsock carries 1,023 in all.
const MAX_RELAYS: usize = 768;
/// Before a snapshot, connections are closed once no byte has moved for this long.
const QUIET: Duration = Duration::from_millis(250);
/// A connection that is still busy after this long is closed all the same.
const MAX_QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Relays {
    channel: Channel,
    state: Arc<Mutex<State>>,
}

struct State {
    /// `None` between a snapshot and its handshake, when clones would send the same bytes.
    running: Option<JoinSet<io::Result<()>>>,
    last_moved: Instant,
}

impl Relays {
    /// Begins to capture. Nothing is relayed until [`Self::open`].
    pub(crate) async fn start(channel: Channel) -> Result<Self> {
        capture::redirect_tcp_to(CAPTURE_PORT)?;
        let state = Arc::new(Mutex::new(State { running: None, last_moved: Instant::now() }));
        let relays = Self { channel, state };
        tokio::spawn(relays.clone().serve_dns(UdpSocket::bind((RESOLVER, DNS_PORT)).await?));
        tokio::spawn(
            relays.clone().serve_tcp(TcpListener::bind((Ipv4Addr::LOCALHOST, CAPTURE_PORT)).await?),
        );
        if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, CAPTURE_PORT)).await {
            tokio::spawn(relays.clone().serve_tcp(listener));
        }
        Ok(relays)
    }

    pub(crate) fn open(&self) {
        self.with(|state| _ = state.running.get_or_insert_default());
    }

    /// Lets transfers finish, closes every connection and refuses new ones.
    pub(crate) async fn close(&self) {
        let give_up = Instant::now() + MAX_QUIET_WAIT;
        while self.running() > 0 {
            let quiet = self.with(|state| state.last_moved + QUIET).min(give_up);
            if quiet <= Instant::now() {
                break;
            }
            sleep_until(quiet).await;
        }
        let any = self.running() > 0;
        self.with(|state| state.running = None);
        if any {
            // The runtime must see its pooled connections end, or each clone would try one of them first.
            sleep(QUIET).await;
        }
    }

    fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.state.lock().expect("init has one thread"))
    }

    fn running(&self) -> usize {
        self.with(|state| {
            state.running.as_mut().map_or(0, |running| {
                while running.try_join_next().is_some() {}
                running.len()
            })
        })
    }

    fn spawn(&self, relay: impl Future<Output = io::Result<()>> + Send + 'static) {
        if self.running() < MAX_RELAYS {
            self.with(|state| {
                state.last_moved = Instant::now();
                state.running.as_mut().map(|running| running.spawn(relay));
            });
        }
    }

    async fn dial(&self, relay: guest::Relay) -> io::Result<UnixStream> {
        let mut agent = self.channel.connect(Port::Relay).await?;
        agent.write_all(&to_line(&relay)).await?;
        Ok(agent)
    }

    async fn serve_tcp(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.spawn(self.clone().relay_tcp(stream)),
                Err(_) => sleep(QUIET).await,
            }
        }
    }

    async fn relay_tcp(self, mut stream: TcpStream) -> io::Result<()> {
        let socket = SockRef::from(&stream);
        let to = socket.original_dst_v4().or_else(|_| socket.original_dst_v6())?;
        let to = to.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        stream.set_nodelay(true)?;
        if to == SocketAddr::from((RESOLVER, DNS_PORT)) {
            let mut agent = self.dial(guest::Relay::Dns).await?;
            return copy_bidirectional(&mut stream, &mut agent).await.map(drop);
        }
        let agent = self.dial(guest::Relay::Tcp { to }).await?;
        splice(stream, agent, || self.with(|state| state.last_moved = Instant::now())).await
    }

    async fn serve_dns(self, socket: UdpSocket) {
        let socket = Arc::new(socket);
        let mut buffer = [0; 1500];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
            let (relays, socket, query) = (self.clone(), socket.clone(), buffer[..length].to_vec());
            self.spawn(async move {
                let mut agent = relays.dial(guest::Relay::DnsOverUdp).await?;
                write_frame(&mut agent, &query).await?;
                socket.send_to(&read_frame(&mut agent).await?, client).await.map(drop)
            });
        }
    }
}
