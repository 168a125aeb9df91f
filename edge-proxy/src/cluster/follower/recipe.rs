//! One deploy as an edge serves it.

use serde::{Deserialize, Serialize};
use tindra_protocol::{
    Digest, FunctionLimits, Limits, SiteName,
    api::DeployId,
    context::PRODUCTION,
    fleet::{DeployView, SiteView},
};

/// All that a compiled deploy depends on. When any of it changes, the deploy is compiled again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) site_id: String,
    pub(crate) site: SiteName,
    pub(crate) url: String,
    /// The host that the platform gives the site.
    #[serde(default)]
    pub(crate) own_host: Option<String>,
    pub(crate) deploy: DeployId,
    pub(crate) context: String,
    pub(crate) published: bool,
    /// It is served as if published, beside the deploy that is.
    #[serde(default)]
    pub(crate) is_canary: bool,
    /// Its files are kept for a rollback, and it is compiled only for skew protection.
    #[serde(default)]
    pub(crate) closed: bool,
    #[serde(default)]
    pub(crate) skew_until: Option<u64>,
    #[serde(default)]
    pub(crate) preview_password: Option<Digest>,
    pub(crate) limits: Limits,
    #[serde(default)]
    pub(crate) function_limits: FunctionLimits,
    pub(crate) server_timing: bool,
    pub(super) manifest: Digest,
    pub(super) variables: Digest,
}

impl Recipe {
    pub(super) fn new(site: &SiteView, deploy: &DeployView) -> Self {
        let recipe = Self {
            site_id: site.id.clone(),
            site: site.name.clone(),
            url: site.url.clone(),
            own_host: site.hosts.first().cloned(),
            deploy: deploy.id,
            context: deploy.context.clone(),
            published: false,
            is_canary: deploy.is_canary,
            closed: deploy.closed,
            skew_until: deploy.skew_until,
            preview_password: site.preview_password.filter(|_| !deploy.closed),
            limits: site.limits,
            function_limits: site.function_limits,
            server_timing: site.server_timing,
            manifest: deploy.manifest,
            variables: deploy.variables.unwrap_or(site.variables),
        };
        match () {
            () if site.published == Some(deploy.id) || deploy.is_canary => recipe.into_published(),
            () if deploy.closed => Self { context: PRODUCTION.into(), ..recipe },
            () => recipe,
        }
    }

    /// Whatever context it was built in, a published deploy runs in production's.
    pub(super) fn into_published(self) -> Self {
        let (skew_until, preview_password) = (None, None);
        Self {
            published: true,
            closed: false,
            skew_until,
            preview_password,
            context: PRODUCTION.into(),
            ..self
        }
    }
}
