//! What edges and agents say to the control plane, and it to them. Bodies are JSON.
//!
//! Every call but [`JOIN_PATH`] needs a client certificate of the role named. A refusal's body is an
//! [`crate::api::Problem`]. Any replica can answer any call.

mod counts;
mod feed;
mod identity;
mod shipment;
mod trust;
mod view;

use std::{collections::BTreeMap, time::Duration};

pub use counts::SiteCounts;
pub use feed::{Position, SiteChange, SiteRecord, Update};
use http::HeaderName;
pub use identity::{Identity, JoinToken, Role};
use serde::{Deserialize, Serialize};
pub use shipment::{Counted, Line, MAX_SHIPMENT_BYTES, Shipment, SiteLog};
pub use trust::{Removed, Restored, Trust};
pub use view::{
    CanaryView, DeployView, IsolationKind, NodeView, RegionShift, SiteView, View, WholeView,
    preview_password_message,
};

use crate::{Digest, Release, SiteName, Variables, deploy_id::DeployId, format};

/// The format of all the messages here. It rises only for a change that an older reader cannot ignore.
pub const FORMAT: u64 = 1;
/// On every call, either way: its [`FORMAT`]. Whoever is called refuses one above its own.
pub const FORMAT_HEADER: HeaderName = HeaderName::from_static("x-tindra-format");
/// On the control plane's answers: the version of its [`Trust`].
pub const TRUST_HEADER: HeaderName = HeaderName::from_static("x-tindra-trust");

/// `POST` a [`Join`], for an [`Issued`]. The server's chain ends in the CA that the token pins.
pub const JOIN_PATH: &str = "/join";
/// Edge or agent: `POST` a [`Renew`], for an [`Issued`] of the same identity.
pub const RENEW_PATH: &str = "/renew";
/// Agent: `POST` a [`Heartbeat`], for a [`HeartbeatReply`].
pub const HEARTBEAT_PATH: &str = "/heartbeat";
/// Edge: `POST` a [`Poll`]. Answers an [`Update`], or 204 when the wait is over.
pub const VIEW_PATH: &str = "/view";
/// Edge or agent: `POST` a [`Shipment`]. Answers 204 once it is stored.
pub const SHIPMENTS_PATH: &str = "/shipments";
/// Followed by a digest: a release's image. An agent may `PUT` it, and an edge or agent `GET` it.
pub const IMAGES_PATH: &str = "/images/";
/// Edge: `GET` an [`object_path`], a static file or a function image.
pub const OBJECTS_PATH: &str = "/blobs/";
/// Edge: `GET` a [`manifest_path`], the JSON whose digest is [`DeployView::manifest`].
pub const MANIFESTS_PATH: &str = "/manifests/";
/// An edge of the first release: `GET` with a digest from a [`WholeView`], for those [`Variables`].
pub const VARIABLES_PATH: &str = "/variables/";
/// Edge: `GET` with a version from [`View::certificates`], for its [`crate::api::CertificatePair`].
pub const CERTIFICATES_PATH: &str = "/certificates/";

/// On an edge, for the control plane: `POST` a [`Load`]. Answers 204, or [`crate::link::ERROR`] with the
/// cause as its body.
pub const LOAD_PATH: &str = "/admin/load";
/// On an edge, for the control plane: `POST` a [`Run`], for an [`crate::api::FunctionRun`]. An error means
/// that the function was not run.
pub const RUN_PATH: &str = "/admin/run";

/// The fleet of a node that names none.
pub const DEFAULT_FLEET: &str = "default";
/// The region of a node or edge that names none.
pub const DEFAULT_REGION: &str = "local";

pub fn object_path(site_id: &str, digest: Digest) -> String {
    format!("{OBJECTS_PATH}{site_id}/{digest}")
}

pub fn manifest_path(site_id: &str, deploy: DeployId, manifest: Digest) -> String {
    format!("{MANIFESTS_PATH}{site_id}/{deploy}/{manifest}")
}

