//! How an edge follows the view.

use std::time::Duration;

use tindra_protocol::Digest;

#[derive(Clone, Debug)]
pub struct Following {
    /// The longest that a poll waits for a new view.
    pub poll_wait: Duration,
    /// How long views must stay near-empty to be believed.
    pub doubt: Duration,
    /// How long a deploy or an image that cannot be fetched keeps its view from counting as applied.
    pub fetch_timeout: Duration,
    /// An unused object is removed after one or two of these.
    pub sweep_interval: Duration,
    /// Objects that stay though no view needs them.
    pub keep: Vec<Digest>,
}

impl Default for Following {
    fn default() -> Self {
        Self {
            poll_wait: Duration::from_secs(10),
            doubt: Duration::from_secs(30),
            fetch_timeout: Duration::from_secs(60),
            sweep_interval: Duration::from_secs(600),
            keep: Vec::new(),
        }
    }
}
