//! What all of an edge's requests share.

use std::{
    collections::{BTreeMap, HashMap},
    pin::Pin,
    sync::{Arc, OnceLock},
};

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tindra_cluster::ControlClient;
use tindra_net::{Workers, unix_millis};
use tindra_protocol::{
    ErrorCode, Fault, SiteName,
    api::{DeployId, Purge},
    guest::{Level, LogLine, Source},
};
use tokio::sync::Semaphore;

use crate::{
    Config,
    cache::Cache,
    canary::{Canaries, Side},
    client::{Client, Host},
    counts::Counts,
    deploy::Compiled,
    failure::Failure,
    functions::Functions,
    geo::Locator,
    https::Https,
    lifecycle::Lifecycle,
    origin::{dial::Origins, objects::Objects},
    pictures::Pictures,
    rate_limit::RateLimiter,
    request::{Request, RequestContext},
    traces::Traces,
};

/// Called for each visitor's request, which awaits the future before its deploy is looked up.
/// `None` means "go on at once".
pub type Gate = Box<dyn Fn() -> Option<Pin<Box<dyn Future<Output = ()> + Send>>> + Send + Sync>;

/// Gives the nodes what the image service needs, where they start without it.
pub(crate) type Equip = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

type FailureSink = Box<dyn Fn(&SiteName, LogLine) + Send + Sync>;

/// The sites of a cluster, which are too many to keep in memory.
pub(crate) trait Sites: Send + Sync {
    fn loaded(&self, host: &str) -> Option<Served>;
    /// `None` if no site has the host.
    fn load<'a>(&'a self, host: &'a str) -> BoxFuture<'a, anyhow::Result<Option<Served>>>;
    /// Once it returns, the other edges are sure to get the purge.
    fn share(&self, purge: Purge) -> BoxFuture<'_, anyhow::Result<()>>;
}

pub(crate) struct EdgeState {
    pub config: Config,
    pub gate: OnceLock<Gate>,
    pub failures: OnceLock<FailureSink>,
    pub equip: OnceLock<Equip>,
    /// Has sites' Blobs and form submissions.
    pub store: OnceLock<ControlClient>,
    pub https: OnceLock<Https>,
    pub counts: Counts,
    pub canaries: Canaries,
    pub traces: Option<Traces>,
    pub workers: Workers,
    pub sites: OnceLock<Box<dyn Sites>>,
    /// Of an edge that is in no cluster.
    pub hosts: RwLock<HostTable>,
    /// The answer to each open ACME challenge, by its token.
    pub challenges: RwLock<BTreeMap<String, String>>,
    pub functions: Functions,
    pub cache: Cache,
    pub pictures: Pictures,
    pub objects: Arc<Objects>,
    pub origins: Origins,
    pub limiter: RateLimiter,
    pub locator: Arc<Locator>,
    pub connections: Arc<Semaphore>,
    pub lifecycle: Arc<Lifecycle>,
}

#[derive(Clone)]
pub(crate) enum Served {
    Deploy(Arc<Compiled>),
    BuildFailure(Arc<str>),
    Closed,
}

pub(crate) struct Chosen {
    pub deploy: Arc<Compiled>,
    /// The site's present deploy, if skew protection has chosen an earlier one.
    pub current: Option<Arc<Compiled>>,
    /// While the site has a canary.
    pub side: Option<Side>,
}

#[derive(Default)]
pub(crate) struct HostTable {
    pub named: HashMap<String, Served>,
    pub any: Option<Served>,
}

impl EdgeState {
    pub(crate) async fn served_at(&self, host_name: &str) -> Result<Served, ErrorCode> {
        Ok(match self.find(host_name).await? {
            Served::Deploy(deploy) if deploy.skew_until.is_some() => Served::Closed,
            served => served,
        })
    }

    async fn find(&self, host_name: &str) -> Result<Served, ErrorCode> {
        let Some(sites) = self.sites.get() else {
            let hosts = self.hosts.read();
            return hosts
                .named
                .get(host_name)
                .or(hosts.any.as_ref())
                .cloned()
                .ok_or(ErrorCode::UnknownSite);
        };
        if let Some(served) = sites.loaded(host_name) {
            return Ok(served);
        }
        let loaded = sites.load(host_name).await.map_err(|error| {
            tracing::warn!(host = host_name, "cannot load a site: {error:#}");
            ErrorCode::FileUnavailable
        });
        loaded?.ok_or(ErrorCode::UnknownSite)
    }

