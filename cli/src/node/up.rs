//! `tindra up`: a control plane, an edge and an agent in one process. They join and talk as they would on
//! three machines, so that more machines can join later.

use std::{
    fs, io,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tindra_control::{Acme, Control, Sites};
use tindra_node::{Following, Joining, Member};
use tindra_protocol::fleet::{DEFAULT_FLEET, Role, View, is_name};
use tokio::net::TcpListener;

use super::{
    addresses::{LOOPBACK, Port},
    agent::{self, AgentNode, Place},
    edge::{self, EdgeNode, Ports},
};
use crate::{
    console, flag,
    server::{self, Stop, data_dir::DataDir, flags::EgressFlags},
};

const USUAL_API_PORT: u16 = 8081;
/// Of the edge, and of the agent.
const NAME: &str = "local";
const ADMIN_TOKEN: &str = "admin.token";
const JOIN_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a registered agent may take to appear in the view.
const VIEW_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    mut_arg("region", |arg| arg.value_parser(super::label)),
    mut_arg("shutdown_grace", |arg| arg.default_value("5s")),
)]
pub(crate) struct Flags {
    /// Where to keep sites, keys and admin.token [default: under ~/.local/state/tindra]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to serve the API [default: 127.0.0.1:8081, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    api_listen: Option<SocketAddr>,
    /// Where other machines join, at an address that they can reach [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", value_parser = one_address)]
    cluster_listen: Option<SocketAddr>,
    /// Sites are served at NAME.DOMAIN
    #[arg(long, value_name = "DOMAIN", default_value = "localhost", value_parser = domain)]
    domain: String,
    /// Order certificates from this ACME directory, whose terms of service you thereby accept
    #[arg(long, value_name = "URL", value_parser = Acme::new, requires = "tls_listen")]
    acme_directory: Option<Acme>,
    /// An email address for that authority's notices
    #[arg(long, value_name = "ADDRESS", requires = "acme_directory")]
    acme_contact: Option<String>,
    /// A PEM certificate to trust for that directory [default: the system's]
    #[arg(long, value_name = "FILE", requires = "acme_directory")]
    acme_root: Option<PathBuf>,
    #[command(flatten)]
    edge: edge::Settings,
    #[command(flatten)]
    egress: EgressFlags,
    #[command(flatten)]
    agent: agent::Settings,
}

fn domain(text: &str) -> Result<String, String> {
    let domain = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let valid = domain.split('.').all(is_name);
    valid.then_some(domain).ok_or_else(|| "expected a host name, such as sites.example.com".into())
}

/// The edge and the agent listen on the same IP address, and tell other nodes to call it.
fn one_address(text: &str) -> Result<SocketAddr, String> {
    let address =
        Some(flag::listen_address(text)?).filter(|address| !address.ip().is_unspecified());
    address.ok_or_else(|| "expected one of this machine's own addresses".into())
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let data = super::data_dir(flags.data_dir.as_deref(), "up")?;
    server::run(async |stop| serve(flags, &data, stop).await)
}

async fn serve(flags: &Flags, data: &DataDir, mut stop: Stop) -> Result<()> {
    let Some(started) = stop.or(start(flags, data)).await else { return Ok(()) };
    let (control, edge, agent) = started?;
    stop.next().await;
    stop.or(async {
        edge.edge.shutdown(flags.edge.shutdown_grace).await;
        agent.shut_down(Duration::ZERO).await;
        drop(edge);
        control.shutdown().await;
    })
    .await;
    Ok(())
}

