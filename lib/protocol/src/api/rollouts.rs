//! Fleets, and the rollouts that replace one with another.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{DownNode, Edge, Node};

bodies! {
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct NewRollout {
        /// The new fleet's name. By default, `fleet-` and the rollout's ID.
        pub to: Option<String>,
        /// Passed on to the provider, such as a machine image's name.
        pub release: Option<String>,
        /// In each region. By default, as many as the serving fleet has there.
        pub nodes: Option<u32>,
        /// Percentages that rise to 100.
        pub steps: Option<Vec<u32>>,
        /// How long each step is watched.
        pub hold_ms: Option<u64>,
        /// Edges that are gone for good, and need not confirm.
        pub without_edges: Vec<String>,
    }

    pub struct Rollout {
        /// From 1.
        pub id: u64,
        /// The blue fleet.
        pub from: String,
        /// The green fleet.
        pub to: String,
        pub release: Option<String>,
        /// Green's size in each region.
        pub nodes: BTreeMap<String, u32>,
        pub phase: Phase,
        /// Green's percentage of the traffic.
        pub share: u32,
        /// Why it is being undone, or was.
        pub failure: Option<String>,
        /// Oldest first.
        pub events: Vec<RolloutEvent>,
    }

    /// Once a rollout has a `failure`, it is green that drains and stops.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Phase {
        /// The provider starts green.
        Starting,
        /// Green's nodes register.
        Joining,
        /// Each of them answers an invocation.
        Checking,
        /// They load the hot services.
        Warming,
        /// The edges confirm a new share.
        Shifting,
        /// Green's errors and latency are compared with blue's.
        Watching,
        /// The fleet that is going ends its requests.
        Draining,
        /// The provider stops it.
        Stopping,
        Done,
        RolledBack,
    }

    pub struct RolloutEvent {
        pub at: u64,
        pub text: String,
    }

    pub struct Fleets {
        /// Each fleet's percentage of the traffic. While it is empty, all nodes serve as one fleet.
        pub shares: BTreeMap<String, u32>,
        /// Where it really goes: edges pass over a fleet with no node that serves.
        #[serde(default)]
        pub traffic: BTreeMap<String, u32>,
        pub nodes: Vec<Node>,
        #[serde(default)]
        pub down: Vec<DownNode>,
        /// Those that are polling.
        pub edges: Vec<Edge>,
        /// Of the view.
        pub version: u64,
        /// The latest.
        pub rollout: Option<Rollout>,
    }
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::RolledBack)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RolledBack => f.write_str("rolled back"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

const MAX_STEPS: usize = 20;

/// Of a fleet's rollout, or of a canary.
pub fn check_steps(steps: &[u32]) -> Result<(), String> {
    let rising = steps.first() > Some(&0) && steps.is_sorted_by(|a, b| a < b);
    (rising && steps.last() == Some(&100) && steps.len() <= MAX_STEPS).then_some(()).ok_or_else(
        || format!("the steps are up to {MAX_STEPS} percentages that rise to 100, like 5,25,100"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_must_rise_to_a_hundred() {
        let many = |count: usize| (1..=100).skip(100 - count).collect::<Vec<u32>>();
        for good in [vec![100], many(MAX_STEPS)] {
            assert_eq!(check_steps(&good), Ok(()));
        }
        let too_many = many(MAX_STEPS + 1);
        for bad in [&[][..], &[0, 100], &[50], &[50, 50, 100], &[101, 100], &too_many] {
            assert!(check_steps(bad).is_err(), "{bad:?}");
        }
    }
}
