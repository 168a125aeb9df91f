//! `tindra edge`: an edge proxy that follows a cluster's view.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tindra_daemon::{DataDir, Inheritance, LOOPBACK, Port, Service, Sockets, disk::Disk, log};
use tindra_edge::{ClusterEdge, Following, Placement, Tls};
use tindra_net::Endpoint;
use tindra_protocol::fleet::Role;
use tokio::{net::TcpListener, time::sleep};

use super::join;
use crate::{
    flag::{self, Kind, Time, host_and_port, settings},
    server_flags::{EdgeFlags, EgressFlags, MonitorFlags, TlsFlags},
    settings::File,
};

const USUAL_PORT: u16 = 8080;

#[derive(clap::Args)]
#[command(mut_arg("region", |arg| arg.env("TINDRA_REGION").value_parser(crate::flag::label)))]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags, with underscores, and whose [placement] table tunes placement
    file: Option<PathBuf>,
    /// Where to take calls from agents and the control plane [default: a free port on the address that leads there]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    internal_listen: Option<SocketAddr>,
    /// Where they reach that port, if not at the address listened on
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: Option<Endpoint>,
    /// How long to keep accepting after /readyz has begun to fail, for a load balancer to notice
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = Time::parse)]
    leave_delay: Duration,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: join::ClusterFlags,
    #[command(flatten)]
    egress: EgressFlags,
    #[command(flatten)]
    monitor: MonitorFlags,
}

/// What `edge` and `up` share.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Settings {
    /// Where to serve plain HTTP [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    listen: Option<SocketAddr>,
    /// How long requests in progress may hold up a shutdown
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = Time::parse)]
    pub(super) shutdown_grace: Duration,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    pub(super) edge: EdgeFlags,
    #[command(flatten)]
    pub(super) view: ViewFlags,
}

settings! {
    ViewFlags, "View", Following = Following::default();
    /// The longest that a poll waits for a new view
    poll_wait: Time => poll_wait,
    /// How long views must stay near-empty to be believed
    view_doubt: Time => doubt,
    /// How long a deploy that cannot be fetched keeps its view from counting as applied
    fetch_patience: Time => fetch_timeout,
    /// Unused files are removed after one or two of these
    sweep_interval: Time => sweep_interval,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tables {
    placement: Placement,
}

pub(crate) fn run(typed: &Flags) -> Result<()> {
    typed.monitor.set_log_format();
    let file = File::read(typed.file.as_deref())?;
    let (flags, tables): (Flags, Tables) = (file.flags("edge", &["placement"])?, file.parse()?);
    flags.monitor.set_log_format();
    log::limit_repeats();
    let mut inheritance = Inheritance::receive()?;
    let data = flags.cluster.data_dir(inheritance.folder.take(), Role::Edge)?;
    tindra_daemon::run_childless(async |mut stop| {
        let mut restarts = tindra_daemon::restarts()?;
        let mut service = Service::start(inheritance, flags.monitor.metrics_listen)?;
        let started = stop.or(start(&flags, tables, &data, &mut service)).await;
        let Some(node) = started.transpose()? else { return Ok(()) };
        let replaced = stop.or(async {
            loop {
                restarts.recv().await;
                tracing::info!("Starting a successor");
                match service.hand_over(&data).await {
                    Ok(()) => return,
                    Err(error) => tracing::error!("cannot restart, and will go on: {error:#}"),
                }
            }
        });
        let grace = flags.settings.shutdown_grace;
        if replaced.await.is_some() {
            stop.or(node.make_way(grace)).await;
        } else {
            tracing::info!("Draining");
            service.stopping();
            stop.or(async {
                sleep(flags.leave_delay).await;
                node.shut_down(grace).await;
            })
            .await;
        }
        Ok(())
    })
}

async fn start(
    flags: &Flags,
    tables: Tables,
    data: &DataDir,
    service: &mut Service,
) -> Result<ClusterEdge> {
    service.monitor.add(Disk(data.path().into()));
    let ports = Ports::bind(&flags.settings, data, &service.sockets)?;
    let member = flags.cluster.member(Role::Edge, data).await?;
    // Each process has a port of its own for this, so that its requests' callbacks reach it as it drains.
    let port = Port { data, name: "edge" };
    let (given, advertise) = (flags.internal_listen, flags.advertise.as_ref());
    let (listener, endpoint) = if service.is_taking_over() {
        port.listen_beside_predecessor(given, advertise, member.control()).await?
    } else {
        port.listen_to_cluster(given, advertise, member.control()).await?
    };
    let (http, https) = ports.urls()?;
    let line = json!({
        "name": member.name(),
        "edge": http,
        "https": https,
        "internal": endpoint.to_string(),
        "metrics": service.metrics,
    });

    let config = flags.settings.edge.config(data, endpoint, &flags.egress)?;
    let config = tindra_edge::Config { placement: tables.placement, ..config };
    let following = flags.settings.view.apply(Following::default());
    let mut node =
        ClusterEdge::start(member, data, listener, config, following, None, &service.monitor)
            .await?;
    node.ready().await;
    node.open(ports.http, ports.https).await?;
    service.serving();
    log::print_serving(line);
    Ok(node)
}

/// Where visitors come. They wait to be accepted until the edge has something to serve.
pub(super) struct Ports {
    pub(super) http: TcpListener,
    pub(super) https: Option<(TcpListener, Tls)>,
}

impl Ports {
    pub(super) fn bind(settings: &Settings, data: &DataDir, sockets: &Sockets) -> Result<Self> {
        let https = |address| anyhow::Ok((sockets.at("https", address)?, settings.tls.load(data)?));
        let https = settings.tls.tls_listen.map(https).transpose()?;
        let http = sockets.at_or("http", settings.listen, || {
            Port { data, name: "http" }.listen(settings.listen, LOOPBACK, USUAL_PORT)
        })?;
        Ok(Self { http, https })
    }

    pub(super) fn urls(&self) -> Result<(String, Option<String>)> {
        let https = self.https.as_ref().map(|(listener, _)| listener.local_addr()).transpose()?;
        Ok((format!("http://{}", self.http.local_addr()?), https.map(|at| format!("https://{at}"))))
    }
}
