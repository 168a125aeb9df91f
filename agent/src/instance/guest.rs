//! The control conversation with an instance: boot, handshake, and parking for a snapshot.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::Request;
use tindra_net::{Lines, Mux, body};
use tindra_protocol::{
    Digest, ErrorCode,
    guest::{Load, MAX_LINE_BYTES, Order, Port, Report, Start, WARM_UP_PATH, to_line},
};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinSet,
    time::timeout,
};

use super::{Listeners, callbacks, channel::InvokePort, relay};
use crate::{
    failure::Failure,
    isolation::{Exit, Machine},
    quota::Quota,
    service::Service,
    state::AgentState,
};

const WARM_UP_REQUESTS: usize = 2;
const MAX_WARM_UP_BYTES: usize = 1 << 20;
/// What a log line costs beyond its bytes, so that a flood of empty lines is a flood too.
const LOG_LINE_OVERHEAD: u32 = 200;
/// How long after its channel closes a machine's process may take to end.
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Guest {
    pub(crate) machine: Machine,
    pub(super) link: Arc<Mux<InvokePort>>,
    node: Arc<AgentState>,
    reports: Lines<OwnedReadHalf>,
    orders: OwnedWriteHalf,
    log_quota: Quota,
    /// Not accepted from until the guest has a service.
    listeners: Option<Listeners>,
    service: Option<Arc<Service>>,
    servers: JoinSet<()>,
}

impl Guest {
    /// Waits for a machine that began to boot at `began`, until its server listens.
    pub(crate) async fn boot(
        node: &Arc<AgentState>,
        machine: Machine,
        listeners: Listeners,
        began: Instant,
    ) -> Result<Self> {
        let output = machine.output.clone();
        let boot = async {
            let control = tokio::select! {
                control = listeners.boot.accept() => control,
                _ = machine.exited() => bail!("the instance ended as it booted"),
            };
            node.metrics.boot.record(began.elapsed());
            let mut guest = Self::new(node, machine, listeners, control);
            match guest.next_report().await {
                Ok(Report::Listening { .. }) => node.metrics.first_port.record(began.elapsed()),
                Ok(other) => bail!("the instance said {other:?} as it booted"),
                Err(failure) => bail!("the instance ended as it booted: {failure}"),
            }
            Ok(guest)
        };
        let booted = timeout(node.config.timeouts.start, boot).await;
        match booted.context("the instance did not boot within the start timeout").flatten() {
            Ok(guest) => Ok(guest),
            Err(error) => Err(output.explain(error).await),
        }
    }

    /// Reaches init in a machine that has just been restored.
    pub(crate) async fn resume(
        node: &Arc<AgentState>,
        machine: Machine,
        listeners: Listeners,
    ) -> Result<Self> {
        let control =
            timeout(node.config.timeouts.start, machine.channel.connect(Port::Control)).await;
        let control =
            control.map_err(Into::into).flatten().context("the restored guest is silent")?;
        Ok(Self::new(node, machine, listeners, control))
    }

    fn new(
        node: &Arc<AgentState>,
        machine: Machine,
        listeners: Listeners,
        control: UnixStream,
    ) -> Self {
        let (reports, orders) = control.into_split();
        Self {
            link: Arc::new(Mux::new(InvokePort::new(machine.channel.clone()))),
            machine,
            node: node.clone(),
            reports: Lines::new(reports, MAX_LINE_BYTES),
            orders,
            log_quota: Quota::new(node.config.log_bytes_per_second, Instant::now()),
            listeners: Some(listeners),
            service: None,
            servers: JoinSet::new(),
        }
    }

    /// Has the platform code run its paths, so that the first visitor does not pay for compiling them.
    pub(crate) async fn warm_up(&mut self) -> Result<()> {
        let limit = self.node.config.timeouts.start;
        let requests = async {
            for _ in 0..WARM_UP_REQUESTS {
                let request = Request::get(WARM_UP_PATH).body(Bytes::new())?;
                let response = self.link.send(request).await?;
                ensure!(response.status().is_success(), "it answered {}", response.status());
                let body = body::collect(response.into_body(), MAX_WARM_UP_BYTES).await;
                body.map_err(anyhow::Error::from_boxed)?;
                // A snapshot must hold no connection, and requests come on the workers' own.
                self.link.close_idle();
                // The handshake will come this way.
                self.order(&Order::Ping).await;
                ensure!(matches!(self.next_report().await?, Report::Pong), out_of_turn());
            }
            self.link.peer().open_spare().await;
            Ok(())
        };
        let warmed = timeout(limit, requests).await;
        warmed.map_err(Into::into).flatten().context("the instance failed its warm-up")
    }

