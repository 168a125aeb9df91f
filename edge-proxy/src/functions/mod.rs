//! What running functions takes: the nodes, and the record that callbacks are held to.

pub(crate) mod invocations;
pub(crate) mod jobs;
pub(crate) mod token;

use std::sync::Arc;

use self::{invocations::Invocations, jobs::Jobs, token::Signer};
use crate::{Config, SetupError, nodes::Nodes};

pub(crate) struct Functions {
    pub nodes: Arc<Nodes>,
    pub invocations: Arc<Invocations>,
    pub signer: Signer,
    pub jobs: Arc<Jobs>,
}

impl Functions {
    pub(crate) fn new(config: &Config) -> Result<Self, SetupError> {
        Ok(Self {
            nodes: Nodes::new(config)?,
            invocations: Arc::new(Invocations::new(config.timeouts.background)),
            signer: Signer::new(&config.callback_key),
            jobs: Jobs::new(config.jobs.clone()),
        })
    }
}
