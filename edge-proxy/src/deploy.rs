//! One deploy, with all that can be worked out before its first request.

use std::sync::Arc;

use http::HeaderValue;
use tindra_protocol::{Digest, Limits, SiteName, Variables, call::About, manifest::Manifest};

use crate::{
    Config, DeployError, cache::purge::Purges, geo::Locator, headers::ascii_json, nodes::Workload,
    plan::Plan,
};

/// One deploy, as its owner made it.
#[derive(Clone, Debug)]
pub struct DeploySpec {
    pub site: SiteName,
    pub manifest: Manifest,
    /// All of them: the edge adds none.
    pub variables: Variables,
    pub limits: Limits,
    /// `region` is replaced by the edge's own.
    pub about: About,
    /// `http(s)://host[:port]`: answers whatever no rule or file does.
    pub upstream: Option<String>,
    pub server_timing: bool,
    /// The host that the platform gives the site, which its previews' hosts end in.
    pub own_host: Option<String>,
}

impl DeploySpec {
    /// A published production deploy with default limits and no variables.
    pub fn new(site: SiteName, manifest: Manifest) -> Self {
        let about = About {
            site_id: site.to_string(),
            site_name: site.to_string(),
            site_url: String::new(),
            account_id: String::new(),
            deploy_id: manifest.image.as_ref().map(Digest::short).unwrap_or_default(),
            deploy_context: "production".into(),
            published: true,
            region: String::new(),
        };
        let (variables, limits) = Default::default();
        Self {
            site,
            manifest,
            variables,
            limits,
            about,
            upstream: None,
            server_timing: false,
            own_host: None,
        }
    }
}

/// A compiled deploy. It is cheap to clone.
#[derive(Clone)]
pub struct Deploy(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub site: SiteName,
    /// Tells this deploy's cache entries and tokens from any other's.
    pub serial: u64,
    pub plan: Plan,
    /// Absent when the deploy has no functions.
    pub workload: Option<Arc<Workload>>,
    pub variables: Variables,
    pub about: About,
    pub about_header: HeaderValue,
    pub server_timing: bool,
    pub own_host: Option<String>,
    pub purges: Arc<Purges>,
    pub locator: Arc<Locator>,
}

impl Compiled {
    pub(crate) fn new(
        spec: DeploySpec,
        config: &Config,
        locator: Arc<Locator>,
        purges: Arc<Purges>,
    ) -> Result<Self, DeployError> {
        let DeploySpec {
            site,
            manifest,
            variables,
            limits,
            about,
            upstream,
            server_timing,
            own_host,
        } = spec;
        for rule in &manifest.redirects {
            if let Some(name) = rule.signed.as_ref().filter(|name| !variables.contains_key(*name)) {
                let problem = format!("`signed` names the variable {name}, which is not set");
                return Err(DeployError::at(&rule.declared_at, problem));
            }
        }
        if manifest.image.is_none() && !manifest.routes.is_empty() {
            return Err(DeployError::at("the manifest", "it has routes but no function image"));
        }
        let workload = |image| Workload::new(&site, &about, image, &variables, limits, &config.key);
        let workload = manifest.image.map(workload);
        let about = About { region: config.region.clone(), ..about };
        Ok(Self {
            serial: fastrand::u64(..),
            plan: Plan::new(&manifest, upstream.as_deref())?,
            workload,
            own_host,
            about_header: ascii_json(&about),
            about,
            purges,
            locator,
            site,
            variables,
            server_timing,
        })
    }
}