    /// Makes this guest `service`'s, and gives it time, entropy and a name. With `load`, it also imports the
    /// functions; without, its snapshot holds them.
    pub(crate) async fn handshake(
        &mut self,
        service: &Arc<Service>,
        load: Option<Load>,
    ) -> Result<()> {
        let listeners = self.listeners.take().context("the guest already has a service")?;
        let Listeners { callback, http_callback, .. } = listeners;
        self.servers.spawn(callbacks::serve(
            callback,
            http_callback,
            self.node.clone(),
            service.id,
        ));
        self.servers.spawn(relay::serve(listeners.relay, self.node.clone(), service.clone()));
        self.service = Some(service.clone());

        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).map_err(|error| anyhow!("no entropy: {error}"))?;
        let time = SystemTime::UNIX_EPOCH.elapsed()?.as_micros().try_into()?;
        let (instance, loads) = (self.machine.name.clone(), load.is_some());
        self.order(&Order::Start(Start {
            time,
            entropy: Digest::from_bytes(entropy),
            instance,
            load,
        }))
        .await;

        let timeouts = self.node.config.timeouts;
        let limit = if loads { timeouts.load } else { timeouts.start };
        let link = self.link.clone();
        // The first request's connection is made meanwhile. Nothing is sent on it before the answer.
        let answer = async { tokio::join!(self.next_report(), link.peer().open_spare()).0 };
        let failure = match timeout(limit, answer).await {
            Ok(Ok(Report::Ready)) => return Ok(()),
            Ok(Ok(Report::LoadFailed { message })) => Failure::new(ErrorCode::LoadFailed, message),
            Ok(Ok(_)) => out_of_turn(),
            Ok(Err(failure)) => failure,
            Err(_) => {
                Failure::new(ErrorCode::LoadTimeout, format!("still loading after {limit:?}"))
            }
        };
        // With nothing to import, the fault is the snapshot's.
        ensure!(loads, "the restored guest failed its handshake: {failure}");
        Err(failure.into())
    }

    /// Brings the guest to rest with no connection open, or gives the reason why it may not be cloned.
    pub(crate) async fn park(&mut self) -> Result<Result<(), String>> {
        drop(self.link.peer().take_spare());
        self.order(&Order::Park).await;
        let limit = self.node.config.timeouts.start;
        let park = async {
            match self.next_report().await? {
                Report::Parked => {}
                Report::Unparkable { reason } => return Ok(Err(reason)),
                _ => bail!(out_of_turn()),
            }
            ensure!(self.reports.next().await?.is_none(), out_of_turn());
            self.servers.shutdown().await;
            Ok(Ok(()))
        };
        timeout(limit, park).await.context("the guest did not come to rest")?
    }

    /// A guest that does not take an order shows it by not answering, which is handled there.
    pub(super) async fn order(&mut self, order: &Order) {
        _ = timeout(self.node.config.timeouts.busy, self.orders.write_all(&to_line(order))).await;
    }

    /// The next report that is not a log line, or why there will be none. Cancelling it loses nothing.
    pub(super) async fn next_report(&mut self) -> Result<Report, Failure> {
        let crashed = |cause: &str| Failure::new(ErrorCode::InstanceCrashed, cause);
        loop {
            let Ok(Some(line)) = self.reports.next().await else {
                return Err(self.vanished().await);
            };
            let cost =
                u32::try_from(line.len()).unwrap_or(u32::MAX).saturating_add(LOG_LINE_OVERHEAD);
            if !self.log_quota.spend(cost, Instant::now()) {
                let limit = self.node.config.log_bytes_per_second;
                return Err(Failure::new(
                    ErrorCode::LogLimit,
                    format!("over {limit} bytes of log a second"),
                ));
            }
            match Report::from_line(&line).map_err(|bad| crashed(&bad.to_string()))? {
                Report::Log(line) => match &self.service {
                    Some(service) => self.node.log(service, line),
                    None => self.machine.output.push(&line.message),
                },
                Report::Exited { memory: true, .. } => {
                    return Err(out_of_memory());
                }
                Report::Exited { cause, .. } => {
                    return Err(crashed(&format!("the runtime ended with {cause}")));
                }
                report => return Ok(report),
            }
        }
    }

    /// Init reports the runtime's end, so the whole machine has gone.
    async fn vanished(&self) -> Failure {
        if timeout(EXIT_WAIT, self.machine.exited()).await == Ok(Exit::OutOfMemory) {
            return out_of_memory();
        }
        if self.service.is_some() {
            let (output, gone) =
                (self.machine.output.clone(), anyhow!("instance {} has gone", self.machine.name));
            tokio::spawn(async move { tracing::warn!("{}", output.explain(gone).await) });
        }
        Failure::new(ErrorCode::InstanceCrashed, "the instance ended")
    }
}

fn out_of_memory() -> Failure {
    Failure::new(ErrorCode::MemoryLimit, "the instance ran out of memory")
}

pub(super) fn out_of_turn() -> Failure {
    Failure::new(ErrorCode::InstanceCrashed, "the instance spoke out of turn")
}
