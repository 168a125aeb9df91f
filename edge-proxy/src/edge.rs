//! The edge as its operator sees it.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::RwLock;
use tindra_cluster::ControlClient;
use tindra_daemon::{Metrics, Monitored};
use tindra_net::{Endpoint, Listener, Workers};
use tindra_protocol::{
    SiteName,
    api::{FunctionRun, PurgeNews, RankedNode},
    fleet::{DEFAULT_FLEET, EdgeReport},
    guest::LogLine,
    link,
};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{
    ComputeNode, Config, Deploy, DeployError, DeploySpec, Gate, GeoSource, Member, NodeState,
    PrepareError, SetupError, Tls, Topology,
    cache::Cache,
    canary::Canaries,
    counts::Counts,
    deploy::Compiled,
    failure::Failure,
    functions::Functions,
    geo::Locator,
    https::Https,
    internal,
    lifecycle::Lifecycle,
    listener,
    nodes::Destination,
    origin::{dial::Origins, objects::Objects},
    pictures,
    pipeline::{self, empty_call},
    rate_limit::RateLimiter,
    state::{EdgeState, Served},
    traces::Traces,
};

/// Of one deploy's functions, at once.
const MAX_LOADING: usize = 3;

#[derive(Clone, Debug)]
pub enum Hosts {
    /// Every host that is not named for something else.
    Any,
    /// Host names, without ports.
    Named(Vec<String>),
}

/// An edge proxy. Clones are handles to the same one.
#[derive(Clone)]
pub struct Edge(pub(crate) Arc<EdgeState>);

impl Edge {
    pub fn new(config: Config) -> Result<Self, SetupError> {
        let (objects, lifecycle) = (Arc::new(Objects::new(&config)), Arc::<Lifecycle>::default());
        let own_workers =
            || Workers::start("edge", config.sizes.workers).map_err(SetupError::Workers);
        Ok(Self(Arc::new(EdgeState {
            gate: OnceLock::new(),
            failures: OnceLock::new(),
            equip: OnceLock::new(),
            store: OnceLock::new(),
            sites: OnceLock::new(),
            pictures: pictures::cache(&config.sizes),
            https: OnceLock::new(),
            counts: Counts::new(config.sizes.workers),
            workers: config.shared_workers.clone().map_or_else(own_workers, Ok)?,
            canaries: Canaries::default(),
            traces: config
                .otlp_endpoint
                .as_ref()
                .map(Traces::new)
                .transpose()
                .map_err(SetupError::Traces)?,
            hosts: RwLock::default(),
            challenges: RwLock::default(),
            functions: Functions::new(&config)?,
            cache: Cache::new(&config, objects.clone(), lifecycle.clone()),
            objects,
            origins: Origins::new(&config).map_err(SetupError::Resolver)?,
            limiter: RateLimiter::new(),
            locator: Arc::new(Locator::open(&config.geo)?),
            connections: Arc::new(Semaphore::new(config.sizes.connections)),
            lifecycle,
            config,
        })))
    }

    /// # Panics
    /// If a gate is already set.
    pub fn set_gate(&self, gate: Gate) {
        assert!(self.0.gate.set(gate).is_ok(), "an edge has one gate");
    }

    /// Has `tell` given a line for the site's log whenever a request fails other than by a throw, which the
    /// instance has logged. It must not block.
    ///
    /// # Panics
    /// If one is already set.
    pub fn on_failure(&self, tell: impl Fn(&SiteName, LogLine) + Send + Sync + 'static) {
        assert!(self.0.failures.set(Box::new(tell)).is_ok(), "an edge has one log");
    }

    /// Keeps sites' Blobs and form submissions at `store`. Only the first call counts.
    pub fn set_store(&self, store: ControlClient) {
        _ = self.0.store.set(store);
    }

    /// Has `equip` awaited when no node can transform an image, which is then tried again. Only the first call counts.
    pub fn on_missing_transformer(
        &self,
        equip: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) {
        _ = self.0.equip.set(Box::new(equip));
    }

