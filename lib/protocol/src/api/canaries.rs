//! A deploy that takes over a site's visitors step by step.

use serde::{Deserialize, Serialize};

use super::{DeployId, RolloutEvent};

bodies! {
    pub struct Canary {
        /// The deploy that it is compared with.
        pub from: DeployId,
        pub state: CanaryState,
        /// Percentages that rise to 100.
        pub steps: Vec<u32>,
        /// The present one, or the last.
        pub share: u32,
        /// The least time for which each step is watched.
        pub hold_ms: u64,
        pub started_at: u64,
        /// When the present step began.
        pub since: u64,
        pub old: CanarySide,
        pub new: CanarySide,
        /// Why it was withdrawn.
        pub failure: Option<String>,
        /// Oldest first.
        pub events: Vec<RolloutEvent>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum CanaryState {
        Running,
        Published,
        Withdrawn,
    }

    /// Counted since the canary began.
    #[derive(Copy, Default)]
    pub struct CanarySide {
        pub requests: u64,
        /// With a status of 500 or more.
        pub failed: u64,
    }
}

impl Canary {
    pub fn is_running(&self) -> bool {
        self.state == CanaryState::Running
    }
}
