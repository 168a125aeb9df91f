//! A rollout's slow work. Each task gives a line for the log, or a reason to roll back.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use tindra_net::error_chain;
use tindra_protocol::{
    SiteName,
    api::{DeployId, NodeState, Rollout},
    fleet::{self, EdgeReport, Load, NodeView, Role},
};
use tokio::time::{sleep, timeout};

use super::{
    plan,
    provider::{self, Order},
    state::{State, Task},
    store::ACTOR,
};
use crate::{Control, Error, Result, clock, store::json, text::one_line, tokens};

/// Of a provider's run, or of a load.
const ATTEMPTS: u32 = 3;
/// Sites that are tried in search of one whose functions load.
const MAX_CANDIDATES: usize = 10;
/// Hot services that are loaded on green.
const MAX_WARMED: usize = 512;
/// Calls to edges at once.
const CONCURRENCY: usize = 4;

type Service = (SiteName, DeployId);
type Outcome<T = String> = Result<T, String>;

pub(super) async fn run(control: &Control, state: &State, task: Task) -> Outcome {
    let (work, settings) = (Work { control, state }, &control.config.rollout);
    let (what, loading): (_, BoxFuture<'_, Outcome>) = match task {
        Task::Start => return work.start().await,
        Task::Stop => return work.stop().await,
        Task::Check => ("check", Box::pin(work.check())),
        Task::Warm => ("warming", Box::pin(work.warm())),
    };
    timeout(settings.start_timeout, loading)
        .await
        .map_err(|_| format!("green's {what} took too long"))?
}

struct Work<'a> {
    control: &'a Control,
    state: &'a State,
}

