//! The compute nodes: connections to them, and the driver of `placement`, which decides who gets what.

mod attempts;
mod call;
mod check;
mod client;
mod load;
mod probe;
mod ranking;
mod reply;
mod send;
mod tally;
mod topology;
mod workload;

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::HeaderValue;
use tindra_net::{BriefLock, PerWorker};
use tindra_protocol::{
    Release, ServiceId,
    api::Breaker,
    fleet::{EdgeReport, HotService},
};
use tokio::sync::Semaphore;

pub use self::topology::{ComputeNode, Member, Topology};
use self::{
    client::NodeClient,
    tally::{Tallies, Tally},
    workload::Services,
};
pub(crate) use self::{
    load::Destination,
    workload::{Program, Service, Workload},
};
use crate::{
    Config, Placement, SetupError,
    placement::{Attempt, NodeState, Placer},
};

/// Speculative wakes on their way to nodes. More are dropped.
const MAX_WAKES: usize = 256;

/// All that a request needs in order to go to one node.
#[derive(Clone)]
struct Route {
    client: Arc<NodeClient>,
    release: Release,
    tally: Arc<Tally>,
}

pub(crate) struct Nodes {
    /// Never held across I/O. A request that is placed takes it twice, for a few table lookups each time.
    placer: BriefLock<Placer<Route, Weak<Workload>>>,
    /// Set while there is one node, as in `up` and `dev`. Most requests then go there unplaced.
    lone: PerWorker<Option<(Attempt, Route)>>,
    services: Services,
    tallies: Tallies,
    wakes: Arc<Semaphore>,
    settings: Placement,
    /// Where agents call back.
    endpoint: HeaderValue,
    invoke_timeout: Duration,
    prepare_timeout: Duration,
}

impl Nodes {
    pub(crate) fn new(config: &Config) -> Result<Arc<Self>, SetupError> {
        let (settings, endpoint) = (config.placement.clone(), config.endpoint.to_string());
        let rng = fastrand::Rng::new();
        Ok(Arc::new(Self {
            placer: BriefLock::new(Placer::new(
                settings.clone(),
                &config.region,
                rng,
                Instant::now(),
            )),
            services: Services::default(),
            lone: PerWorker::new(config.sizes.workers),
            tallies: Tallies::new(config.sizes.workers),
            wakes: Arc::new(Semaphore::new(MAX_WAKES)),
            settings,
            endpoint: HeaderValue::from_bytes(endpoint.as_bytes())
                .map_err(|_| SetupError::Endpoint(endpoint))?,
            invoke_timeout: config.timeouts.invoke,
            prepare_timeout: config.timeouts.prepare,
        }))
    }

    /// A service's variables, as JSON.
    pub(crate) fn variables(&self, service: &ServiceId) -> Option<Bytes> {
        self.services.variables(service)
    }

    pub(crate) fn traffic(&self) -> EdgeReport {
        let (fleets, placer, now) = (self.tallies.read(), self.placer.lock(), Instant::now());
        let hot = placer.hot(now).into_iter();
        let hot: Vec<_> = hot.filter_map(|(work, rate)| Some((work.upgrade()?, rate))).collect();
        let failing = placer.failing(now);
        drop(placer);
        // One ranking to a lock, so that requests get in between.
        let place = |(workload, rate): (Arc<Workload>, f64)| {
            let mut placer = self.placer.lock();
            let owners = placer.owners(workload.job.service, None, &[], now).into_iter();
            let nodes = owners.filter_map(|node| Some(placer.state(node, now)?.id)).collect();
            Some(HotService { site: workload.site.clone(), deploy: workload.deploy?, rate, nodes })
        };
        let hot = hot.into_iter().filter_map(place).collect();
        let breaker = |NodeState { id, symptom, ejected, ramping, throttled }| {
            let symptom = symptom.map(|symptom| symptom.to_string());
            (symptom.is_some() || ejected || ramping || throttled > 0.0).then_some(Breaker {
                node: id,
                symptom,
                ejected,
                ramping,
                throttled,
            })
        };
        let breakers = self.states().into_iter().filter_map(breaker).collect();
        EdgeReport { fleets, hot, failing, breakers, ..EdgeReport::default() }
    }

    pub(crate) fn states(&self) -> Vec<NodeState> {
        let (placer, now) = (self.placer.lock(), Instant::now());
        let mut states: Vec<_> =
            placer.nodes().filter_map(|(node, _)| placer.state(node, now)).collect();
        states.sort_by(|a, b| a.id.cmp(&b.id));
        states
    }
}
