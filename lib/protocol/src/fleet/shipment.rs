//! The sites' log lines and counts, on their way from an edge or an agent to the control plane.

use serde::{Deserialize, Serialize};

use super::SiteCounts;
use crate::{
    SiteName,
    api::DeployId,
    guest::{Level, Source},
};

/// Of a [`Shipment`] as JSON, which can spell one byte of a message with six.
pub const MAX_SHIPMENT_BYTES: usize = 4 << 20;

/// A sender has one under way at a time, and repeats it until it is answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    /// Random, and new whenever the sender starts.
    pub run: u64,
    /// It rises from 1 within a run. A number that has been stored is ignored.
    pub number: u64,
    pub logs: Vec<SiteLog>,
    /// From edges alone.
    pub counts: Vec<Counted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteLog {
    pub site: SiteName,
    /// Tells the site from a deleted one of the same name. Without it, the lines' times must.
    pub site_id: Option<String>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub at: u64,
    pub level: Level,
    pub source: Source,
    pub function: Option<String>,
    pub request: Option<String>,
    pub deploy: Option<DeployId>,
    pub message: String,
    /// How many dropped lines this one stands for.
    pub dropped: u64,
}

impl Line {
    /// What a line takes up beside its text, in memory or in a table with its indexes.
    pub const OVERHEAD_BYTES: usize = 200;

    /// What it counts for against a limit.
    pub fn bytes(&self) -> usize {
        let length = |label: &Option<String>| label.as_ref().map_or(0, String::len);
        Self::OVERHEAD_BYTES + self.message.len() + length(&self.function) + length(&self.request)
    }
}

/// Counts that no earlier shipment has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub site: SiteName,
    pub site_id: String,
    /// They are of the site's previews, and not of production.
    #[serde(default)]
    pub is_preview: bool,
    /// A time in the minute that they belong to.
    pub at: u64,
    pub counts: SiteCounts,
}