/// Visitors and API clients wait to be accepted until all three are ready.
async fn start(flags: &Flags, data: &DataDir) -> Result<(Control, EdgeNode, AgentNode)> {
    let began = Instant::now();
    let port = |name| Port { data, name };
    let api_given = flags.api_listen.map(crate::server::listeners::listen).transpose()?;
    let ports = Ports::bind(&flags.edge, data)?;
    let api = api_given.map_or_else(|| port("api").listen(None, LOOPBACK, USUAL_API_PORT), Ok)?;
    let internal = port("control").listen(flags.cluster_listen, LOOPBACK, 0)?;
    let cluster = internal.local_addr()?;

    let mut config = tindra_control::Config::new(data.control());
    config.sites = sites(flags, &ports)?;
    let (contact, root) = (flags.acme_contact.clone(), flags.acme_root.clone());
    config.acme = flags.acme_directory.clone().map(|acme| Acme { contact, root, ..acme });
    let site_url = format!("{}://NAME.{}", config.sites.scheme, config.sites.domain)
        + &config.sites.port.map(|port| format!(":{port}")).unwrap_or_default();
    let control = Control::open(config).await?;
    tokio::spawn(control.clone().serve_internal(internal));
    let token_file = data.path().join(ADMIN_TOKEN);
    match fs::rename(data.control().join(ADMIN_TOKEN), &token_file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        moved => moved.with_context(|| format!("cannot write {}", token_file.display()))?,
    }

    let join = async |role: Role| -> Result<(Member, TcpListener)> {
        let joining = Joining {
            role,
            keys: data.keys(),
            control: vec![cluster.into()],
            token: Some(control.join_token(role, JOIN_TIMEOUT).await?),
            name: Some(NAME.into()),
            host: String::new(),
            patience: JOIN_TIMEOUT,
        };
        Ok((Member::open(joining).await?, port(role.as_str()).listen(None, cluster.ip(), 0)?))
    };
    let (member, listener) = join(Role::Agent).await?;
    let place = Place {
        endpoint: listener.local_addr()?.into(),
        listener,
        region: flags.edge.edge.region.clone(),
        fleet: DEFAULT_FLEET.into(),
        weight: agent::DEFAULT_WEIGHT,
    };
    let agent = AgentNode::start(member, data, place, &flags.agent, &flags.egress).await?;

    // The two share a folder of blobs, so the edge has this release's images and must not remove them.
    let keep = vec![agent.beat.release.runtime, agent.beat.release.platform];
    let following = flags.edge.view.apply(Following { keep, ..Following::default() });
    let (member, listener) = join(Role::Edge).await?;
    let config = flags.edge.edge.config(data, listener.local_addr()?.into(), &flags.egress)?;
    let edge = EdgeNode::start(member, data, listener, config, following).await?;

    agent.heartbeats.registered().await;
    let this_run =
        |view: &View| view.nodes.iter().any(|node| node.started_at == agent.beat.started_at);
    let mut views = edge.follower.views();
    // A node that an operator has taken out is in no view, and only the API can put it back.
    _ = tokio::time::timeout(VIEW_PATIENCE, views.wait_for(|view| this_run(view))).await;
    let version = views.borrow().version;
    edge.follower.applied(version).await;

    let (http, https) = ports.urls()?;
    for url in [http].into_iter().chain(https) {
        console::print(format_args!("Listening on {url}"));
    }
    console::print(format_args!("API on http://{}", api.local_addr()?));
    console::print(format_args!("Nodes join at {cluster}"));
    if let Some(url) = &agent.metrics {
        console::print(format_args!("Metrics on {url}"));
    }
    tracing::info!("Sites are at {site_url}. To deploy one:");
    tracing::info!(
        "  export TINDRA_API=http://{} TINDRA_TOKEN=$(cat {token_file:?})",
        api.local_addr()?
    );
    tracing::info!("  tindra deploy --site NAME --prod");
    edge.open(ports).await;
    tokio::spawn(control.clone().serve_api(api));
    tracing::info!("Ready in {} ms", began.elapsed().as_millis());
    Ok((control, edge, agent))
}

/// Sites' URLs are HTTPS if that is served.
fn sites(flags: &Flags, ports: &Ports) -> Result<Sites> {
    let (scheme, listener, usual) = match &ports.https {
        Some((listener, _)) => ("https", listener, 443),
        None => ("http", &ports.http, 80),
    };
    let port = Some(listener.local_addr()?.port()).filter(|&port| port != usual);
    Ok(Sites { domain: flags.domain.clone(), scheme: scheme.into(), port })
}
