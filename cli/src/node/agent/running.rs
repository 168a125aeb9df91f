//! An agent as a member of its cluster, from its start to its end.

use std::time::Duration;

use anyhow::Result;
use tindra_agent::{Agent, Config};
use tindra_net::{Endpoint, Listener, unix_millis};
use tindra_cluster::{Heartbeats, Member, Shipper};
use tindra_protocol::{
    SiteName,
    fleet::{Heartbeat, IsolationKind, NodeLoad, Role},
    guest::LogLine,
};
use tokio::{net::TcpListener, task::JoinSet};

use super::Settings;
use crate::server::{
    blocking,
    data_dir::DataDir,
    flags::EgressFlags,
    isolation,
    monitor::{Membership, Monitor},
};

/// Where an agent stands in its cluster, and how it takes calls.
pub(in crate::node) struct Place {
    pub(in crate::node) listener: TcpListener,
    pub(in crate::node) endpoint: Endpoint,
    pub(in crate::node) region: String,
    pub(in crate::node) fleet: String,
    pub(in crate::node) weight: u32,
    pub(in crate::node) workers: usize,
    /// Other machines can reach what it serves.
    pub(in crate::node) faces_network: bool,
}

pub(in crate::node) struct AgentNode {
    /// The first heartbeat.
    pub(in crate::node) beat: Heartbeat,
    shipper: Shipper,
    agent: Agent,
    pub(in crate::node) heartbeats: Heartbeats,
    _tasks: JoinSet<()>,
}

impl AgentNode {
    /// Returns once it serves, which does not wait for the control plane.
    pub(in crate::node) async fn start(
        member: Member,
        data: &DataDir,
        place: Place,
        settings: &Settings,
        egress: &EgressFlags,
        monitor: &Monitor,
    ) -> Result<Self> {
        let mut tasks = JoinSet::new();
        tasks.spawn(member.clone().keep_renewing());
        let (choice, deno, images) =
            (settings.isolation.clone(), settings.deno.clone(), data.blobs());
        let no_fallback = match place.faces_network {
            _ if data.has_run_microvms() => Some("this server has run microVMs"),
            true => Some("this server faces the network"),
            false => None,
        };
        let (chosen, release) = blocking(move || {
            let init = isolation::init_program()?;
            let chosen = isolation::choose(&choice, init.clone(), no_fallback)?;
            let deno = tindra_images::deno(deno.as_deref())?;
            Ok((chosen, tindra_images::release(&deno, &init, &images)?))
        })
        .await?;

        let shipper = Shipper::start(member.link().clone());
        let start = |isolation| {
            let outbox = shipper.outbox();
            let region = Some(place.region.clone());
            let credentials = Some(member.credentials().clone());
            Agent::start(
                Config {
                    credentials,
                    region,
                    workers: place.workers,
                    ..settings.config(data, isolation, egress)
                },
                move |site: &SiteName, line: LogLine| outbox.log(site, line),
            )
        };
        let agent = match (start(chosen.isolation).await, chosen.fallback) {
            (Err(error), Some(fallback)) => {
                let error = anyhow::Error::new(error);
                tracing::info!(
                    "Isolation: process after all, because Firecracker failed: {error:#}"
                );
                start(fallback).await?
            }
            (started, _) => started?,
        };
        if agent.isolation() == IsolationKind::Firecracker {
            data.note_microvms()?;
        }

        let callers: &[Role] = &[Role::Edge, Role::Control];
        let [listener] = Listener::mutual_tls(place.listener, member.credentials(), [callers]);
        let (serving, measured) = (agent.clone(), agent.clone());
        tasks.spawn(async move { serving.serve(listener).await });
        _ = monitor.agent.set(agent.clone());
        let (link, outbox) = (member.link().clone(), shipper.outbox());
        monitor.members.lock().push(Membership { role: Role::Agent, link, outbox, views: None });

        let beat = Heartbeat {
            id: member.name().into(),
            region: place.region,
            fleet: place.fleet,
            endpoint: place.endpoint.to_string(),
            weight: place.weight,
            release,
            started_at: unix_millis(),
            isolation: Some(agent.isolation()),
            load: NodeLoad::default(),
            draining: false,
            leaving: false,
        };
        let load = move || measured.load();
        let heartbeats = Heartbeats::start(member.link().clone(), beat.clone(), data.blobs(), load);
        Ok(Self { beat, shipper, agent, heartbeats, _tasks: tasks })
    }

    /// Leaves the view, gives edges `delay` to hear of it, and only then refuses work.
    pub(in crate::node) async fn shut_down(self, delay: Duration) {
        tracing::info!("Draining");
        if self.heartbeats.drain().await {
            tokio::time::sleep(delay).await;
        }
        self.agent.shutdown().await;
        tokio::join!(self.shipper.flush(), self.heartbeats.leave());
    }
}
