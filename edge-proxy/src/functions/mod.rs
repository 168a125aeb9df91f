//! Running functions: the call to a node, and the record that callbacks are held to.

pub(crate) mod flights;
pub(crate) mod invoke;
pub(crate) mod token;

use std::sync::Arc;

use self::{flights::Flights, token::Signer};
use crate::{Config, SetupError, nodes::Nodes};

pub(crate) struct Functions {
    pub nodes: Arc<Nodes>,
    pub flights: Flights,
    pub signer: Signer,
}

impl Functions {
    pub(crate) fn new(config: &Config) -> Result<Self, SetupError> {
        Ok(Self {
            nodes: Nodes::new(config)?,
            flights: Flights::new(config.timeouts.background),
            signer: Signer::new(&config.key),
        })
    }
}
