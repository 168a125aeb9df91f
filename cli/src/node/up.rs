//! `tindra up`: a control plane, an edge and an agent in one process. They join as they would on three
//! machines, so that more machines can join later. Requests go from the edge to the agent by a function call.

use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tindra_agent::{ClusterAgent, NodeSettings};
use tindra_cluster::{Joining, Member};
use tindra_control::{ADMIN_TOKEN_FILE, Acme, ApiTls, Control, Logs, Sites};
use tindra_daemon::{
    DataDir, Inheritance, LOOPBACK, Port, Replacement, Service, Stop, data_dir::control_in,
    disk::Disk, log,
};
use tindra_edge::{ClusterEdge, Following};
use tindra_net::{Endpoint, HostCertificate, Workers};
use tindra_protocol::fleet::{DEFAULT_FLEET, Role, is_name};
use tokio::net::TcpListener;

use super::{
    agent,
    edge::{self, Ports},
};
use crate::{
    client,
    control::api_scheme,
    flag::{self, Size, Time, settings},
    server_flags::{EgressFlags, MonitorFlags},
    settings::File,
};

const USUAL_API_PORT: u16 = 8081;
/// Of the edge, and of the agent.
pub(crate) const NAME: &str = "local";
const JOIN_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(
    mut_arg("region", |arg| arg.value_parser(crate::flag::label)),
    mut_arg("shutdown_grace", |arg| arg.default_value("5s")),
)]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags, with underscores
    file: Option<PathBuf>,
    /// Where to keep sites, keys and admin.token [default: under ~/.local/state/tindra]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to serve the API [default: 127.0.0.1:8081, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    api_listen: Option<SocketAddr>,
    /// A certificate chain in PEM, with which the API and the console are served over HTTPS
    #[arg(long, value_name = "FILE")]
    api_tls_cert: Option<PathBuf>,
    /// That certificate's private key in PEM
    #[arg(long, value_name = "FILE")]
    api_tls_key: Option<PathBuf>,
    /// Serve the API as plain HTTP off loopback, because a proxy or a tunnel protects it
    #[arg(long)]
    allow_plain_api: bool,
    /// Where other machines join, at an address that they can reach [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", value_parser = one_address)]
    cluster_listen: Option<SocketAddr>,
    /// Sites are served at NAME.DOMAIN
    #[arg(long, value_name = "DOMAIN", default_value = "localhost", value_parser = domain)]
    domain: String,
    /// Order certificates from this ACME directory, whose terms of service you thereby accept
    #[arg(long, value_name = "URL", value_parser = Acme::new)]
    acme_directory: Option<Acme>,
    /// An email address for that authority's notices
    #[arg(long, value_name = "ADDRESS")]
    acme_contact: Option<String>,
    /// A PEM certificate to trust for that directory [default: the system's]
    #[arg(long, value_name = "FILE")]
    acme_root: Option<PathBuf>,
    #[command(flatten)]
    edge: edge::Settings,
    #[command(flatten)]
    egress: EgressFlags,
    #[command(flatten)]
    agent: agent::Settings,
    #[command(flatten)]
    logs: LogFlags,
    #[command(flatten)]
    monitor: MonitorFlags,
}

