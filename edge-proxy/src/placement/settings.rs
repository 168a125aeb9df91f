//! What an operator decides about placement.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

/// The `[placement]` table of an edge's settings. Edges that share nodes should share it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    pub order: NodeOrder,
    /// A service spills when, on average, more of its requests than this await each of its nodes.
    pub spill_above: u32,
    /// The most nodes that one service spreads over. 1 turns spill off.
    pub max_spread: usize,
    /// How long a service's load must stay low before it gives nodes up.
    #[serde(deserialize_with = "duration")]
    pub shrink_after: Duration,
    /// How long a new or recovered node takes to reach its full weight.
    #[serde(deserialize_with = "duration")]
    pub ramp: Duration,
    /// The pause between two health probes of a node.
    #[serde(deserialize_with = "duration")]
    pub probe_interval: Duration,
    /// A node that answers nothing for this long is silent.
    #[serde(deserialize_with = "duration")]
    pub probe_timeout: Duration,
    /// After this long a silence, requests that cannot be repeated fail and streams are cut.
    #[serde(deserialize_with = "duration")]
    pub give_up_after: Duration,
    /// The shortest ejection. It doubles with each one in a row.
    #[serde(deserialize_with = "duration")]
    pub eject_for: Duration,
    /// Of one fleet's nodes in one region. Unless this is 0, one node may always be ejected.
    pub max_ejected_percent: u8,
    /// A node that has been ejected for this long is reported to the control plane.
    #[serde(deserialize_with = "duration")]
    pub decommission_after: Duration,
    /// Retries for each 100 requests.
    pub retry_percent: u8,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            order: NodeOrder::Rendezvous,
            spill_above: 16,
            max_spread: 16,
            shrink_after: Duration::from_secs(15),
            ramp: Duration::from_secs(30),
            probe_interval: Duration::from_millis(400),
            probe_timeout: Duration::from_secs(1),
            give_up_after: Duration::from_secs(10),
            eject_for: Duration::from_secs(2),
            max_ejected_percent: 50,
            decommission_after: Duration::from_secs(300),
            retry_percent: 10,
        }
    }
}

/// How a request's nodes are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeOrder {
    /// By its service, alike on every edge.
    Rendezvous,
    /// By chance. It is here to measure the other against.
    Random,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
    let text = String::deserialize(deserializer)?;
    let time = humantime::parse_duration(text.trim()).ok();
    time.filter(|time| !time.is_zero() && *time <= LONGEST).ok_or_else(|| {
        D::Error::custom(format!("{text:?} is not a time over zero and up to 30 days, like \"2s\""))
    })
}
