//! The settings of an edge and an agent, whichever command runs them.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use ipnet::IpNet;
use tindra_agent::{IsolationChoice, KeepAlive, Order};
use tindra_daemon::{DataDir, log};
use tindra_edge::{GeoSource, PemFiles, Sizes, Timeouts, Tls};
use tindra_net::{Endpoint, Workers};
use tindra_protocol::{EgressPolicy, call::Geo, fleet::IsolationKind};
use url::Url;

use crate::flag::{self, Count, OrNone, Plain, Size, Time, settings};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Choice {
    Auto,
    Firecracker,
    Process,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Isolation")]
pub(crate) struct IsolationFlags {
    /// What functions run in; auto takes microVMs where this host can run them, and otherwise processes if only this machine reaches it
    #[arg(long, value_name = "KIND", default_value = "auto")]
    pub(crate) isolation: Choice,
    /// The Firecracker to use, with its jailer beside it [default: from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_FIRECRACKER")]
    pub(crate) firecracker: Option<PathBuf>,
    /// The guest kernel [default: the one that `tindra kernel` built]
    #[arg(long, value_name = "FILE", env = "TINDRA_KERNEL")]
    pub(crate) kernel: Option<PathBuf>,
    /// Accept a Firecracker built without its seccomp filters
    #[arg(long)]
    pub(crate) allow_firecracker_without_seccomp: bool,
}

impl IsolationFlags {
    pub(crate) fn choice(&self) -> IsolationChoice {
        IsolationChoice {
            kind: match self.isolation {
                Choice::Auto => None,
                Choice::Firecracker => Some(IsolationKind::Firecracker),
                Choice::Process => Some(IsolationKind::Process),
            },
            firecracker: self.firecracker.clone(),
            kernel: self.kernel.clone(),
            allow_without_seccomp: self.allow_firecracker_without_seccomp,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub(crate) struct MonitorFlags {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// How to write the log; json is one object a line [default: text]
    #[arg(long, value_name = "FORMAT", env = "TINDRA_LOG_FORMAT")]
    pub(crate) log_format: Option<log::Format>,
}

impl MonitorFlags {
    pub(crate) fn set_log_format(&self) {
        log::set_format(self.log_format.unwrap_or_default());
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsFlags {
    /// Where to serve HTTPS, with certificates from a local CA unless one is given
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    pub(crate) tls_listen: Option<SocketAddr>,
    /// A certificate chain in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// A folder of more certificates, each shown for the names in it
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
}

impl TlsFlags {
    pub(crate) fn load(&self, data: &DataDir) -> Result<Tls> {
        let default = self.tls_cert.clone().zip(self.tls_key.clone()).map(Into::into);
        let tls = Tls::open(PemFiles { default, folder: self.tls_dir.clone() }, &data.tls())?;
        if self.tls_cert.is_none() {
            tracing::info!("For HTTPS, trust {}", Tls::local_ca_certificate(&data.tls()).display());
        }
        Ok(tls)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct EdgeFlags {
    /// Every visitor's context.geo, such as {"country":{"code":"SE"}}
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Geo>(text))]
    geo: Option<Geo>,
    /// A MaxMind-format database that places visitors
    #[arg(long, value_name = "FILE")]
    geo_db: Option<PathBuf>,
    /// The value of context.server.region
    #[arg(long, value_name = "NAME", default_value = "local")]
    pub(crate) region: String,
    /// Peers whose X-Forwarded-For and X-Forwarded-Proto are believed; repeatable
    #[arg(long, value_name = "CIDR", value_parser = flag::range, value_delimiter = ',')]
    trusted_proxy: Vec<IpNet>,
    /// Write a line to the log for each visitor's request
    #[arg(long, help_heading = "Monitoring")]
    access_log: bool,
    /// Send traces to this OpenTelemetry collector over HTTP, such as http://127.0.0.1:4318
    #[arg(long, value_name = "URL", value_parser = collector, help_heading = "Monitoring")]
    otlp_endpoint: Option<Url>,
    #[command(flatten)]
    pub(crate) workers: WorkerFlags,
    #[command(flatten)]
    sizes: EdgeSizeFlags,
    #[command(flatten)]
    timeouts: EdgeTimeoutFlags,
}

fn collector(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("expected a URL that begins with http:// or https://")
}

impl EdgeFlags {
    pub(crate) fn is_behind_proxy(&self) -> bool {
        !self.trusted_proxy.is_empty()
    }

    /// With random keys.
    pub(crate) fn config(
        &self,
        data: &DataDir,
        endpoint: Endpoint,
        egress: &EgressFlags,
    ) -> Result<tindra_edge::Config> {
        let defaults = tindra_edge::Config::new(data.objects(), endpoint)?;
        let geo = self.geo.clone().map(GeoSource::Fixed);
        Ok(tindra_edge::Config {
            region: self.region.clone(),
            trusted_proxies: self.trusted_proxy.clone(),
            access_log: self.access_log,
            otlp_endpoint: self.otlp_endpoint.clone(),
            geo: geo.or(self.geo_db.clone().map(GeoSource::Database)).unwrap_or_default(),
            egress: egress.policy(),
            name_servers: egress.name_server.clone(),
            sizes: Sizes { workers: self.workers.count(), ..self.sizes.apply(defaults.sizes) },
            timeouts: self.timeouts.apply(defaults.timeouts),
            ..defaults
        })
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct EgressFlags {
    /// Private addresses that functions and proxy rules may dial; repeatable
    #[arg(long, value_name = "CIDR", value_parser = flag::range, value_delimiter = ',')]
    allow_egress: Vec<IpNet>,
    /// A DNS server to use in place of the host's; repeatable
    #[arg(long, value_name = "ADDR", value_parser = flag::name_server, value_delimiter = ',')]
    pub(crate) name_server: Vec<SocketAddr>,
}

impl EgressFlags {
    pub(crate) fn with_loopback(&self) -> Self {
        Self { allow_egress: self.policy().with_loopback().allow, ..self.clone() }
    }

    pub(crate) fn policy(&self) -> EgressPolicy {
        EgressPolicy { allow: self.allow_egress.clone() }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct WorkerFlags {
    /// Threads that carry requests [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
}

impl WorkerFlags {
    pub(crate) fn count(self) -> usize {
        self.workers.map_or_else(Workers::usual_count, usize::from)
    }
}

pub(crate) fn agent_defaults() -> tindra_agent::Config {
    tindra_agent::Config::new(
        PathBuf::new(),
        tindra_agent::Isolation::Process { init: PathBuf::new() },
    )
}

settings! {
    AgentFlags, "Agent", tindra_agent::Config = agent_defaults();
    /// From the last request to zero instances
    idle_timeout: Time => scheduler.idle_timeout,
    /// Requests after which an instance is replaced
    max_requests: OrNone<Count<u64>> => scheduler.max_requests,
    /// Age at which an instance is replaced
    max_age: OrNone<Time> => scheduler.max_age,
    /// How long an instance is idle before it is frozen
    freeze_after: OrNone<Time> => scheduler.freeze_after,
    /// Generic instances kept ready
    pool_size: Plain<usize> => pool_size,
    /// Requests that one instance takes at once
    concurrency: Count<u32> => scheduler.concurrency,
    /// Instances that take the site's requests
    max_instances: Count<u32> => scheduler.max_instances,
    /// Memory for all instances together, in MiB
    node_memory_mib: Count<u64> => scheduler.memory_mib,
    /// Under Firecracker, memory for sleeping services that are kept restored and frozen, in MiB
    frozen_memory_mib: Plain<u64> => scheduler.frozen_memory_mib,
    /// Starts in progress at once
    start_slots: Count<usize> => scheduler.start_slots,
    /// Requests that may wait for an instance
    max_waiting: Count<usize> => scheduler.max_waiting,
    /// Crashes in a row after which starts are paused
    crash_limit: Count<u32> => scheduler.crash_limit,
    /// Who goes first when there is no room: funcsched or fcfs
    scheduler: Plain<Order> => scheduler.order,
    /// Which idle instances stay: ttl, greedy-dual or histogram
    keep_alive: Plain<KeepAlive> => scheduler.keep_alive,
    /// Processes and threads in one instance
    max_tasks: Count<u32> => max_tasks,
    /// What one instance may log in a second
    log_bytes_per_second: Size<u32> => log_bytes_per_second,
    /// The site's DNS queries in a second
    dns_queries_per_second: Count<u32> => dns_queries_per_second,
    /// Disk for images and snapshots, in MiB
    disk_quota_mib: Count<u64> => disk_quota_mib,
    /// Under root, the first of the user IDs that instances run as
    first_uid: Count<u32> => first_uid,
    /// How long a request may wait for room
    queue_timeout: Time => scheduler.queue_timeout,
    /// The wait after which a request goes ahead of cheaper ones
    starvation: Time => scheduler.starvation,
    /// For each image fetch, boot, restore and snapshot
    start_timeout: Time => timeouts.start,
    /// For importing the site's functions
    load_timeout: Time => timeouts.load,
    /// Until a function's response headers
    response_timeout: Time => timeouts.response,
    /// How long a function may block its event loop
    busy_timeout: Time => timeouts.busy,
    /// How long waitUntil work may hold up an instance's end
    drain_timeout: Time => timeouts.drain,
    /// How long an instance that is being replaced has for its streams
    retire_timeout: Time => scheduler.drain_timeout,
}

settings! {
    EdgeSizeFlags, "Edge", Sizes = Sizes::default();
    /// The response cache
    cache_size: Size<usize> => cache_bytes,
    /// The largest response that is cached
    cache_entry_size: Size<usize> => cache_entry_bytes,
    /// The image service's results kept in memory
    image_cache_size: Size<usize> => image_cache_bytes,
    /// Static files kept in memory
    hot_file_size: Size<usize> => hot_file_bytes,
    /// A request's line and headers
    max_header_size: Size<usize> => header_bytes,
    /// A request's body
    max_body_size: Size<u64> => body_bytes,
    /// The largest body that is sent to a function before it asks
    inline_body_size: Size<usize> => inline_body_bytes,
    /// How much of a body that a function has read can still be passed on
    replay_size: Size<usize> => replay_bytes,
    /// Visitors' connections open at once
    max_visitors: Count<usize> => connections,
}

settings! {
    EdgeTimeoutFlags, "Edge", Timeouts = Timeouts::default();
    /// How long a connection may go with no request in progress
    connection_timeout: Time => idle,
    /// How long a visitor may stall in the middle of a body
    stall_timeout: Time => stall,
    /// Until the agent's response headers
    invoke_timeout: Time => invoke,
    /// For the agent to get ready for a new version
    prepare_timeout: Time => prepare,
    /// Until the response headers of a proxy rule's target or the upstream
    origin_timeout: Time => origin,
    /// How long a request waits for another's cache fill
    cache_fill_timeout: Time => cache_fill,
    /// How long after its response a function may still call its site and cache
    background_timeout: Time => background,
    /// How long after a background function fails it is tried again. The last try waits twice as long
    background_retry: Time => job_retry,
}