    /// Sends plain HTTP to `port` for each host that `tls` has a certificate for.
    ///
    /// # Panics
    /// If it was called before.
    pub fn prefer_https(&self, tls: Tls, port: u16) {
        assert!(self.0.https.set(Https { tls, port }).is_ok(), "an edge has one HTTPS port");
    }

    /// [`Edge::set_topology`], with every node in one fleet in this edge's region.
    pub fn set_nodes(&self, nodes: Vec<ComputeNode>) {
        let region = &self.0.config.region;
        let member = |node| Member { node, region: region.clone(), fleet: DEFAULT_FLEET.into() };
        let members = nodes.into_iter().map(member).collect();
        self.set_topology(Topology { members, ..Topology::default() });
    }

    /// Replaces the nodes, shares and shifts. A node that stays keeps its connections and its breaker.
    /// It must be called within a Tokio runtime.
    pub fn set_topology(&self, topology: Topology) {
        self.0.functions.nodes.set(topology);
    }

    /// Answers these ACME HTTP-01 challenges on every host, ahead of any site.
    pub fn set_challenges(&self, answers: BTreeMap<String, String>) {
        *self.0.challenges.write() = answers;
    }

    /// This edge's report of its traffic and its geo database. The rest is the caller's to fill in.
    pub fn traffic(&self) -> EdgeReport {
        let lacks_geo = matches!(self.0.config.geo, GeoSource::None);
        EdgeReport {
            lacks_geo,
            canaries: self.0.canaries.counts(),
            ..self.0.functions.nodes.traffic()
        }
    }

    /// Each node's breaker, in order of ID.
    pub fn node_states(&self) -> Vec<NodeState> {
        self.0.functions.nodes.states()
    }

    /// Readies a deploy for serving. This is CPU-bound: it compiles every pattern.
    pub fn compile(&self, spec: DeploySpec) -> Result<Deploy, DeployError> {
        let purges = self.0.cache.purges_of(&spec.site);
        let compiled = Compiled::new(spec, &self.0.config, self.0.locator.clone(), purges)?;
        Ok(Deploy(Arc::new(compiled)))
    }

    /// Every node that takes requests, as this edge ranks it for the deploy's functions.
    pub fn ranking(&self, deploy: &Deploy) -> Vec<RankedNode> {
        let workload = deploy.0.workloads().next();
        workload.map(|workload| self.0.functions.nodes.ranking(workload)).unwrap_or_default()
    }

    /// Carries out purges that were made elsewhere.
    pub fn apply_purges(&self, news: &PurgeNews) {
        self.0.cache.apply_purges(news);
    }

    /// Has the deploy's node fetch its images and ready an instance. A deploy with no functions needs none.
    pub async fn prepare(&self, deploy: &Deploy) -> Result<(), PrepareError> {
        self.ready(deploy, link::PREPARE_PATH, Destination::Owners(None)).await
    }

    /// Has the deploy's functions loaded wherever this edge will send its requests. With a `fleet`, that
    /// is where they would go if it had all the traffic.
    pub async fn load(&self, deploy: &Deploy, fleet: Option<&str>) -> Result<(), PrepareError> {
        self.ready(deploy, link::LOAD_PATH, Destination::Owners(fleet)).await
    }

    /// Has the deploy's functions loaded on one node, whatever its rank and its health.
    pub async fn load_on(&self, deploy: &Deploy, node: &str) -> Result<(), PrepareError> {
        self.ready(deploy, link::LOAD_PATH, Destination::Node(node)).await
    }

    /// [`Edge::load_on`], and then a real invocation there that runs none of the site's handlers.
    pub async fn check_on(&self, deploy: &Deploy, node: &str) -> Result<(), PrepareError> {
        self.load_on(deploy, node).await?;
        let Some(workload) = deploy.0.workloads().next() else { return Ok(()) };
        let checked = self
            .0
            .functions
            .nodes
            .check(workload, node, empty_call(), &deploy.0.about_header)
            .await;
        checked.map_err(|failure| PrepareError { code: failure.code, cause: failure.cause })
    }

