//! What an operator decides about an edge.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;
use tindra_net::{Endpoint, Workers};
use tindra_protocol::{EgressPolicy, call::Geo};
use tokio::sync::watch;
use url::Url;

use crate::Placement;

pub struct Config {
    /// The folder in which each image and static file lies under its digest.
    pub objects: PathBuf,
    /// The folder in which accepted calls to background functions wait.
    pub jobs: PathBuf,
    /// Where agents reach this edge.
    pub endpoint: Endpoint,
    /// Salts the digest of each site's variables. Service IDs depend on it, so edges that share nodes share
    /// it, and snapshots outlive a restart only if it does.
    pub service_key: [u8; 32],
    /// This edge's own, which signs callback tokens.
    pub callback_key: [u8; 32],
    /// The first signs previews' cookies, and all are accepted.
    pub cluster_keys: watch::Receiver<Vec<[u8; 32]>>,
    pub access_log: bool,
    /// Where to send traces, if anywhere.
    pub otlp_endpoint: Option<Url>,
    pub region: String,
    /// Peers whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.
    pub trusted_proxies: Vec<IpNet>,
    pub geo: GeoSource,
    /// What proxy rules may dial.
    pub egress: EgressPolicy,
    /// Resolvers for proxy rules. Empty means the host's.
    pub name_servers: Vec<SocketAddr>,
    pub sizes: Sizes,
    /// Those of an agent in this process, in place of the edge's own.
    pub shared_workers: Option<Workers>,
    pub timeouts: Timeouts,
    pub placement: Placement,
}

impl Config {
    /// The defaults, with random keys and the folder for jobs beside `objects`.
    pub fn new(objects: impl Into<PathBuf>, endpoint: Endpoint) -> io::Result<Self> {
        let mut keys = [[0; 32]; 3];
        getrandom::fill(keys.as_flattened_mut())
            .map_err(|error| io::Error::other(error.to_string()))?;
        let [service_key, callback_key, cluster_key] = keys;
        let objects: PathBuf = objects.into();
        Ok(Self {
            jobs: objects.with_file_name("jobs"),
            objects,
            endpoint,
            service_key,
            callback_key,
            cluster_keys: watch::channel(vec![cluster_key]).1,
            access_log: false,
            otlp_endpoint: None,
            region: "local".into(),
            trusted_proxies: Vec::new(),
            geo: GeoSource::None,
            egress: EgressPolicy::default(),
            name_servers: Vec::new(),
            sizes: Sizes::default(),
            shared_workers: None,
            timeouts: Timeouts::default(),
            placement: Placement::default(),
        })
    }
}

/// Where `context.geo` and `Country` conditions come from.
#[derive(Clone, Debug, Default)]
pub enum GeoSource {
    #[default]
    None,
    /// Every visitor is here.
    Fixed(Geo),
    /// A MaxMind-format City or Country database.
    Database(PathBuf),
}

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The response cache, for all sites together.
    pub cache_bytes: usize,
    /// One cached response. A larger one is passed on and not stored.
    pub cache_entry_bytes: usize,
    /// Small static files and their compressed forms, kept in memory.
    pub hot_file_bytes: usize,
    /// The image service's results, for all sites together.
    pub image_cache_bytes: usize,
    /// A request's line and headers.
    pub header_bytes: usize,
    /// A request's body.
    pub body_bytes: u64,
    /// A body known to be no longer than this travels with its invocation.
    pub inline_body_bytes: usize,
    /// How much of a body that a function has read can still be sent on.
    pub replay_bytes: usize,
    /// Visitors' connections open at once. More wait to be accepted.
    pub connections: usize,
    /// Threads that carry requests.
    pub workers: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            cache_bytes: 256 << 20,
            cache_entry_bytes: 8 << 20,
            hot_file_bytes: 64 << 20,
            image_cache_bytes: 256 << 20,
            header_bytes: 64 << 10,
            body_bytes: 10 << 30,
            inline_body_bytes: 64 << 10,
            replay_bytes: 4 << 20,
            connections: 50_000,
            workers: Workers::usual_count(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a connection may go with no request in progress. It covers the TLS handshake, a request's
    /// headers and the pause between two requests.
    pub idle: Duration,
    /// How long a visitor may stall: sending none of a body that is awaited, or taking none of a response.
    pub stall: Duration,
    /// Until a node's response headers. Nodes enforce the limits on starts and on functions; this only
    /// catches a node that has hung, so it should be longer than those together.
    pub invoke: Duration,
    /// For [`crate::Edge::prepare`].
    pub prepare: Duration,
    /// Until the response headers of a proxy rule's target or an upstream origin.
    pub origin: Duration,
    /// How long a request waits for another's cache fill before it runs the function itself.
    pub cache_fill: Duration,
    /// How long after its response a request may still fetch its site, use `caches` and purge.
    pub background: Duration,
    /// From a background function's first failure to its next try. The last try waits twice as long.
    pub job_retry: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            idle: Duration::from_secs(60),
            stall: Duration::from_secs(60),
            invoke: Duration::from_secs(120),
            prepare: Duration::from_secs(300),
            origin: Duration::from_secs(26),
            cache_fill: Duration::from_secs(10),
            background: Duration::from_secs(300),
            job_retry: Duration::from_secs(60),
        }
    }
}
