//! One version of the cluster, held in memory so that edges and agents at rest cost the database nothing.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tindra_protocol::{
    Digest, SiteName, Variables,
    fleet::{Position, View},
};
use tokio::sync::OnceCell;

use crate::store::NodeRow;

/// The setting that holds the view's `shares`.
pub(crate) const SHARES: &str = "shares";
/// The setting that holds the fleet of each agent that a rollout has retired, oldest first.
pub(crate) const RETIRED: &str = "retired_nodes";

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) version: u64,
    pub(crate) view: Arc<View>,
    /// Decommissioned ones too.
    pub(crate) nodes: Arc<BTreeMap<String, NodeRow>>,
    /// Each pair of versions between which the control plane was down.
    pub(crate) gaps: Arc<Vec<(u64, u64)>>,
    /// The sites that have been looked up since this version came.
    pub(crate) by_name: Mutex<HashMap<SiteName, KnownSite>>,
    pub(crate) by_id: Mutex<HashMap<String, KnownSite>>,
    /// The last update to be built, as JSON. Every edge that was up to date asks for the same one.
    pub(crate) last_update: tokio::sync::Mutex<Option<(Position, Bytes)>>,
    /// A whole view and its variables, once an edge of the first release has asked.
    pub(crate) whole: OnceCell<(Bytes, BTreeMap<Digest, Variables>)>,
}

#[derive(Clone)]
pub(crate) struct KnownSite {
    pub(crate) id: String,
    pub(crate) created_at: u64,
    pub(crate) storage_bytes: u64,
}
