//! The bodies of the control plane's public HTTP API. `docs/openapi.json` gives the routes.
//!
//! Times are in milliseconds since 1970.

#[cfg(feature = "openapi")]
mod schema;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Digest, FunctionLimits, Limits, SiteName, Variables, finding::Finding, manifest::Manifest,
};

mod canaries;
mod certificates;
mod cluster;
mod explain;
mod forms;
mod functions;
mod logs;
mod placement;
mod purges;
mod rollouts;
mod stats;
mod tokens;

pub use crate::deploy_id::DeployId;
pub use canaries::{Canary, CanarySide, CanaryState};
pub use certificates::{Certificate, CertificatePair};
pub use cluster::{
    Admission, Cluster, DownNode, Edge, NewRotation, NewShift, Node, NodeState, RemovedNode,
    RotatedKey, Rotation, RotationStep,
};
pub use explain::{EdgeInquiry, Explanation, Inquiry, RankedNode};
pub use forms::{Form, FormField, FormFile, Submission};
pub use functions::{FunctionKind, FunctionRun, ServerlessFunction};
pub use logs::{LogEntry, LogPage};
pub use placement::{Breaker, EdgeBreakers, PlacedService, Placement};
pub use purges::{NewPurge, Purge, PurgeExchange, PurgeNews, Purged};
pub use rollouts::{Fleets, NewRollout, Phase, Rollout, RolloutEvent, check_steps};
pub use stats::{Latency, Starts, Stats, Statuses, Traffic};
pub use tokens::{
    CreatedJoinToken, CreatedToken, NewJoinToken, NewToken, Permission, Scope, Token,
};

impl NewSite {
    /// So that a deploy's ID, two hyphens and the name fit in one DNS label.
    pub const MAX_NAME_BYTES: usize = 49;
}

impl Default for SiteSettings {
    fn default() -> Self {
        let (limits, functions) = Default::default();
        Self { limits, functions, server_timing: false, storage_bytes: 10 << 30 }
    }
}

/// An alias takes the place of a deploy's ID in a preview's host.
pub fn check_alias(alias: &str, site: &SiteName) -> Result<(), String> {
    if crate::fleet::is_name(alias)
        && crate::fleet::is_name(&format!("{alias}--{site}"))
        && alias.parse::<DeployId>().is_err()
    {
        return Ok(());
    }
    Err(format!(
        "{alias:?} cannot be an alias: use up to {} lower-case letters, digits and inner hyphens, \
         unlike a deploy's ID",
        61_usize.saturating_sub(site.as_str().len())
    ))
}

/// The variables that every site has, under its own.
pub fn standard_variables(id: &str, name: &SiteName, url: &str) -> Variables {
    let variables = [("SITE_ID", id), ("SITE_NAME", name.as_str()), ("URL", url)];
    variables.map(|(name, value)| (name.into(), value.into())).into()
}