    async fn ready(
        &self,
        deploy: &Deploy,
        path: &'static str,
        destination: Destination<'_>,
    ) -> Result<(), PrepareError> {
        let edge_functions = deploy.0.workload.iter().map(|workload| (None, workload));
        let serverless = deploy.0.serverless.iter().map(|(name, it)| (Some(name), &it.workload));
        let mut readying = Vec::new();
        for (name, workload) in edge_functions.chain(serverless) {
            readying.push(async move {
                let readied = self.0.functions.nodes.ready(workload, path, destination).await;
                readied.map_err(|Failure { code, cause, .. }| match name {
                    Some(name) => PrepareError { code, cause: format!("In `{name}`: {cause}") },
                    None => PrepareError { code, cause },
                })
            });
        }
        stream::iter(readying).buffer_unordered(MAX_LOADING).try_collect().await
    }

    /// Runs one of the deploy's serverless functions now. It goes on even if the caller does not wait, and fails
    /// only if the function was not run.
    pub async fn run(&self, deploy: &Deploy, function: &str) -> Result<FunctionRun, PrepareError> {
        let run = pipeline::run_function(self.0.clone(), deploy.0.clone(), function.into());
        let ran = tokio::spawn(run).await.expect("a run does not panic");
        ran.map_err(|failure| PrepareError { code: failure.code, cause: failure.cause })
    }

    /// Runs the calls to background functions that an earlier process accepted. Call it once, when the edge has
    /// its deploys.
    pub fn resume_jobs(&self) {
        self.0.lifecycle.spawn(pipeline::resume_jobs(self.0.clone()));
    }

    /// Serves `deploy` at all of `hosts` at once. Requests in flight end on the deploy that they began with.
    pub fn publish(&self, hosts: &Hosts, deploy: &Deploy) {
        self.assign(hosts, &Served::Deploy(deploy.0.clone()));
    }

    /// Answers `build_failed` at `hosts`, showing visitors `message`.
    pub fn publish_build_failure(&self, hosts: &Hosts, message: &str) {
        self.assign(hosts, &Served::BuildFailure(message.into()));
    }

    fn assign(&self, hosts: &Hosts, served: &Served) {
        let mut table = self.0.hosts.write();
        let replaced: Vec<_> = match hosts {
            Hosts::Any => vec![table.any.replace(served.clone())],
            Hosts::Named(names) => names
                .iter()
                .map(|name| name.trim_end_matches('.').to_ascii_lowercase())
                .map(|name| table.named.insert(name, served.clone()))
                .collect(),
        };
        // Freeing a large deploy takes a while, and every request needs this lock.
        drop(table);
        drop(replaced);
    }

    /// Serves visitors over HTTP/1.1 and HTTP/2. Returns when [`Edge::shutdown`] begins.
    pub async fn serve(self, listener: TcpListener, tls: Option<Tls>) {
        self.0.lifecycle.leaving.until(listener::accept(&self.0, listener, tls)).await;
    }

    /// Serves agents. Returns when [`Edge::shutdown`] ends, as draining requests still call back.
    pub async fn serve_internal(self, listener: Listener) {
        self.0.lifecycle.closed.until(internal::accept(&self.0, listener)).await;
    }

    /// How an agent in this process calls back. That takes the same path as what [`Edge::serve_internal`] reads.
    pub fn in_process(&self) -> Endpoint {
        self.0.config.endpoint.clone().in_process(internal::handler(self.0.clone()))
    }

    /// Stops accepting, lets requests in flight end, and after `grace` cuts those that have not.
    pub async fn shutdown(&self, grace: Duration) {
        self.0.lifecycle.shut_down(grace).await;
        if let Some(traces) = &self.0.traces {
            traces.shut_down().await;
        }
    }
}

impl Monitored for Edge {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.0.counts.expose(metrics);
            let (most, free) =
                (self.0.config.sizes.connections, self.0.connections.available_permits());
            metrics
                .family("tindra_edge_connections", "Places for visitors' connections")
                .by("state", [("used", most - free), ("free", free)]);
            let nodes = self.node_states();
            let ejected = nodes.iter().filter(|node| node.ejected).count();
            metrics
                .family("tindra_edge_nodes", "Compute nodes in the view")
                .by("state", [("serving", nodes.len() - ejected), ("ejected", ejected)]);
        })
    }
}