    /// Which of a site's deploys a visitor's request gets, when its host leads to `current`.
    pub(crate) async fn choose(
        &self,
        mut current: Arc<Compiled>,
        client: Client,
        host: &Host,
        request: &mut Request,
    ) -> Chosen {
        let token = current
            .plan
            .skew
            .as_ref()
            .and_then(|skew| skew.take_token(&mut request.target, &request.headers));
        let mut side = None;
        if let Some(canary) = self.canaries.of(&current.about.site_id)
            && !host
                .name()
                .strip_prefix(&current.about.deploy_id)
                .is_some_and(|rest| rest.starts_with("--"))
            && let Some(new) = Box::pin(self.sibling(&current, canary.deploy())).await
            && new.about.published
            && new.about.deploy_id != current.about.deploy_id
        {
            let side = side.insert(canary.assign(client, &mut request.headers));
            // A page keeps getting its own deploy's scripts when its visitor changes sides.
            side.is_new = match token.map(|id| id.to_string()) {
                Some(id) if id == current.about.deploy_id => false,
                Some(id) if id == new.about.deploy_id => true,
                _ => side.is_new,
            };
            if side.is_new {
                current = new;
            }
        }
        if let Some(id) = token
            && let Some(earlier) = self.sibling(&current, id).await
            && earlier.skew_until.is_some_and(|until| unix_millis() < until)
        {
            return Chosen { deploy: earlier, current: Some(current), side: None };
        }
        Chosen { deploy: current, current: None, side }
    }

    /// Another deploy of a published one's site.
    async fn sibling(&self, current: &Compiled, id: DeployId) -> Option<Arc<Compiled>> {
        let host =
            format!("{id}--{}", current.own_host.as_ref().filter(|_| current.about.published)?);
        let Ok(Served::Deploy(deploy)) = self.find(&host).await else { return None };
        (deploy.about.site_id == current.about.site_id).then_some(deploy)
    }

    /// Serves a new connection on the worker that has the fewest, until it ends or the edge does.
    pub(crate) fn hand_out(&self, work: impl Future<Output = ()> + Send + 'static) {
        let lifecycle = self.lifecycle.clone();
        self.workers.spawn(async move { _ = lifecycle.closed.until(work).await });
    }

    /// For the operator, and for the site's owner.
    pub(crate) fn log_failure(&self, context: &RequestContext, failure: &Failure) {
        self.tell_owner(context, failure);
        let (site, request) = (context.deploy.site.as_str(), context.id.as_str());
        let (code, cause) = (failure.code, failure.cause.escape_debug());
        match code {
            _ if failure.cause.is_empty() => {}
            ErrorCode::LoadFailed | ErrorCode::InstanceCrashed => {}
            _ if code.fault() == Fault::Visitor => {
                tracing::debug!(site, request, "{code}: {cause}")
            }
            _ => tracing::warn!(site, request, "{code}: {cause}"),
        }
    }

    /// The cause of a platform's fault may name nodes and paths, so only the operator gets it.
    fn tell_owner(&self, context: &RequestContext, failure: &Failure) {
        let code = failure.code;
        let (level, cause) = match code.fault() {
            _ if code == ErrorCode::FunctionError => return,
            Fault::Site if !failure.cause.is_empty() => (Level::Error, &*failure.cause),
            Fault::Visitor => (Level::Warn, code.summary()),
            _ => (Level::Error, code.summary()),
        };
        self.log_for_owner(context, level, format!("{code}: {cause}"));
    }

    pub(crate) fn warn_owner(&self, context: &RequestContext, message: String) {
        if self.failures.get().is_none() {
            tracing::warn!("{message}");
        }
        self.log_for_owner(context, Level::Warn, message);
    }

    fn log_for_owner(&self, context: &RequestContext, level: Level, message: String) {
        let Some(tell) = self.failures.get() else { return };
        let about = &context.deploy.about;
        let line = LogLine {
            level,
            message,
            function: None,
            request: Some(context.id.as_str().into()),
            deploy: Some(about.deploy_id.clone()),
            source: Source::Platform,
            site_id: Some(about.site_id.clone()),
        };
        tell(&context.deploy.site, line);
    }
}
