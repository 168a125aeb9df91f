//! The cluster's machines, and its keys.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Digest,
    fleet::{IsolationKind, NodeLoad, Role},
};

bodies! {
    pub struct Node {
        pub id: String,
        pub region: String,
        pub fleet: String,
        pub endpoint: String,
        pub weight: u32,
        pub runtime: Digest,
        pub platform: Digest,
        pub isolation: Option<IsolationKind>,
        pub state: NodeState,
        /// Zero while it is silent.
        pub load: NodeLoad,
        pub seen_at: u64,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum NodeState {
        Ready,
        /// Its fleet has no share of the traffic.
        Standby,
        /// Its heartbeats have stopped, and it is not evicted yet.
        Silent,
        Draining,
        Decommissioned,
    }

    pub struct Edge {
        pub id: String,
        pub region: String,
        pub endpoint: String,
        /// The version of the view that it serves.
        pub applied: u64,
        /// The time of the first change that it lacks, if it lacks any.
        pub lagging_since: Option<u64>,
        pub seen_at: u64,
    }

    /// An edge or an agent that was heard from in the last day, and has gone since.
    pub struct DownNode {
        pub id: String,
        pub role: Role,
        pub seen_at: u64,
        /// It said that it was stopping.
        pub stopped: bool,
    }

    pub struct Cluster {
        /// Of the view.
        pub version: u64,
        pub nodes: Vec<Node>,
        /// Those that are polling.
        pub edges: Vec<Edge>,
        #[serde(default)]
        pub down: Vec<DownNode>,
        /// So many nodes are silent that the registry doubts itself, and keeps them.
        pub protecting: bool,
    }

    #[serde(deny_unknown_fields)]
    pub struct Admission {
        /// The names of edges and agents.
        pub nodes: Vec<String>,
    }

    pub struct RemovedNode {
        /// An edge and an agent may share the name.
        pub roles: Vec<Role>,
        /// The IDs of the join tokens that it had used, which are now revoked.
        pub revoked_tokens: Vec<String>,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewShift {
        pub to: String,
        /// From 1 to 100.
        pub percent: u32,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum RotatedKey {
        MasterKey,
        Ca,
        ClusterKey,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewRotation {
        pub key: RotatedKey,
    }

    pub struct Rotation {
        pub key: RotatedKey,
        pub step: RotationStep,
        /// Each machine that has not taken this step, and what it needs.
        pub waiting_for: Vec<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum RotationStep {
        /// Every machine gets the new key, and goes on using the old one.
        Distributing,
        /// They use the new key, and still accept the old one.
        Switching,
        /// They drop the old key.
        Retiring,
    }
}

impl fmt::Display for RotatedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MasterKey => "master key",
            Self::Ca => "CA",
            Self::ClusterKey => "cluster key",
        })
    }
}
