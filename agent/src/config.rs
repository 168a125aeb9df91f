//! What an operator decides about a node.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use tindra_net::{Credentials, Workers};
use tindra_protocol::EgressPolicy;

#[derive(Clone, Debug)]
pub struct Config {
    /// Holds images, snapshots and running instances. Only this agent may use it.
    pub data_dir: PathBuf,
    pub isolation: Isolation,
    /// Threads that carry requests.
    pub workers: usize,
    /// Those of an edge in this process, which then carry its requests here too.
    pub shared_workers: Option<Workers>,
    /// Generic instances, or waiting Firecracker processes, kept ready. With 0 there is no generic pool.
    pub pool_size: usize,
    /// Scale to zero, recycling, ordering and admission.
    pub scheduler: tindra_scheduler::Config,
    pub timeouts: Timeouts,
    pub egress: EgressPolicy,
    /// Upstream DNS servers. Empty means the host's.
    pub name_servers: Vec<SocketAddr>,
    /// Processes and threads in one instance.
    pub max_tasks: u32,
    /// Log bytes that one instance may write in a second, and at once.
    pub log_bytes_per_second: u32,
    /// DNS queries that one service may make in a second, and at once.
    pub dns_queries_per_second: u32,
    /// Images and snapshots that are not in use are removed to stay under this.
    pub disk_quota_mib: u64,
    /// When the agent is root, each instance runs as its own user, numbered from here.
    pub first_uid: u32,
    /// For calling edges back. With none, only an edge on a Unix socket can be called.
    pub credentials: Option<Credentials>,
    /// `DENO_REGION`, for sites that do not set it. Edges cannot add it: service IDs would differ by edge.
    pub region: Option<String>,
}

impl Config {
    pub fn new(data_dir: PathBuf, isolation: Isolation) -> Self {
        let mut scheduler =
            tindra_scheduler::Config { frozen_memory_mib: 512, ..Default::default() };
        if let Some(host) = crate::host::memory() {
            // The rest is for the agent, the pool and the page cache that holds images and snapshots.
            scheduler.memory_mib = host.total_mib / 8 * 7;
        }
        Self {
            data_dir,
            isolation,
            workers: Workers::usual_count(),
            shared_workers: None,
            pool_size: 2,
            scheduler,
            timeouts: Timeouts::default(),
            egress: EgressPolicy::default(),
            name_servers: Vec::new(),
            max_tasks: 256,
            log_bytes_per_second: 4 << 20,
            dns_queries_per_second: 200,
            disk_quota_mib: 16 << 10,
            first_uid: 0x7000_0000,
            credentials: None,
            region: None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Isolation {
    Process {
        /// The `tindra-init` program, or one that acts as it when called by that name.
        init: PathBuf,
    },
    Firecracker(FirecrackerConfig),
}

#[derive(Clone, Debug)]
pub struct FirecrackerConfig {
    pub firecracker: PathBuf,
    pub jailer: PathBuf,
    pub kernel: PathBuf,
    /// Accept a Firecracker that has no seccomp filters, as any build but the official one.
    pub allow_without_seccomp: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// Each step that runs no tenant code: fetching an image, a boot, a restore, a snapshot.
    pub start: Duration,
    /// Importing a site's functions.
    pub load: Duration,
    /// From handing a request to an instance until the response's headers.
    pub response: Duration,
    /// How long an instance's event loop may stay blocked.
    pub busy: Duration,
    /// How long `waitUntil` work may hold up an instance's end, and requests the agent's.
    pub drain: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            start: Duration::from_secs(60),
            load: Duration::from_secs(10),
            response: Duration::from_secs(40),
            busy: Duration::from_secs(3),
            drain: Duration::from_secs(30),
        }
    }
}
