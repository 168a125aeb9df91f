//! What the edges make of the nodes, and where they send each service.

use serde::{Deserialize, Serialize};

use super::DeployId;
use crate::SiteName;

bodies! {
    pub struct Placement {
        /// By edge, then by node. A node that an edge finds nothing wrong with is left out.
        pub breakers: Vec<EdgeBreakers>,
        /// Each edge's busiest, added up. Busiest first.
        pub services: Vec<PlacedService>,
    }

    pub struct EdgeBreakers {
        pub edge: String,
        pub nodes: Vec<Breaker>,
    }

    /// Why one edge sends a node less than its share.
    pub struct Breaker {
        pub node: String,
        /// `silent`, `slow` or `failing`.
        pub symptom: Option<String>,
        /// A node with a symptom stays in while too many others are out.
        pub ejected: bool,
        /// It is new or has recovered, and takes its services one by one.
        pub ramping: bool,
        /// The share of its requests that go to other nodes, from 0 to 1.
        pub throttled: f64,
    }

    pub struct PlacedService {
        pub site: SiteName,
        pub deploy: DeployId,
        /// Requests a second.
        pub rate: f64,
        /// Those that get its requests.
        pub nodes: Vec<String>,
    }
}