/// Whether `text` can name a node, an edge, a region or a fleet: one lower-case DNS label.
pub fn is_name(text: &str) -> bool {
    text.parse::<SiteName>().is_ok()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    /// It decides the role.
    pub token: JoinToken,
    /// The node's or edge's ID from now on. See [`is_name`].
    pub name: String,
    /// In PEM. Only its key is used.
    pub csr: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renew {
    pub csr: String,
}

/// A certificate for both ends of TLS, with the names of [`Identity::dns_names`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Issued {
    pub identity: Identity,
    /// In PEM.
    pub certificate: String,
    /// In PEM.
    pub ca: String,
    /// In milliseconds since 1970, as are all times here.
    pub renew_at: u64,
    pub expires_at: u64,
    #[serde(default)]
    pub trust: Trust,
    /// For edges alone, as are the other keys. It signs what any edge must accept from a visitor.
    pub cluster_key: Option<[u8; 32]>,
    /// While that key is rotated: the one that is accepted, but does not sign.
    #[serde(default)]
    pub other_cluster_key: Option<[u8; 32]>,
    /// Salts the digests of variables, and so service IDs. It grants nothing, and never changes. In the
    /// first release, the cluster key did this too.
    #[serde(default)]
    pub service_key: Option<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The name in the agent's certificate.
    pub id: String,
    pub region: String,
    pub fleet: String,
    /// The operator named no fleet, so after a rollout the agent belongs in the one that serves.
    #[serde(default)]
    pub any_fleet: bool,
    /// Where edges reach the agent.
    pub endpoint: String,
    pub weight: u32,
    pub release: Release,
    /// When the agent's process started.
    pub started_at: u64,
    /// An agent of an earlier release does not say.
    #[serde(default)]
    pub isolation: Option<IsolationKind>,
    pub load: NodeLoad,
    /// The agent is stopping, and wants no new requests.
    pub draining: bool,
    /// The agent's last word: forget the node now.
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct NodeLoad {
    /// Running or queued.
    pub requests: u64,
    pub instances: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// When to send the next.
    pub interval_ms: u64,
    /// For the agent to upload. The node is not registered until there are none.
    pub missing_images: Vec<Digest>,
    /// The node gets no traffic until an operator admits it again.
    pub decommissioned: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Poll {
    /// The newest version that the edge has been sent, or 0.
    pub seen: u64,
    /// An edge of the first release has none, and is answered with a [`WholeView`].
    #[serde(default)]
    pub position: Option<Position>,
    /// The control plane may wait for less, so as to hear from the edge often enough.
    pub wait_ms: u64,
    pub report: EdgeReport,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EdgeReport {
    /// The name in the edge's certificate.
    pub id: String,
    pub region: String,
    /// Where the control plane reaches the edge.
    pub endpoint: String,
    /// When the edge's process started, and its counts with it.
    pub started_at: u64,
    /// All of this version is served. Changes wait for it, so an edge polls again as soon as it rises.
    pub applied: u64,
    /// All of this one is served too, but for the sites in `pending`.
    pub received: u64,
    /// The sites whose files are on their way: [`MAX_PENDING`] at most.
    pub pending: Vec<SiteName>,
    /// The deploys in that version that the edge cannot serve, newest first, and [`MAX_UNSERVED`] at most.
    pub unserved: Vec<Unserved>,
    /// The edge has no geo database, so it cannot tell a visitor's country.
    pub lacks_geo: bool,
    pub fleets: BTreeMap<String, FleetStats>,
    /// By site's ID.
    pub canaries: BTreeMap<String, CanaryCounts>,
    /// Busiest first, and [`MAX_HOT`] at most.
    pub hot: Vec<HotService>,
    /// Nodes that have kept failing for so long that this edge would have them decommissioned.
    pub failing: Vec<String>,
    /// The nodes that this edge sends less than their share.
    pub breakers: Vec<crate::api::Breaker>,
    /// The edge's last word: wait for it no longer.
    pub leaving: bool,
    /// The control plane fills in these two: the stamp of the edge's certificate,
    pub stamp: u64,
    /// and the time of the first change that the edge still lacks.
    pub lagging_since: Option<u64>,
}

impl EdgeReport {
    /// Whether the edge serves `site` as of `version`, or with `None` has that version's view.
    pub fn serves(&self, version: u64, site: Option<&SiteName>) -> bool {
        let is_pending = site.is_some_and(|site| self.pending.contains(site));
        self.applied >= version || (self.received >= version && !is_pending)
    }
}

pub const MAX_HOT: usize = 64;
pub const MAX_PENDING: usize = 256;
pub const MAX_UNSERVED: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unserved {
    pub site: SiteName,
    pub deploy: DeployId,
    pub cause: String,
}

/// Upper bounds of the buckets of [`FleetStats::latency`]. One more bucket holds the rest.
pub const LATENCY_BOUNDS_MS: [u64; 14] =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000];

/// Counts of attempts on one fleet's nodes, which only rise while the edge runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetStats {
    pub requests: u64,
    pub platform_errors: u64,
    /// Failures that are a site's on their face, though a bad runtime can cause them.
    pub site_errors: u64,
    /// By time to the response's headers.
    pub latency: [u64; LATENCY_BOUNDS_MS.len() + 1],
    /// Open now.
    pub in_flight: u64,
}

impl FleetStats {
    pub fn failed(&self) -> u64 {
        self.platform_errors + self.site_errors
    }

    /// Adds what was counted between two readings. It leaves `in_flight` alone.
    pub fn add_rise(&mut self, before: &Self, now: &Self) {
        self.requests += now.requests.saturating_sub(before.requests);
        self.platform_errors += now.platform_errors.saturating_sub(before.platform_errors);
        self.site_errors += now.site_errors.saturating_sub(before.site_errors);
        for ((sum, before), now) in self.latency.iter_mut().zip(before.latency).zip(now.latency) {
            *sum += now.saturating_sub(before);
        }
    }

    pub fn add_latency(&mut self, took: Duration) {
        self.latency[LATENCY_BOUNDS_MS.partition_point(|&ms| Duration::from_millis(ms) < took)] +=
            1;
    }
}

/// What visitors have got from each side of a canary, since it began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CanaryCounts {
    /// As in its [`CanaryView`].
    pub started_at: u64,
    pub old: FleetStats,
    pub new: FleetStats,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotService {
    pub site: SiteName,
    pub deploy: DeployId,
    /// Requests a second.
    pub rate: f64,
    /// Those that this edge sends its requests to.
    pub nodes: Vec<String>,
}

/// Asks an edge to have a deploy's functions loaded where its requests will go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    /// The edge first waits until it has applied this version of the view.
    pub version: u64,
    pub site: SiteName,
    pub deploy: DeployId,
    /// On the service's first node in this fleet, in place of each fleet that has traffic.
    pub fleet: Option<String>,
    /// On this node, whatever its rank, which must then answer an invocation that runs no handler.
    pub node: Option<String>,
    /// Load the deploy as a change would leave it, and not as the view has it.
    #[serde(default)]
    pub trial: Option<Trial>,
}

/// Asks an edge to run a serverless function once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The edge first waits until it has applied this version of the view.
    pub version: u64,
    pub site: SiteName,
    pub deploy: DeployId,
    pub function: String,
}

/// How a deploy would be served after a change that is not yet made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub published: bool,
    /// All of them.
    pub variables: Variables,
}

/// Refuses a call between a node and the control plane, either way, that is in a later format.
pub fn check_format(headers: &http::HeaderMap) -> Result<(), format::Newer> {
    let found = headers.get(FORMAT_HEADER);
    found.map_or(Ok(()), |found| format::check_text(found.as_bytes(), FORMAT))
}
