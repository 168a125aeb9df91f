//! A deploy's life: created from a manifest, filled with what the site lacks, finished, perhaps
//! published, and at last collected. Each step is safe to repeat, on any replica.

mod check;
mod collect;
mod outline;
mod publish;
mod upload;
mod validate;

#[cfg(test)]
pub(crate) use collect::collect;
pub(crate) use collect::collect_for_ever;
pub(crate) use outline::Outlines;
pub(crate) use publish::{publish, roll_back};
use tindra_protocol::{
    SiteName,
    api::{Deploy, DeployState, Served},
};
pub(crate) use upload::{Uploads, create, finish, upload};

use crate::{
    Control, Error, Result,
    store::{DeployRow, SiteRow, Stack},
};

impl Control {
    pub(crate) fn describe(&self, site: &SiteName, deploy: DeployRow, stack: Stack) -> Deploy {
        let (sites, closed) = (&self.config.sites, stack.closes(&deploy));
        Deploy {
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
            files: deploy.files,
            functions: deploy.functions,
            created_at: deploy.created_at,
        }
    }

    /// Waits for the edges to serve `version`, which has `deploy`.
    async fn served(&self, site: &SiteRow, deploy: Deploy, version: u64) -> Result<Served> {
        let confirmed = self.confirm(version).await;
        confirmed.require(&site.name, deploy.id)?;
        let url = match deploy.state {
            DeployState::Published => self.config.sites.site_url(site),
            _ => deploy.preview_url.clone(),
        };
        Ok(Served { deploy, url, edges: confirmed.edges, lagging: confirmed.lagging })
    }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Broken(error.to_string()))
}
