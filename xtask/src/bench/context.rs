//! What every part of the benchmark needs.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use anyhow::{Result, ensure};

use super::{flags::Flags, tools::Programs};
use crate::cluster::{Cluster, Plan};

pub(super) struct Bench<'a> {
    pub(super) flags: &'a Flags,
    pub(super) programs: Programs,
    pub(super) stop: Arc<AtomicBool>,
    /// Folders that take long to remove, which can wait until the results are out.
    pub(super) leftovers: RefCell<Vec<Arc<tempfile::TempDir>>>,
}

impl Bench<'_> {
    /// A control plane, an edge and an agent as they are shipped, with metrics on.
    pub(super) fn cluster(&self, agent_flags: &str) -> Result<Cluster> {
        self.cluster_with(agent_flags, "")
    }

    pub(super) fn cluster_with(&self, agent_flags: &str, edge_flags: &str) -> Result<Cluster> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        Cluster::start(Plan {
            agent_flags: words(&format!("--metrics-listen 0 --leave-delay 0s {agent_flags}")),
            edge_flags: words(&format!("--metrics-listen 0 {edge_flags}")),
            stop: self.stop.clone(),
            ..Plan::new(&self.programs.tindra)
        })
    }

    pub(super) fn check_stop(&self) -> Result<()> {
        ensure!(!self.stop.load(SeqCst), "stopped by a signal");
        Ok(())
    }
}
