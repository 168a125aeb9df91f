//! The flags of `tindra dev`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use tindra_protocol::{FunctionLimits, Limits};

use crate::{
    flag::{self, Count, Kind, Plain, Size, Time, settings},
    project::SiteFlags,
    server_flags::{AgentFlags, EdgeFlags, EgressFlags, IsolationFlags, MonitorFlags, TlsFlags},
};

#[derive(clap::Args)]
// Each edit leaves an image behind, and nobody goes back to those.
#[command(mut_arg("disk_quota_mib", |flag| flag.default_value("2048")))]
pub(crate) struct Flags {
    /// The site's folder
    #[arg(default_value = ".")]
    pub(super) dir: PathBuf,
    /// The folder to publish, from the site's folder [default: `publish` in netlify.toml]
    #[arg(id = "publish", long = "dir", value_name = "DIR")]
    pub(super) publish: Option<PathBuf>,
    /// Where to serve plain HTTP [default: 127.0.0.1:8888, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = flag::listen_address)]
    pub(super) listen: Option<SocketAddr>,
    /// Where to keep images, snapshots, keys and the site's Blobs [default: an unused folder in the cache]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// How long requests in progress may hold up a shutdown
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = Time::parse)]
    pub(super) shutdown_grace: Duration,
    /// The Node to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_NODE")]
    pub(super) node: Option<PathBuf>,
    #[command(flatten)]
    pub(super) site: SiteFlags,
    #[command(flatten)]
    pub(super) isolation: IsolationFlags,
    #[command(flatten)]
    pub(super) tls: TlsFlags,
    #[command(flatten)]
    egress: EgressFlags,
    /// Keep functions and proxy rules from dialling this machine's loopback
    #[arg(long, help_heading = "Network")]
    deny_loopback: bool,
    #[command(flatten)]
    pub(super) monitor: MonitorFlags,
    #[command(flatten)]
    pub(super) limits: LimitFlags,
    #[command(flatten)]
    pub(super) function_limits: FunctionLimitFlags,
    #[command(flatten)]
    pub(super) agent: AgentFlags,
    #[command(flatten)]
    pub(super) edge: EdgeFlags,
}

impl Flags {
    /// A developer's database is usually on the same machine.
    pub(super) fn egress(&self) -> EgressFlags {
        if self.deny_loopback { self.egress.clone() } else { self.egress.with_loopback() }
    }
}

settings! {
    LimitFlags, "Each instance", Limits = Limits::default();
    /// Memory, in MiB
    memory_mib: Count<u32> => memory_mib,
    /// CPU, in thousandths of a core
    cpu_millis: Count<u32> => cpu_millis,
    /// Outbound connections open at once
    connections: Plain<u32> => connections,
}

settings! {
    FunctionLimitFlags, "Serverless functions", FunctionLimits = FunctionLimits::default();
    /// Each instance's memory, in MiB
    function_memory_mib: Count<u32> => memory_mib,
    /// Seconds for a request, to the end of its response
    function_seconds: Count<u32> => timeout_seconds,
    /// Seconds for a scheduled run
    scheduled_seconds: Count<u32> => scheduled_seconds,
    /// Seconds for a background run
    background_seconds: Count<u32> => background_seconds,
    /// A request's body
    function_request_size: Size<u64> => request_bytes,
    /// A response's body
    function_response_size: Size<u64> => response_bytes,
    /// The body of a request to a background function
    background_request_size: Size<u64> => background_request_bytes,
}
