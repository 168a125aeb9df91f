//! Running functions: where they run, the call to that node, and the record that callbacks are held to.

pub(crate) mod flights;
pub(crate) mod invoke;
pub(crate) mod nodes;
mod placement;
pub(crate) mod token;

use http::HeaderValue;

use self::{flights::Flights, nodes::Nodes, token::Signer};
use crate::{Config, SetupError};

pub(crate) struct Functions {
    pub nodes: Nodes,
    pub flights: Flights,
    pub signer: Signer,
    /// Where agents call back.
    endpoint: HeaderValue,
}

impl Functions {
    pub(crate) fn new(config: &Config) -> Result<Self, SetupError> {
        let endpoint = config.endpoint.to_string();
        Ok(Self {
            nodes: Nodes::default(),
            flights: Flights::new(config.timeouts.background),
            signer: Signer::new(&config.key),
            endpoint: endpoint.parse().map_err(|_| SetupError::Endpoint(endpoint))?,
        })
    }
}