impl Work<'_> {
    async fn start(&self) -> Outcome {
        let (settings, Rollout { to, nodes, release, .. }) =
            (&self.control.config.rollout, &self.state.public);
        if settings.provider.is_empty() {
            return Ok(format!("Waiting for agents to be started with --fleet {to}"));
        }
        let address = reachable(*self.control.internal_address.wait().await);
        let token =
            tokens::add_join_token(self.control, ACTOR, Role::Agent, settings.token_ttl).await;
        let token = token.map_err(|error| error_chain(&error))?.token;
        let environment =
            [("TINDRA_JOIN_TOKEN", token.to_string()), ("TINDRA_CONTROL", address.to_string())];
        for (region, &nodes) in nodes {
            let release = release.as_deref();
            self.provide(Order { fleet: to, region, nodes, release, environment: &environment })
                .await?;
        }
        Ok(format!("The provider has started {to}"))
    }

    async fn stop(&self) -> Outcome {
        let fleet = self.state.fates().0;
        if self.control.config.rollout.provider.is_empty() {
            return Ok(format!("The agents of {fleet} can be stopped now"));
        }
        let members = || self.control.nodes().into_iter().filter(|node| node.fleet == fleet);
        let mut regions: BTreeSet<_> = self.state.public.nodes.keys().cloned().collect();
        regions.extend(members().map(|node| node.region));
        let mut outcome = Ok(());
        for region in &regions {
            let order = Order { fleet, region, nodes: 0, release: None, environment: &[] };
            outcome = outcome.and(self.provide(order).await);
        }
        outcome?;
        // An agent that is stopping says so in its next heartbeat.
        let (stopped_at, heartbeat) = (clock::now(), self.control.config.timing.heartbeat);
        let running = || {
            let snapshot = self.control.snapshot();
            let is_stopping =
                |id: &String| snapshot.nodes.get(id).is_none_or(|node| node.announced.draining);
            members()
                .filter(|node| node.state != NodeState::Silent && !is_stopping(&node.id))
                .collect::<Vec<_>>()
        };
        if !running().is_empty() {
            sleep(heartbeat * 3).await;
        }
        let mut left = running();
        left.retain(|node| node.seen_at > stopped_at + clock::millis(heartbeat));

        // A whole fleet of dead nodes would make the registry doubt itself.
        let dead: Vec<_> = members().filter(|node| node.state == NodeState::Silent).collect();
        let forget = async {
            let mut tx = self.control.store.write().await?;
            for node in &dead {
                if tx.forget_node(&node.id).await? {
                    tx.audit(ACTOR, "node.evict", None, &node.id).await?;
                }
            }
            self.control.publish(tx).await
        };
        if let Err(error) = forget.await {
            tracing::warn!("cannot forget the nodes of {fleet}: {}", error_chain(&error));
        }
        Ok(match plan::list(left.iter().map(|node| node.id.as_str()).collect()) {
            names if names.is_empty() => format!("The provider has stopped {fleet}"),
            names => format!(
                "The provider has not stopped these agents of {fleet}, so stop them yourself: {names}"
            ),
        })
    }

    async fn provide(&self, order: Order<'_>) -> Outcome<()> {
        let settings = &self.control.config.rollout;
        let mut attempt = 1;
        loop {
            match provider::run(&settings.provider, &order, settings.provider_timeout).await {
                Err(cause) if attempt < ATTEMPTS => tracing::warn!("{cause}; trying again"),
                outcome => return outcome,
            }
            sleep(self.pause(attempt)).await;
            attempt += 1;
        }
    }

    /// Has every green node invoked by every edge that will send it requests.
    async fn check(&self) -> Outcome {
        let Some(service) = self.sound_service().await? else {
            return Ok("No site has functions that load, so there is nothing to invoke".into());
        };
        let (snapshot, edges) = (self.control.snapshot(), self.edges().await);
        let mut calls = Vec::new();
        for node in self.state.green.keys().filter_map(|id| snapshot.nodes.get(id)) {
            let NodeView { id, region, .. } = &node.announced;
            let near = edges.iter().any(|edge| edge.region == *region);
            for edge in edges.iter().filter(|edge| !near || edge.region == *region) {
                let service = &service;
                calls.push(async move {
                    let result = self.load(edge, service, None, Some(id)).await;
                    result.map_err(|error| {
                        one_line(&format!("the green node {id} failed its check: {error}"))
                    })
                });
            }
        }
        stream::iter(calls).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
        Ok(format!("Each green node has answered an invocation of {}", service.0))
    }

    /// One that green is sure to be able to run if it is as good as blue. With no blue to ask, any.
    async fn sound_service(&self) -> Outcome<Option<Service>> {
        let published = self.published().await.map_err(|error| error_chain(&error))?;
        let edges = self.edges().await;
        let mut candidates = hot(&edges);
        candidates.retain(|service| published.contains(service));
        for service in candidates.into_iter().chain(published).take(MAX_CANDIDATES) {
            if !self.fails_on_blue(&edges[0], &service).await {
                return Ok(Some(service));
            }
        }
        Ok(None)
    }

    /// Loads the hot services where they will be placed, as seen from each region.
    async fn warm(&self) -> Outcome {
        let mut regions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for edge in self.edges().await {
            regions.entry(edge.region.clone()).or_default().push(edge);
        }
        let mut calls = Vec::new();
        for edges in regions.values() {
            for service in hot(edges).into_iter().take(MAX_WARMED) {
                calls.push(self.warm_one(&edges[0], service));
            }
        }
        let warmed: Vec<_> =
            stream::iter(calls).buffer_unordered(CONCURRENCY).try_collect().await?;
        let warmed: BTreeSet<_> = warmed.into_iter().flatten().collect();
        Ok(format!("Hot services loaded on {}: {}", self.state.public.to, warmed.len()))
    }

    /// A site that fails on blue too must not hold up an upgrade.
    async fn warm_one(&self, edge: &EdgeReport, service: Service) -> Outcome<Option<Service>> {
        match self.load(edge, &service, Some(&self.state.public.to), None).await {
            Ok(()) => Ok(Some(service)),
            Err(error @ Error::LoadFailed { .. }) if !self.fails_on_blue(edge, &service).await => {
                Err(one_line(&format!("the site {} does not load on green: {error}", service.0)))
            }
            // It may have been deleted. If green is at fault, its first share will show that.
            Err(_) => Ok(None),
        }
    }

    async fn fails_on_blue(&self, edge: &EdgeReport, service: &Service) -> bool {
        let result = self.load(edge, service, Some(&self.state.public.from), None).await;
        matches!(result, Err(Error::LoadFailed { .. }))
    }

    async fn load(
        &self,
        edge: &EdgeReport,
        (site, deploy): &Service,
        fleet: Option<&String>,
        node: Option<&String>,
    ) -> Result<()> {
        let (version, fleet, node) =
            (self.control.snapshot().version, fleet.cloned(), node.cloned());
        let load = Load { version, site: site.clone(), deploy: *deploy, fleet, node, trial: None };
        let mut attempt = 1;
        loop {
            match self.control.ask_edge(edge, fleet::LOAD_PATH, json(&load)).await {
                Err(Error::Unavailable(_)) if attempt < ATTEMPTS => {
                    sleep(self.pause(attempt)).await
                }
                result => return result,
            }
            attempt += 1;
        }
    }

    /// The published deploys that have functions, newest first.
    async fn published(&self) -> Result<Vec<Service>> {
        self.control.store.db().await?.published_with_edge_functions().await
    }

    /// At least one. After a restart they take a moment to call again.
    async fn edges(&self) -> Vec<EdgeReport> {
        loop {
            let edges = self.control.live_edges();
            if !edges.is_empty() {
                return edges;
            }
            sleep(self.control.config.timing.tick).await;
        }
    }

    fn pause(&self, attempt: u32) -> Duration {
        clock::jittered(self.control.config.timing.tick * (2 << attempt))
    }
}

/// Busiest first.
fn hot(edges: &[EdgeReport]) -> Vec<Service> {
    let mut rates: BTreeMap<Service, f64> = BTreeMap::new();
    for service in edges.iter().flat_map(|edge| &edge.hot) {
        *rates.entry((service.site.clone(), service.deploy)).or_default() += service.rate;
    }
    let mut rates: Vec<_> = rates.into_iter().collect();
    rates.sort_by(|a, b| b.1.total_cmp(&a.1));
    rates.into_iter().map(|(service, _)| service).collect()
}

/// Where a process on this machine reaches a listener.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
