//! The flags of `tindra dev`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use tindra_protocol::Limits;

use crate::{
    flag::{self, Count, Kind, Plain, Time, settings},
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
    /// Where to keep images, snapshots and keys [default: an unused folder in the cache]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// How long requests in progress may hold up a shutdown
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = Time::parse)]
    pub(super) shutdown_grace: Duration,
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
