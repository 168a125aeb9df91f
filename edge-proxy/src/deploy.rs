//! One deploy, with all that can be worked out before its first request.

use std::{collections::BTreeMap, sync::Arc};

use http::HeaderValue;
use tindra_protocol::{
    Digest, FunctionLimits, Limits, Runtime, SiteName, Variables,
    call::About,
    manifest::{Manifest, Serverless, Trigger},
    site_data::blobs_variable,
};
use tokio::sync::Semaphore;

use crate::{
    Config, DeployError,
    cache::purge::Purges,
    geo::Locator,
    headers::ascii_json,
    nodes::{Program, Workload},
    plan::Plan,
};

/// One deploy, as its owner made it.
#[derive(Clone, Debug)]
pub struct DeploySpec {
    pub site: SiteName,
    pub manifest: Manifest,
    /// The edge adds only the one that configures Blobs.
    pub variables: Variables,
    pub limits: Limits,
    pub function_limits: FunctionLimits,
    /// `region` is replaced by the edge's own.
    pub about: About,
    /// `http(s)://host[:port]`: answers whatever no rule or file does.
    pub upstream: Option<String>,
    pub server_timing: bool,
    /// The host that the platform gives the site, which its previews' hosts end in.
    pub own_host: Option<String>,
    /// Visitors must give the password that has this digest, as in the view.
    pub preview_password: Option<Digest>,
    /// It has been superseded. Only skew protection reaches it, and only until this time.
    pub skew_until: Option<u64>,
    /// It serves some of the published deploy's visitors.
    pub is_canary: bool,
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
        let (variables, limits, function_limits) = Default::default();
        Self {
            site,
            manifest,
            variables,
            limits,
            function_limits,
            about,
            upstream: None,
            server_timing: false,
            own_host: None,
            preview_password: None,
            skew_until: None,
            is_canary: false,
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
    /// Of the edge functions, if it has any.
    pub workload: Option<Arc<Workload>>,
    pub serverless: BTreeMap<String, ServerlessFunction>,
    pub function_limits: FunctionLimits,
    pub variables: Variables,
    pub about: About,
    pub about_header: HeaderValue,
    pub server_timing: bool,
    pub own_host: Option<String>,
    pub preview_password: Option<Digest>,
    pub skew_until: Option<u64>,
    /// It answers at another deploy's URLs, so it keeps its cache entries apart from that one's.
    pub shares_hosts: bool,
    /// The image service's.
    pub transformer: Arc<Workload>,
    pub turns: Turns,
    pub purges: Arc<Purges>,
    pub locator: Arc<Locator>,
}

/// What one deploy may have in progress at once on an edge. More wait their turn.
pub(crate) struct Turns {
    /// Calls to Blobs.
    pub blobs: Semaphore,
    /// Large form submissions.
    pub uploads: Semaphore,
    /// Sources of the image service.
    pub images: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        Self { blobs: Semaphore::new(64), uploads: Semaphore::new(16), images: Semaphore::new(8) }
    }
}

/// It has no network, and none of the site's variables.
const TRANSFORMER: Program = Program {
    image: None,
    runtime: Runtime::Node,
    limits: Limits { cpu_millis: 1000, memory_mib: 1024, connections: 0 },
    timeout_seconds: Some(60),
};

pub(crate) struct ServerlessFunction {
    pub name: Arc<str>,
    pub trigger: Trigger,
    pub timeout_seconds: u32,
    pub workload: Arc<Workload>,
}

fn timeout_seconds(function: &Serverless, limits: &FunctionLimits) -> u32 {
    let limit = match function.trigger {
        Trigger::Request => limits.timeout_seconds,
        Trigger::Background => limits.background_seconds,
        Trigger::Schedule(_) => limits.scheduled_seconds,
    };
    function.timeout_seconds.map_or(limit, |own| own.clamp(1, limit.max(1)))
}

impl Compiled {
    /// The edge functions' first.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.workload.iter().chain(self.serverless.values().map(|function| &function.workload))
    }

    pub(crate) fn new(
        spec: DeploySpec,
        config: &Config,
        locator: Arc<Locator>,
        purges: Arc<Purges>,
    ) -> Result<Self, DeployError> {
        let DeploySpec {
            site,
            manifest,
            mut variables,
            limits,
            function_limits,
            about,
            upstream,
            server_timing,
            own_host,
            preview_password,
            skew_until,
            is_canary,
        } = spec;
        variables.extend([blobs_variable(&about.site_id, &about.deploy_id)]);
        let transformer =
            Workload::new(&site, &about, TRANSFORMER, &Variables::new(), &config.service_key);
        for rule in &manifest.redirects {
            if let Some(name) = rule.signed.as_ref().filter(|name| !variables.contains_key(*name)) {
                let problem = format!("`signed` names the variable {name}, which is not set");
                return Err(DeployError::at(&rule.declared_at, problem));
            }
        }
        if manifest.image.is_none() && !manifest.routes.is_empty() {
            return Err(DeployError::at("the manifest", "it has routes but no function image"));
        }
        let workload =
            |program| Workload::new(&site, &about, program, &variables, &config.service_key);
        let serverless = |(name, function): (&String, &Serverless)| {
            let seconds = timeout_seconds(function, &function_limits);
            let workload = workload(Program {
                image: Some(function.image),
                runtime: Runtime::Node,
                limits: Limits { memory_mib: function_limits.memory_mib, ..limits },
                timeout_seconds: Some(seconds),
            });
            let (trigger, shared) = (function.trigger.clone(), name.as_str().into());
            let function =
                ServerlessFunction { name: shared, trigger, timeout_seconds: seconds, workload };
            (name.clone(), function)
        };
        let serverless = manifest.serverless.iter().map(serverless).collect();
        let runtime = manifest.edge_runtime;
        let workload = (manifest.image).map(|image| {
            workload(Program { image: Some(image), runtime, limits, timeout_seconds: None })
        });
        let about = About { region: config.region.clone(), ..about };
        Ok(Self {
            serial: fastrand::u64(..),
            plan: Plan::new(&manifest, upstream.as_deref())?,
            workload,
            serverless,
            function_limits,
            own_host,
            preview_password,
            skew_until,
            shares_hosts: is_canary || skew_until.is_some(),
            transformer,
            turns: Turns::default(),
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
