//! All that a run saw. Times count from its start.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{schedule::Role, site::Kind};
use crate::usage::Usage;

#[derive(Clone, Default)]
pub(super) struct History {
    /// Requests are numbered from 0.
    pub(super) sent: usize,
    pub(super) visits: Vec<Visit>,
    /// The ID of each run of each POST, as the function told the witness.
    pub(super) runs: HashMap<usize, HashSet<String>>,
    /// In the order that they began. Each ends before the next of its site begins.
    pub(super) publications: Vec<Publication>,
    /// How each rollout ended.
    pub(super) rollouts: Vec<String>,
    pub(super) faults: usize,
    /// When an edge's files were harmed.
    pub(super) corrupted: Vec<(usize, Duration)>,
    /// The last try at each thing that must be served once the faults are over.
    pub(super) recovery: Vec<Visit>,
    /// At rest, before the first fault and after the last.
    pub(super) before: Vec<Holding>,
    pub(super) after: Vec<Holding>,
    /// Processes that outlived the node that started them.
    pub(super) orphans: Vec<String>,
    /// A node ended, panicked or would not stop, or a rollout did not end.
    pub(super) mishaps: Vec<String>,
}

/// What a visitor asks for.
#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub(super) edge: usize,
    pub(super) site: &'static str,
    pub(super) kind: Kind,
    /// The ID and version of a deploy, if it is asked at its own address.
    pub(super) preview: Option<(String, u32)>,
}

#[derive(Clone, Debug)]
pub(super) struct Visit {
    pub(super) number: usize,
    pub(super) ask: Ask,
    pub(super) began: Duration,
    pub(super) ended: Duration,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// A whole 200. Each line comes with how often it stands in a row.
    Answered(Vec<(String, usize)>),
    /// Any other status, with its `x-tindra-error`.
    Refused { status: u16, code: Option<String> },
    /// The function says that a call of its own failed.
    GaveUp,
    /// There was no connection, or it ended before the response did.
    Broken,
    /// The connection stayed open and said nothing.
    Hung,
    /// Another response followed the first.
    Twice,
}

/// A deploy or a rollback.
#[derive(Clone, Debug)]
pub(super) struct Publication {
    pub(super) site: &'static str,
    pub(super) version: u32,
    pub(super) began: Duration,
    /// One that was not acknowledged may take effect or not, at any time.
    pub(super) acknowledged: Option<Acknowledgement>,
}

#[derive(Clone, Debug)]
pub(super) struct Acknowledgement {
    pub(super) at: Duration,
    pub(super) id: String,
    /// Whether it said that every edge serves it.
    pub(super) everywhere: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Holding {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) usage: Usage,
}
