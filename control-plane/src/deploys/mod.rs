//! A deploy's life: created from a manifest, filled with what the site lacks, finished, perhaps
//! published, and at last collected. Each step is safe to repeat, on any replica.

mod attempt;
mod blocking;
pub(crate) mod canary;
mod check;
mod collect;
mod group_commit;
mod outline;
pub(crate) mod publish;
mod room;
mod stack;
pub(crate) mod upload;
mod validate;
mod verdict;

#[cfg(test)]
pub(crate) use collect::collect;
pub(crate) use collect::collect_for_ever;
pub(crate) use group_commit::Uploads;
pub(crate) use outline::Outlines;
use tindra_protocol::{
    SiteName,
    api::{Deploy, DeployState, Served},
};

use crate::{
    Control, Result, clock,
    store::{DeployRow, SiteRow, Stack},
};

impl Control {
    pub(crate) fn describe(&self, site: &SiteName, deploy: DeployRow, stack: Stack) -> Deploy {
        let (sites, closed) = (&self.config.sites, stack.closes(&deploy));
        // A replica that has crashed leaves its mark behind.
        let publishing =
            clock::now() < deploy.publishing_since + clock::millis(self.config.timing.load);
        let was_cut_off = deploy.publishing_since > 0 && !publishing;
        Deploy {
            publishing,
            failure: deploy.failure.or_else(|| was_cut_off.then(|| attempt::INTERRUPTED.into())),
            canary: deploy.canary.map(|canary| self.with_counts(&deploy.site, canary)),
            id: deploy.id,
            site: site.clone(),
            state: match deploy.ready {
                false => DeployState::Uploading,
                true if stack.published == Some(deploy.id) => DeployState::Published,
                true => DeployState::Ready,
            },
            preview_url: sites.url(&sites.preview_host(site, deploy.id)),
            closed,
            context: deploy.context,
            message: deploy.message,
            commit: deploy.commit,
            branch: deploy.branch,
            alias_url: deploy.alias.map(|alias| sites.url(&sites.preview_host(site, alias))),
            files: deploy.files,
            functions: deploy.functions,
            serverless: deploy.serverless,
            created_at: deploy.created_at,
        }
    }

    /// Waits for the edges to serve `version`, which has `deploy`.
    async fn served(&self, site: &SiteRow, deploy: Deploy, version: u64) -> Result<Served> {
        let confirmed = self.confirm(version, Some(&site.name)).await;
        confirmed.require(&site.name, deploy.id)?;
        let url = match deploy.state {
            DeployState::Published => self.config.sites.site_url(site),
            _ => deploy.preview_url.clone(),
        };
        Ok(Served { deploy, url, edges: confirmed.edges, lagging: confirmed.lagging })
    }
}
