//! `tindra edge`: an edge proxy that follows a cluster's view.

mod follow;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tindra_edge::{Edge, Placement, Tls};
use tindra_net::{Endpoint, Listener};
use tindra_node::{Certificates, Follower, Following, Link, Member, Vault, unix_millis};
use tindra_protocol::fleet::{EdgeReport, Role};
use tokio::{net::TcpListener, task::JoinSet};

use self::follow::{Followed, Shown};
use super::{
    addresses::{LOOPBACK, Port, host_and_port},
    file::File,
    join,
};
use crate::{
    console,
    flag::{self, Kind, Time, settings},
    server::{
        self,
        data_dir::DataDir,
        flags::{EdgeFlags, EgressFlags, TlsFlags},
        listeners::listen,
    },
};

const USUAL_PORT: u16 = 8080;

#[derive(clap::Args)]
#[command(mut_arg("region", |arg| arg.env("TINDRA_REGION").value_parser(super::label)))]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags, with underscores, and whose [placement] table tunes placement
    file: Option<PathBuf>,
    /// Where to take calls from agents and the control plane [default: a free port on the address that leads there]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    internal_listen: Option<SocketAddr>,
    /// Where they reach that port, if not at the address listened on
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, requires = "internal_listen")]
    advertise: Option<Endpoint>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: join::ClusterFlags,
    #[command(flatten)]
    egress: EgressFlags,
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
    fetch_patience: Time => fetch_patience,
    /// Unused files are removed after one or two of these
    sweep_interval: Time => sweep_interval,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tables {
    placement: Placement,
}

pub(crate) fn run(typed: &Flags) -> Result<()> {
    let file = File::read(typed.file.as_deref())?;
    let (flags, tables): (Flags, Tables) = (file.flags(&["placement"])?, file.parse()?);
    let data = flags.cluster.data_dir(Role::Edge)?;
    server::run(async |mut stop| {
        let Some(node) = stop.or(start(&flags, tables, &data)).await.transpose()? else {
            return Ok(());
        };
        stop.next().await;
        stop.or(node.edge.shutdown(flags.settings.shutdown_grace)).await;
        Ok(())
    })
}

async fn start(flags: &Flags, tables: Tables, data: &DataDir) -> Result<EdgeNode> {
    let ports = Ports::bind(&flags.settings, data)?;
    let member = flags.cluster.member(Role::Edge, data).await?;
    let port = Port { data, name: "edge" };
    let (listener, endpoint) = port
        .listen_to_cluster(flags.internal_listen, flags.advertise.as_ref(), member.control())
        .await?;
    let (http, https) = ports.urls()?;
    let line = json!({ "name": member.name(), "edge": http, "https": https, "internal": endpoint.to_string() });

    let config = flags.settings.edge.config(data, endpoint, &flags.egress)?;
    let config = tindra_edge::Config { placement: tables.placement, ..config };
    let following = flags.settings.view.apply(Following::default());
    let node = EdgeNode::start(member, data, listener, config, following).await?;
    node.follower.ready().await;
    node.open(ports).await;
    console::print(line);
    Ok(node)
}

/// Where visitors come. They wait to be accepted until the edge has something to serve.
pub(super) struct Ports {
    pub(super) http: TcpListener,
    pub(super) https: Option<(TcpListener, Tls)>,
}

impl Ports {
    pub(super) fn bind(settings: &Settings, data: &DataDir) -> Result<Self> {
        let https = |address| anyhow::Ok((listen(address)?, settings.tls.load(data)?));
        let https = settings.tls.tls_listen.map(https).transpose()?;
        let http = Port { data, name: "http" }.listen(settings.listen, LOOPBACK, USUAL_PORT)?;
        Ok(Self { http, https })
    }

    pub(super) fn urls(&self) -> Result<(String, Option<String>)> {
        let https = self.https.as_ref().map(|(listener, _)| listener.local_addr()).transpose()?;
        Ok((format!("http://{}", self.http.local_addr()?), https.map(|at| format!("https://{at}"))))
    }
}

pub(super) struct EdgeNode {
    pub(super) edge: Edge,
    pub(super) follower: Arc<Follower<Followed>>,
    /// Where visitors' certificates come from, and are kept.
    certificates: (Link, Vault),
    _tasks: JoinSet<()>,
}

impl EdgeNode {
    /// Follows the view, and takes calls from the cluster at `listener`.
    pub(super) async fn start(
        member: Member,
        data: &DataDir,
        listener: TcpListener,
        config: tindra_edge::Config,
        following: Following,
    ) -> Result<Self> {
        let mut tasks = JoinSet::new();
        tasks.spawn(member.clone().keep_renewing());
        let about = EdgeReport {
            id: member.name().into(),
            region: config.region.clone(),
            endpoint: config.endpoint.to_string(),
            started_at: unix_millis(),
            ..EdgeReport::default()
        };
        let edge = Edge::new(tindra_edge::Config { key: member.cluster_key()?, ..config })?;
        let followed =
            Followed { edge: edge.clone(), credentials: member.credentials().clone(), about };
        let (link, vault) = (member.link().clone(), member.vault(&data.state(), "view")?);
        let follower =
            Arc::new(Follower::start(followed, link, data.blobs(), vault, following).await?);

        let [agents, control] = Listener::mutual_tls(
            listener,
            member.credentials(),
            [&[Role::Agent], &[Role::Control]],
        );
        tasks.spawn(edge.clone().serve_internal(agents));
        tasks.spawn(follow::serve_control(control, edge.clone(), follower.clone()));
        let certificates = (member.link().clone(), member.vault(&data.state(), "certificates")?);
        Ok(Self { edge, follower, certificates, _tasks: tasks })
    }

    pub(super) async fn open(&self, ports: Ports) {
        tokio::spawn(self.edge.clone().serve(ports.http, None));
        if let Some((listener, tls)) = ports.https {
            let ((link, vault), views) = (self.certificates.clone(), self.follower.views());
            let certificates = Certificates::restore(Shown(tls.clone()), link, vault, views).await;
            tokio::spawn(certificates.follow());
            tokio::spawn(self.edge.clone().serve(listener, Some(tls)));
        }
    }
}
