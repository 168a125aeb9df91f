//! One version of the view, held in memory so that edges and agents cost the database nothing.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use tindra_protocol::{Digest, Schedule, SiteName, api::DeployId};

use crate::store::NodeRow;

/// The setting that holds the view's `shares`.
pub(crate) const SHARES: &str = "shares";

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) version: u64,
    /// The view, as it is sent.
    pub(crate) json: Bytes,
    /// Decommissioned ones too.
    pub(crate) nodes: BTreeMap<String, NodeRow>,
    /// As JSON, by their digests in the view.
    pub(crate) variables: HashMap<Digest, Bytes>,
    pub(crate) sites: HashMap<SiteName, KnownSite>,
    /// Each site's storage quota, by its ID.
    pub(crate) quotas: HashMap<String, u64>,
    /// The scheduled functions of every published deploy.
    pub(crate) schedules: Vec<Scheduled>,
}

pub(crate) struct KnownSite {
    pub(crate) id: String,
    pub(crate) created_at: u64,
}

#[derive(Clone)]
pub(crate) struct Scheduled {
    pub(crate) site: SiteName,
    pub(crate) deploy: DeployId,
    pub(crate) function: String,
    pub(crate) schedule: Schedule,
}