settings! {
    LogFlags, "Logs", Logs = Logs::default();
    /// How long a site's log is kept
    log_age: Time => age,
    /// How much of each site's log is kept
    log_size: Size<u64> => site_bytes,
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

pub(crate) fn run(typed: &Flags) -> Result<()> {
    typed.monitor.set_log_format();
    let flags = read_flags(typed)?;
    flags.monitor.set_log_format();
    log::limit_repeats();
    let mut inheritance = Inheritance::receive()?;
    let data = super::data_dir(inheritance.folder.take(), flags.data_dir.as_deref(), "up")?;
    let replacement = tindra_daemon::run(async |stop| {
        serve(&flags, &data, Service::start(inheritance, flags.monitor.metrics_listen)?, stop).await
    })?;
    replacement.map_or(Ok(()), |replacement| Err(replacement.exec()))
}

fn read_flags(typed: &Flags) -> Result<Flags> {
    File::read(typed.file.as_deref())?.flags("up", &[])
}

struct Platform {
    control: Control,
    edge: ClusterEdge,
    agent: ClusterAgent,
    /// While it is open, client commands on this machine find the API by themselves.
    _announcement: fs::File,
}

/// Two control planes and two agents cannot share the data folder, so in a restart one process follows the
/// other.
async fn serve(
    flags: &Flags,
    data: &DataDir,
    mut service: Service,
    mut stop: Stop,
) -> Result<Option<Replacement>> {
    let mut restarts = tindra_daemon::restarts()?;
    let started = stop.or(start(flags, data, &mut service)).await;
    let Some(Platform { control, edge, agent, _announcement }) = started.transpose()? else {
        return Ok(None);
    };
    let replacement = stop.or(async {
        loop {
            restarts.recv().await;
            let prepare = async {
                read_flags(flags)?;
                service.prepare_replacement(data).await
            };
            match prepare.await {
                Ok(replacement) => return replacement,
                Err(error) => tracing::error!("cannot restart, and will go on: {error:#}"),
            }
        }
    });
    let replacement = replacement.await;
    match replacement {
        Some(_) => tracing::info!("Restarting"),
        None => service.stopping(),
    }
    let ended = stop.or(async {
        edge.shut_down(flags.edge.shutdown_grace).await;
        agent.shut_down(Duration::ZERO).await;
        control.shutdown().await;
    });
    Ok(ended.await.and(replacement))
}

/// Visitors and API clients wait to be accepted until all three are ready.
async fn start(flags: &Flags, data: &DataDir, service: &mut Service) -> Result<Platform> {
    let began = Instant::now();
    let (port, sockets) = (|name| Port { data, name }, &service.sockets);
    let api_given = flags.api_listen.map(|address| sockets.at("api", address)).transpose()?;
    let ports = Ports::bind(&flags.edge, data, sockets)?;
    let usual_api = || port("api").listen(None, LOOPBACK, USUAL_API_PORT);
    let api = api_given.map_or_else(|| sockets.at_or("api", None, usual_api), Ok)?;
    let internal = port("control").listen(flags.cluster_listen, LOOPBACK, 0)?;
    let cluster = internal.local_addr()?;

    let public = [
        Some(&ports.http),
        ports.https.as_ref().map(|https| &https.0),
        Some(&api),
        Some(&internal),
    ];
    let is_local = |listener: &TcpListener| {
        listener.local_addr().is_ok_and(|at| at.ip().to_canonical().is_loopback())
    };
    let faces_network =
        !public.into_iter().flatten().all(is_local) || flags.edge.edge.is_behind_proxy();

    let mut config = tindra_control::Config::new(data.control());
    config.own_node = Some(NAME.into());
    config.sites = sites(flags, &ports)?;
    let api_tls = flags.api_tls_cert.clone().zip(flags.api_tls_key.clone());
    config.api_tls = api_tls.map(|(certificate, key)| ApiTls { certificate, key });
    config.allow_plain_api = flags.allow_plain_api;
    let api_url = api_url(&config, api.local_addr()?)?;
    config.logs = flags.logs.apply(config.logs);
    let (contact, root) = (flags.acme_contact.clone(), flags.acme_root.clone());
    config.acme = flags.acme_directory.clone().map(|acme| Acme { contact, root, ..acme });
    let site_url = format!("{}://NAME.{}", config.sites.scheme, config.sites.domain)
        + &config.sites.port.map(|port| format!(":{port}")).unwrap_or_default();
    let control = Control::open(config).await?;
    let monitor = service.monitor.clone();
    monitor.add(control.clone());
    monitor.add(Disk(data.path().into()));
    tokio::spawn(control.clone().serve_internal(internal));
    let token_file = place_admin_token(data.path())?;

    let join = async |role: Role| -> Result<(Member, TcpListener)> {
        let joining = Joining {
            role,
            keys: data.keys(),
            control: vec![cluster.into()],
            token: Some(control.join_token(role, JOIN_TIMEOUT).await?),
            name: Some(NAME.into()),
            host: String::new(),
            timeout: JOIN_TIMEOUT,
        };
        Ok((Member::open(joining).await?, port(role.as_str()).listen(None, cluster.ip(), 0)?))
    };
    let (member, listener) = join(Role::Agent).await?;
    let node = Endpoint::from(listener.local_addr()?);
    let workers = Workers::start("worker", flags.edge.edge.workers.count())
        .context("cannot start threads")?;
    let settings = NodeSettings {
        endpoint: node.clone(),
        listener,
        region: flags.edge.edge.region.clone(),
        fleet: Some(DEFAULT_FLEET.into()),
        weight: agent::DEFAULT_WEIGHT,
        isolation: flags.agent.isolation.choice(),
        deno: flags.agent.deno.clone(),
        node: flags.agent.node.clone(),
        faces_network,
        beside_edge: true,
    };
    let config = |isolation| tindra_agent::Config {
        shared_workers: Some(workers.clone()),
        ..flags.agent.config(data, isolation, &flags.egress, flags.edge.edge.workers)
    };
    let agent = ClusterAgent::start(member, data, settings, config, &monitor).await?;

    // The two share a folder of objects, so the edge has this release's images and must not remove them.
    let keep = agent.beat.release.images().collect();
    let following = flags.edge.view.apply(Following { keep, ..Following::default() });
    let (member, listener) = join(Role::Edge).await?;
    let config = flags.edge.edge.config(data, listener.local_addr()?.into(), &flags.egress)?;
    let config = tindra_edge::Config { shared_workers: Some(workers.clone()), ..config };
    let node = Some(node.in_process(agent.agent.handler()));
    let mut edge =
        ClusterEdge::start(member, data, listener, config, following, node, &monitor).await?;
    agent.agent.set_local_edge(edge.edge.in_process())?;

    agent.registered().await;
    edge.wait_for_agent(agent.beat.started_at).await;

    let _announcement = client::announce(data.path(), &api_url)?;
    let (http, https) = ports.urls()?;
    for url in [http].into_iter().chain(https) {
        log::print(format_args!("Listening on {url}"));
    }
    log::print(format_args!("API on {api_url}"));
    let token_file = token_file.display();
    log::print(format_args!("Console on {api_url} (sign in with the token in {token_file})"));
    log::print(format_args!("Nodes join at {cluster}"));
    if let Some(url) = &service.metrics {
        log::print(format_args!("Metrics on {url}"));
    }
    tracing::info!("Sites are at {site_url}. To deploy one:");
    if flags.data_dir.is_some() {
        tracing::info!("  tindra login {api_url} < '{token_file}'");
    }
    tracing::info!("  tindra init hello && cd hello && tindra deploy --prod");
    edge.open(ports.http, ports.https).await?;
    tokio::spawn(control.clone().serve_api(api));
    service.serving();
    tracing::info!("Ready in {} ms", began.elapsed().as_millis());
    Ok(Platform { control, edge, agent, _announcement })
}

/// Over HTTPS it has a name from the certificate, since a client would not accept the address.
fn api_url(config: &tindra_control::Config, address: SocketAddr) -> Result<String> {
    let scheme =
        api_scheme(config, address, "give --api-tls-cert and --api-tls-key", "--allow-plain-api")?;
    let name = config.api_tls.as_ref().and_then(|ApiTls { certificate, key }| {
        let pair = HostCertificate::from_pem(&fs::read(certificate).ok()?, &fs::read(key).ok()?);
        pair.ok()?.names.into_iter().find(|name| !name.starts_with('*'))
    });
    Ok(match name {
        Some(name) => format!("{scheme}://{name}:{}", address.port()),
        None => format!("{scheme}://{address}"),
    })
}

/// Moves a token that the control plane has just made to the top of the data folder, and says where that is.
pub(crate) fn place_admin_token(data_dir: &Path) -> Result<PathBuf> {
    let file = data_dir.join(ADMIN_TOKEN_FILE);
    match fs::rename(control_in(data_dir).join(ADMIN_TOKEN_FILE), &file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        moved => moved.with_context(|| format!("cannot write {}", file.display()))?,
    }
    Ok(file)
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
