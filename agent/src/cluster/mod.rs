//! The agent's side of the control plane: it registers, sends heartbeats, and ships the sites' logs.

mod heartbeat;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use futures_util::future::BoxFuture;
use tindra_cluster::{ControlClient, Member, MemberMetrics, Shipper};
use tindra_daemon::{DataDir, Metrics, Monitor, Monitored, blocking};
use tindra_net::{Endpoint, Listener, unix_millis};
use tindra_protocol::{
    SiteName,
    fleet::{DEFAULT_FLEET, Heartbeat, IsolationKind, NodeLoad, Role},
    guest::LogLine,
};
use tokio::{net::TcpListener, task::JoinSet};

use self::heartbeat::Heartbeats;
use crate::{Agent, Config, Isolation, IsolationChoice, init_program};

/// What an agent is to its cluster, and what it runs functions with.
pub struct NodeSettings {
    pub listener: TcpListener,
    pub endpoint: Endpoint,
    pub region: String,
    /// `None` stands for whichever serves.
    pub fleet: Option<String>,
    pub weight: u32,
    pub isolation: IsolationChoice,
    pub deno: Option<PathBuf>,
    pub node: Option<PathBuf>,
    /// Other machines can reach what it serves.
    pub faces_network: bool,
    /// An edge runs in this process. It can use other nodes, so it alone decides readiness.
    pub beside_edge: bool,
}

/// An agent as a member of its cluster, from its start to its end.
pub struct ClusterAgent {
    /// The first heartbeat.
    pub beat: Heartbeat,
    shipper: Shipper,
    pub agent: Agent,
    heartbeats: Heartbeats,
    _tasks: JoinSet<()>,
}

impl ClusterAgent {
    /// Returns once it serves, which does not wait for the control plane.
    pub async fn start(
        member: Member,
        data: &DataDir,
        settings: NodeSettings,
        config: impl Fn(Isolation) -> Config,
        monitor: &Monitor,
    ) -> Result<Self> {
        let mut tasks = JoinSet::new();
        tasks.spawn(member.clone().keep_renewing());
        let (choice, images) = (settings.isolation.clone(), data.objects());
        let (deno, node) = (settings.deno.clone(), settings.node.clone());
        let no_fallback = match settings.faces_network {
            _ if data.has_run_microvms() => Some("this server has run microVMs"),
            true => Some("this server faces the network"),
            false => None,
        };
        let (chosen, release) = blocking(move || {
            let init = init_program()?;
            let chosen = choice.choose(init.clone(), no_fallback)?;
            let deno = tindra_images::deno(deno.as_deref())?;
            let mut release = tindra_images::release(&deno, &init, &images)?;
            match tindra_images::node_image(node.as_deref(), &init, &images) {
                Ok(image) => release.node = Some(image),
                // Sites with edge functions alone must not depend on a download.
                Err(error) if node.is_none() => {
                    let error = anyhow::Error::new(error);
                    tracing::warn!("this node runs no serverless functions: {error:#}");
                }
                Err(error) => return Err(error.into()),
            }
            if release.node.is_some() {
                match tindra_images::transformer_image(&deno, &images) {
                    Ok(image) => release.transformer = Some(image),
                    Err(error) => tracing::warn!("this node transforms no images: {error}"),
                }
            }
            Ok((chosen, release))
        })
        .await?;

        let shipper = Shipper::start(member.client().clone());
        let config = |isolation| Config {
            credentials: Some(member.credentials().clone()),
            region: Some(settings.region.clone()),
            ..config(isolation)
        };
        let outbox = shipper.outbox();
        let logs = move |site: &SiteName, line: LogLine| outbox.log(site, line);
        let agent = Agent::start_checked(chosen, release, data.objects(), config, logs).await?;
        if agent.isolation() == IsolationKind::Firecracker {
            data.note_microvms()?;
        }

        let callers: &[Role] = &[Role::Edge, Role::Control];
        let [listener] = Listener::mutual_tls(settings.listener, member.credentials(), [callers]);
        let (serving, measured) = (agent.clone(), agent.clone());
        tasks.spawn(async move { serving.serve(listener).await });
        monitor.add(agent.clone());
        let client = member.client().clone();
        let metrics = MemberMetrics::new(Role::Agent, client.clone(), shipper.outbox());
        monitor.add(Membership { metrics, client, beside_edge: settings.beside_edge });

        let beat = Heartbeat {
            id: member.name().into(),
            region: settings.region,
            any_fleet: settings.fleet.is_none(),
            fleet: settings.fleet.unwrap_or_else(|| DEFAULT_FLEET.into()),
            endpoint: settings.endpoint.to_string(),
            weight: settings.weight,
            release,
            started_at: unix_millis(),
            isolation: Some(agent.isolation()),
            load: NodeLoad::default(),
            draining: false,
            leaving: false,
        };
        let load = move || measured.load();
        let heartbeats =
            Heartbeats::start(member.client().clone(), beat.clone(), data.objects(), load);
        Ok(Self { beat, shipper, agent, heartbeats, _tasks: tasks })
    }

    /// Returns once the control plane has the node and its images.
    pub async fn registered(&self) {
        self.heartbeats.registered().await;
    }

    /// Leaves the view, gives edges `delay` to hear of it, and only then refuses work.
    pub async fn shut_down(self, delay: Duration) {
        tracing::info!("Draining");
        if self.heartbeats.drain().await {
            tokio::time::sleep(delay).await;
        }
        self.agent.shutdown().await;
        tokio::join!(self.shipper.flush(), self.heartbeats.leave());
    }
}

struct Membership {
    metrics: MemberMetrics,
    client: ControlClient,
    beside_edge: bool,
}

impl Monitored for Membership {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async { self.metrics.collect(metrics) })
    }

    /// An agent that has lost its control plane still serves, and so is still ready.
    fn readiness(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async {
            match self.client.status() {
                _ if self.beside_edge => Ok(()),
                status if status.is_decommissioned() => Err("the agent is decommissioned".into()),
                status if status.answered_at().is_none() => {
                    Err("the agent has not registered".into())
                }
                _ => Ok(()),
            }
        })
    }
}