bodies! {
    /// The body of every refusal.
    pub struct Problem {
        /// Such as `not_found`. Only a status of 503 is worth trying again.
        pub code: String,
        pub message: String,
        /// With the code `findings`: those that are not accepted.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub findings: Vec<Finding>,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewSite {
        pub name: SiteName,
    }

    pub struct Site {
        pub id: String,
        pub name: SiteName,
        /// At its primary domain, or at its own host if it has no domain.
        pub url: String,
        /// The name that the platform gives it, which its previews' hosts end in.
        pub host: String,
        /// The primary one first.
        pub domains: Vec<String>,
        pub published: Option<DeployId>,
        /// The deploy that a rollback would publish.
        pub previous: Option<DeployId>,
        /// The deploy that has a share of its visitors.
        pub canary: Option<DeployId>,
        pub settings: SiteSettings,
        #[serde(default)]
        pub has_preview_password: bool,
        pub created_at: u64,
    }

    #[serde(default, deny_unknown_fields)]
    pub struct SiteSettings {
        /// For each instance: `cpu_millis`, `memory_mib` and `connections`.
        #[cfg_attr(feature = "openapi", schema(value_type = Object))]
        pub limits: Limits,
        /// For serverless functions: `memory_mib`, `timeout_seconds`, `scheduled_seconds`, `background_seconds`,
        /// `request_bytes`, `response_bytes` and `background_request_bytes`.
        #[cfg_attr(feature = "openapi", schema(value_type = Object))]
        pub functions: FunctionLimits,
        /// Whether responses carry `Server-Timing`.
        pub server_timing: bool,
        /// The quota of its Blobs. Its form submissions have another of the same size.
        pub storage_bytes: u64,
    }

    #[serde(deny_unknown_fields)]
    pub struct PreviewPassword {
        pub password: String,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewAlias {
        pub deploy: DeployId,
    }

    /// Each name's new value, or null to remove it. All change at once.
    pub struct VariableChanges(pub BTreeMap<String, Option<String>>);

    pub struct VariableValues(pub BTreeMap<String, String>);

    #[serde(deny_unknown_fields)]
    pub struct NewDeploy {
        /// As `tindra deploy` builds it.
        #[cfg_attr(feature = "openapi", schema(value_type = Object))]
        pub manifest: Manifest,
        /// Such as `production` or `deploy-preview`.
        pub context: String,
        #[serde(default)]
        pub message: String,
        /// The Git commit and branch that it was made from, if known.
        #[serde(default)]
        pub commit: Option<String>,
        #[serde(default)]
        pub branch: Option<String>,
        /// It is to be published. It is checked for that at once, and has no preview meanwhile.
        #[serde(default)]
        pub production: bool,
        /// The names of the findings that the owner accepts.
        #[serde(default)]
        pub accept: Vec<String>,
    }

    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Publish {
        /// The names of the findings that the owner accepts, besides those accepted with the deploy.
        pub accept: Vec<String>,
        /// Percentages of the visitors that rise to 100. The answer comes once the first is served.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub canary: Option<Vec<u32>>,
        /// The least time for which each of those is watched.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub hold_ms: Option<u64>,
    }

    pub struct DeployPlan {
        pub deploy: Deploy,
        /// The files and the image to upload before the deploy can be finished.
        pub missing: Vec<Digest>,
        /// Those that were accepted.
        pub findings: Vec<Finding>,
    }

    pub struct Deploy {
        pub id: DeployId,
        pub site: SiteName,
        pub state: DeployState,
        pub preview_url: String,
        /// It was published, or made for that, and is not now. Its preview URL does not answer.
        pub closed: bool,
        pub context: String,
        pub message: String,
        pub commit: Option<String>,
        pub branch: Option<String>,
        /// Its lasting URL, until a later preview takes its alias.
        pub alias_url: Option<String>,
        pub files: u64,
        /// How many edge functions it has.
        pub functions: u64,
        #[serde(default)]
        pub serverless: Vec<ServerlessFunction>,
        /// Its functions are being loaded for a publish.
        #[serde(default)]
        pub publishing: bool,
        /// Why its last publish failed.
        pub failure: Option<String>,
        /// Its latest.
        pub canary: Option<Canary>,
        pub created_at: u64,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum DeployState {
        Uploading,
        /// Served at its preview URL, unless it is closed.
        Ready,
        /// Served at the site's own hosts too.
        Published,
    }

    /// A change that is stored, and how far it has got.
    pub struct Served {
        pub deploy: Deploy,
        /// The site's URL if the deploy is published, and otherwise its preview URL.
        pub url: String,
        /// How many edges serve it.
        pub edges: u64,
        /// Live edges that had not confirmed when the wait ran out. They catch up by themselves.
        pub lagging: Vec<String>,
    }

    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Rollback {
        /// A deploy that was published before. By default, the last one.
        pub to: Option<DeployId>,
    }

    pub struct AuditEntry {
        /// It rises with each entry.
        pub id: u64,
        pub at: u64,
        /// A token's name and ID, or a part of Tindra.
        pub actor: String,
        /// Such as `deploy.publish`.
        pub action: String,
        pub site: Option<SiteName>,
        pub detail: String,
    }
}
