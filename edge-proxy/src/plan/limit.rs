//! A rate limit, as a deploy declares it.

use tindra_protocol::manifest::RateLimit;

use crate::{DeployError, path::Target};

/// A function's or a rule's limit.
pub(crate) struct Limit {
    /// What it belongs to. Counts are kept under this name, so they carry over to the next deploy.
    pub owner: String,
    pub settings: RateLimit,
    pub page: Option<Target>,
}

impl Limit {
    pub(crate) fn new(owner: String, settings: &RateLimit) -> Result<Self, DeployError> {
        let page = settings.rewrite_to.as_ref().map(|to| {
            let problem = || format!("the rate limit's page {to:?} is not a path");
            Target::parse(to).ok_or_else(|| DeployError::at(&owner, problem()))
        });
        Ok(Self { page: page.transpose()?, settings: settings.clone(), owner })
    }
}
