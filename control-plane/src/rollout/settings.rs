//! What an operator decides about rollouts.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};
use tindra_protocol::api::check_steps;

use crate::duration::duration;

const MAX_HOLD_MS: u64 = 7 * 24 * 3600 * 1000;
const MINUTE: Duration = Duration::from_secs(60);

/// The `[rollout]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rollouts {
    /// A program and its first arguments, which starts and stops nodes. Empty if the operator does that.
    pub provider: Vec<String>,
    /// For one run of the provider.
    #[serde(deserialize_with = "duration")]
    pub provider_timeout: Duration,
    /// The life of the join token that the provider is given.
    #[serde(deserialize_with = "duration")]
    pub token_ttl: Duration,
    /// Green's percentages of the traffic.
    #[serde(deserialize_with = "steps")]
    pub steps: Vec<u32>,
    /// How long each step is watched.
    #[serde(deserialize_with = "duration")]
    pub hold: Duration,
    /// For green's nodes to register, for their check, and for their warming.
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Duration,
    /// For every edge to confirm a step, and to report on it.
    #[serde(deserialize_with = "duration")]
    pub confirm_timeout: Duration,
    /// For a fleet's last requests and streams to end.
    #[serde(deserialize_with = "duration")]
    pub drain_timeout: Duration,
    /// An edge that was heard from this recently may still be serving, so a rollout needs its word.
    #[serde(deserialize_with = "duration")]
    pub remember_edges: Duration,
    /// How many more of each 1000 requests may fail on green than on blue.
    pub extra_errors_per_mille: u16,
    /// No request that is quicker than this counts as slow.
    #[serde(deserialize_with = "duration")]
    pub slow_above: Duration,
}

impl Default for Rollouts {
    fn default() -> Self {
        Self {
            provider: Vec::new(),
            provider_timeout: 10 * MINUTE,
            token_ttl: 60 * MINUTE,
            steps: vec![5, 25, 50, 100],
            hold: MINUTE / 2,
            start_timeout: 10 * MINUTE,
            confirm_timeout: MINUTE,
            drain_timeout: 5 * MINUTE,
            remember_edges: 10 * MINUTE,
            extra_errors_per_mille: 10,
            slow_above: Duration::from_millis(100),
        }
    }
}

pub(crate) fn check_hold(millis: u64) -> Result<(), String> {
    (1..=MAX_HOLD_MS)
        .contains(&millis)
        .then_some(())
        .ok_or_else(|| "a step is held for 1 ms to 7 days".into())
}

fn steps<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u32>, D::Error> {
    let steps = Vec::deserialize(from)?;
    check_steps(&steps).map_err(D::Error::custom)?;
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_steps_are_valid() {
        assert_eq!(check_steps(&Rollouts::default().steps), Ok(()));
    }
}
