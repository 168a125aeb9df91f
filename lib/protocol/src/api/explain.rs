//! What an edge would do with a request to a deployed site.

use serde::{Deserialize, Serialize};

use super::DeployId;
use crate::SiteName;

bodies! {
    #[serde(deny_unknown_fields)]
    pub struct Inquiry {
        /// A whole URL, or a path on the deploy's own host.
        pub url: String,
        /// `GET` by default.
        pub method: Option<String>,
        /// Each is `NAME: VALUE`.
        #[serde(default)]
        pub headers: Vec<String>,
        /// The visitor's, as a two-letter code.
        pub country: Option<String>,
        /// By default, the published one.
        pub deploy: Option<DeployId>,
        /// The edge to ask. By default, the first that answers.
        pub edge: Option<String>,
    }

    pub struct Explanation {
        pub site: SiteName,
        pub deploy: DeployId,
        /// The edge that answered.
        pub edge: String,
        /// The functions that run, the routes that do not, and what the origin does.
        #[cfg_attr(feature = "openapi", schema(value_type = Object))]
        pub routing: serde_json::Value,
        /// Each group of one fleet in one region, best node first. The groups in use come first. It is
        /// empty for a deploy with no functions.
        pub nodes: Vec<RankedNode>,
    }

    pub struct RankedNode {
        /// From 1, within its group.
        pub rank: u32,
        pub id: String,
        pub region: String,
        pub fleet: String,
        pub weight: u32,
        /// The service ID there, which depends on the node's release.
        pub service: String,
        /// Whether this edge sends it the service's requests.
        pub chosen: bool,
        /// `up`, `ramping`, `silent`, `slow` or `failing`.
        pub health: String,
    }
}

/// An [`Inquiry`] as the control plane passes it on, with a whole URL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeInquiry {
    /// The edge first waits until it has applied this version of the view.
    pub version: u64,
    pub site: SiteName,
    pub deploy: DeployId,
    pub edge: String,
    pub inquiry: Inquiry,
}

impl EdgeInquiry {
    /// On an edge, for the control plane: `POST` one, for an [`Explanation`].
    pub const PATH: &str = "/admin/explain";
}
