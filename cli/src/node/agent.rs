//! `tindra agent`: a compute node of a cluster.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{
    ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::json;
use tindra_agent::{ClusterAgent, Config, Isolation, NodeSettings, Overload};
use tindra_daemon::{DataDir, Inheritance, Port, Service, data_dir, disk::Disk, log};
use tindra_net::Endpoint;
use tindra_protocol::fleet::{DEFAULT_REGION, Role};

use super::join;
use crate::{
    flag::{self, Count, Kind, Plain, Time, host_and_port, settings},
    server_flags::{AgentFlags, Choice, EgressFlags, IsolationFlags, MonitorFlags, WorkerFlags},
    settings::File,
};

pub(super) const DEFAULT_WEIGHT: u32 = 100;

#[derive(clap::Args)]
#[command(mut_arg("isolation", |arg| {
    let choices = PossibleValuesParser::new(["firecracker", "process"]);
    arg.value_parser(choices.try_map(|text| Choice::from_str(&text, false)))
        .default_value("firecracker")
        .help("What functions run in; an agent that cannot do as told stops")
}))]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags, with underscores
    file: Option<PathBuf>,
    /// Where to take calls from edges [default: a free port on the address that leads to the control plane]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    listen: Option<SocketAddr>,
    /// Where edges reach that port, if not at the address listened on
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: Option<Endpoint>,
    /// Edges prefer the nodes of their own region
    #[arg(long, value_name = "NAME", env = "TINDRA_REGION", default_value = DEFAULT_REGION, value_parser = crate::flag::label)]
    region: String,
    /// The group that a rollout replaces as one [default: the one that serves, which is `default` at first]
    #[arg(long, value_name = "NAME", env = "TINDRA_FLEET", value_parser = crate::flag::label)]
    fleet: Option<String>,
    /// This node's share of the services, against the other nodes' weights
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WEIGHT, value_parser = Count::<u32>::parse)]
    weight: u32,
    /// How long to keep taking requests after asking to leave the view
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = Time::parse)]
    leave_delay: Duration,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    cluster: join::ClusterFlags,
    #[command(flatten)]
    egress: EgressFlags,
    #[command(flatten)]
    monitor: MonitorFlags,
    #[command(flatten)]
    settings: Settings,
}

/// What `agent` and `up` share.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Agent")]
pub(super) struct Settings {
    /// The Deno to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_DENO")]
    pub(super) deno: Option<PathBuf>,
    /// The Node to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_NODE")]
    pub(super) node: Option<PathBuf>,
    /// With --keep-alive histogram, stop a punctual service between calls and start it ahead of the next
    #[arg(long)]
    prewarm: bool,
    /// Admit whatever fits in the queues, however busy the CPU is
    #[arg(long)]
    no_shedding: bool,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    services: ServiceFlags,
    #[command(flatten)]
    overload: OverloadFlags,
    #[command(flatten)]
    pub(super) isolation: IsolationFlags,
}

settings! {
    ServiceFlags, "Agent", Config = crate::server_flags::agent_defaults();
    /// Services remembered
    max_services: Count<usize> => scheduler.max_services,
    /// How long a service with no instance is remembered
    forget_after: Time => scheduler.forget_after,
    /// How long a spent instance goes on before its replacement may overdraw the node's memory
    retire_extension: Time => scheduler.extension,
}

settings! {
    OverloadFlags, "Agent", Overload = Overload::default();
    /// CPU use, in thousandths, from which requests in flight are limited
    shed_cpu: Count<u32> => cpu_per_mille,
    /// Requests that may queue inside instances even then
    shed_allowance: Plain<u32> => allowance,
    /// The delay that held requests may suffer for good
    shed_target: Time => target,
    /// How long the delay may stay above that before requests are shed
    shed_interval: Time => interval,
}

pub(crate) fn run(typed: &Flags) -> Result<()> {
    typed.monitor.set_log_format();
    let flags: Flags = File::read(typed.file.as_deref())?.flags("agent", &[])?;
    flags.monitor.set_log_format();
    log::limit_repeats();
    let inheritance = Inheritance::from_manager()?;
    let data = flags.cluster.data_dir(None, Role::Agent)?;
    tindra_daemon::run(async |mut stop| {
        let mut service = Service::start(inheritance, flags.monitor.metrics_listen)?;
        let Some(node) = stop.or(start(&flags, &data, &mut service)).await.transpose()? else {
            return Ok(());
        };
        stop.next().await;
        service.stopping();
        stop.or(node.shut_down(flags.leave_delay)).await;
        Ok(())
    })
}

async fn start(flags: &Flags, data: &DataDir, service: &mut Service) -> Result<ClusterAgent> {
    let member = flags.cluster.member(Role::Agent, data).await?;
    service.monitor.add(Disk(data.path().into()));
    let port = Port { data, name: "agent" };
    let (listener, endpoint) =
        port.listen_to_cluster(flags.listen, flags.advertise.as_ref(), member.control()).await?;
    let (region, fleet, weight) = (flags.region.clone(), flags.fleet.clone(), flags.weight);
    let settings = NodeSettings {
        listener,
        endpoint,
        region,
        fleet,
        weight,
        isolation: flags.settings.isolation.choice(),
        deno: flags.settings.deno.clone(),
        node: flags.settings.node.clone(),
        faces_network: true,
        beside_edge: false,
    };
    let config = |isolation| flags.settings.config(data, isolation, &flags.egress, flags.workers);
    let node = ClusterAgent::start(member, data, settings, config, &service.monitor).await?;
    if let Err(error) = data_dir::sweep(&data.objects(), &node.beat.release.images().collect()) {
        tracing::warn!("cannot remove an earlier release's images: {error}");
    }
    service.serving();
    log::print_serving(
        json!({ "name": node.beat.id, "internal": node.beat.endpoint, "metrics": service.metrics }),
    );
    Ok(node)
}

impl Settings {
    pub(super) fn config(
        &self,
        data: &DataDir,
        isolation: Isolation,
        egress: &EgressFlags,
        workers: WorkerFlags,
    ) -> Config {
        let mut config =
            self.services.apply(self.agent.apply(Config::new(data.agent(), isolation)));
        config.scheduler.prewarm = self.prewarm;
        config.scheduler.overload =
            (!self.no_shedding).then(|| self.overload.apply(Overload::default()));
        config.workers = workers.count();
        config.egress = egress.policy();
        config.name_servers = egress.name_server.clone();
        config
    }
}
