//! What an edge needs to know of the cluster, and of each site. It holds no secret.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Digest, FunctionLimits, Limits, Release, SiteName, deploy_id::DeployId};

/// All but the sites.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// From 1. It only rises, and one version is the same view on every replica.
    pub version: u64,
    pub nodes: Vec<NodeView>,
    /// Each fleet's percentage of the traffic. A fleet that is not listed gets none, unless none is
    /// listed: then all nodes serve as one fleet.
    pub shares: BTreeMap<String, u32>,
    pub shifts: Vec<RegionShift>,
    /// The version of the certificate for each host name.
    pub certificates: BTreeMap<String, Digest>,
    /// The key authorisation for each token of an ACME HTTP-01 challenge.
    pub challenges: BTreeMap<String, String>,
    /// By site's ID. They are not in the sites' records, so that a new share compiles nothing again.
    #[serde(default)]
    pub canaries: BTreeMap<String, CanaryView>,
}

/// A share of one site's visitors gets this deploy, in place of the published one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CanaryView {
    pub deploy: DeployId,
    pub percent: u32,
    /// Tells it from the site's other canaries.
    pub started_at: u64,
}

/// What edges of the first release are sent, and have saved.
#[derive(Serialize, Deserialize)]
pub struct WholeView {
    #[serde(flatten)]
    pub view: View,
    pub sites: Vec<SiteView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeView {
    pub id: String,
    pub region: String,
    pub fleet: String,
    pub endpoint: String,
    pub weight: u32,
    pub release: Release,
    /// When the agent's process started. A change means that the node has lost its instances.
    pub started_at: u64,
    /// It finishes what it has, and gets nothing new.
    pub draining: bool,
    #[serde(default)]
    pub isolation: Option<IsolationKind>,
}

/// What a node's functions run in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum IsolationKind {
    Firecracker,
    Process,
}

impl fmt::Display for IsolationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Edges in `from` send this percentage of their traffic to the nodes of `to`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RegionShift {
    pub from: String,
    pub to: String,
    pub percent: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteView {
    /// Unlike the name, never used again.
    pub id: String,
    pub name: SiteName,
    /// At the site's primary domain.
    pub url: String,
    /// Where the published deploy is served, in lower case: the site's own host, then its domains.
    pub hosts: Vec<String>,
    /// One of `deploys`.
    pub published: Option<DeployId>,
    /// Every finished deploy that is still kept, newest first.
    pub deploys: Vec<DeployView>,
    /// Names production's variables. They include `SITE_ID`, `SITE_NAME` and `URL`.
    pub variables: Digest,
    pub limits: Limits,
    #[serde(default)]
    pub function_limits: FunctionLimits,
    pub server_timing: bool,
    /// The digest of the HMAC, under the service key, of [`preview_password_message`].
    #[serde(default)]
    pub preview_password: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeployView {
    pub id: DeployId,
    pub manifest: Digest,
    /// The host of its preview URL.
    pub host: String,
    /// Such as `production` or `deploy-preview`.
    pub context: String,
    /// Names the variables of its context, unless those are production's.
    #[serde(default)]
    pub variables: Option<Digest>,
    /// It is kept for a rollback, and answers nowhere until it is published.
    #[serde(default)]
    pub closed: bool,
    /// It runs as a published deploy does, for the visitors that its [`CanaryView`] sends it.
    #[serde(default)]
    pub is_canary: bool,
    /// Another host for its preview.
    #[serde(default)]
    pub alias_host: Option<String>,
    /// Although it is closed, skew protection reaches it until this time, in milliseconds since 1970.
    #[serde(default)]
    pub skew_until: Option<u64>,
}

pub fn preview_password_message(site_id: &str, password: &[u8]) -> Vec<u8> {
    [b"preview password\n", site_id.as_bytes(), b"\n", password].concat()
}
