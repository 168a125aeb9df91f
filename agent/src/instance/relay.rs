//! An instance's way out: DNS, and TCP to the addresses that the egress policy allows.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tindra_net::{
    DialError, Lines, SocketListener, error_chain,
    relay::{read_frame, splice, write_frame},
};
use tindra_protocol::guest::{Level, Relay};
use tokio::{io::BufReader, net::UnixStream, sync::Semaphore, task::JoinSet, time::timeout};

use crate::{dns::Transport, quota::Quota, service::Service, state::AgentState};

/// DNS exchanges, and connections that have not yet said what they want, beyond the connection limit.
const MAX_OTHER_RELAYS: usize = 128;
const MAX_FIRST_LINE_BYTES: usize = 256;
const DNS_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const NOTICES_PER_SECOND: u32 = 10;

struct Way {
    node: Arc<AgentState>,
    service: Arc<Service>,
    connections: Semaphore,
    notices: Mutex<Quota>,
}

pub(super) async fn serve(listener: SocketListener, node: Arc<AgentState>, service: Arc<Service>) {
    let limit = service.spec.limits.connections as usize;
    let notices = Quota::new(NOTICES_PER_SECOND, Instant::now()).into();
    let way = Arc::new(Way { node, service, connections: Semaphore::new(limit), notices });
    let mut relays = JoinSet::new();
    loop {
        tokio::select! {
            stream = listener.accept(), if relays.len() < limit + MAX_OTHER_RELAYS => {
                relays.spawn(way.clone().relay(stream));
            }
            Some(_) = relays.join_next() => {}
        }
    }
}

impl Way {
    async fn relay(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let mut lines = Lines::new(stream, MAX_FIRST_LINE_BYTES);
        match serde_json::from_slice(&lines.next().await?.unwrap_or_default())? {
            Relay::Tcp { to } => self.connect(to, lines.into_inner()).await,
            Relay::Dns => self.resolve(lines.into_inner(), Transport::Tcp).await,
            Relay::DnsOverUdp => self.resolve(lines.into_inner(), Transport::Udp).await,
        }
    }

    async fn connect(&self, to: SocketAddr, guest: BufReader<UnixStream>) -> io::Result<()> {
        let Ok(_slot) = self.connections.try_acquire() else {
            let limit = self.service.spec.limits.connections;
            return self.refuse(
                "over_limit",
                format!("not connecting to {to}: {limit} are open, the limit"),
            );
        };
        match self.node.egress.connect(to).await {
            Ok(remote) => {
                self.node.metrics.connections.count("opened");
                splice(remote, guest, || {}).await
            }
            Err(error @ DialError::Denied(_)) => self.refuse("denied", error.to_string()),
            Err(error) => self.refuse("failed", error_chain(&error)),
        }
    }

    /// The function sees only a connection that was reset, so its log says why.
    fn refuse(&self, outcome: &'static str, why: String) -> io::Result<()> {
        self.node.metrics.connections.count(outcome);
        if self.notices.lock().spend(1, Instant::now()) {
            self.node.tell_owner(&self.service, Level::Warn, why);
        }
        Ok(())
    }

    async fn resolve(
        &self,
        mut guest: BufReader<UnixStream>,
        transport: Transport,
    ) -> io::Result<()> {
        loop {
            let query = timeout(DNS_IDLE_TIMEOUT, read_frame(&mut guest)).await??;
            let within_quota = self.service.dns_quota.lock().spend(1, Instant::now());
            let answered = self.node.dns.answer(&query, transport, within_quota).await;
            let (reply, outcome) = answered.ok_or(io::ErrorKind::InvalidData)?;
            self.node.metrics.dns_queries.count(outcome);
            write_frame(&mut guest, &reply).await?;
        }
    }
}
