//! The compute nodes, and which of them runs a deploy as which service.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use aws_lc_rs::hmac;
use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;
use tindra_net::{Endpoint, Pool};
use tindra_protocol::{Digest, Limits, MachineSpec, Release, ServiceId, SiteName, Variables};

use super::placement;
use crate::headers;

/// Nodes tried in turn for one request, while none can be reached.
const MAX_CHOICES: usize = 3;

#[derive(Clone, Debug)]
pub struct Node {
    /// Placement depends on it, so it should outlive the node's restarts.
    pub id: String,
    pub endpoint: Endpoint,
    /// Its share of the services. With zero it gets none.
    pub weight: u32,
    pub release: Release,
}

/// A deploy's functions: a machine spec but for the release, which is the node's.
pub(crate) struct Workload {
    site: SiteName,
    image: Digest,
    limits: Limits,
    variables: Bytes,
    variables_digest: Digest,
    placed: ArcSwapOption<Placed>,
}

impl Workload {
    pub(crate) fn new(
        site: &SiteName,
        image: Digest,
        variables: &Variables,
        limits: Limits,
        key: &[u8],
    ) -> Self {
        let variables = serde_json::to_vec(variables).expect("strings are JSON");
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        let mac = hmac::sign(
            &key,
            &[b"variables\n", site.as_str().as_bytes(), b"\n", &variables].concat(),
        );
        let (site, variables_digest) = (site.clone(), Digest::of(mac));
        Self {
            site,
            image,
            limits,
            variables: variables.into(),
            variables_digest,
            placed: None.into(),
        }
    }
}

/// Where a workload runs under one list of nodes. It is kept, so a request costs the same in any fleet.
pub(super) struct Placed {
    version: u64,
    /// Best first.
    pub choices: Vec<Choice>,
}

pub(super) struct Choice {
    pub node: String,
    pub pool: Arc<Pool<Endpoint>>,
    pub service: Arc<Service>,
}

pub(super) struct Service {
    pub id: ServiceId,
    pub spec: HeaderValue,
    variables: Bytes,
}

#[derive(Default)]
struct View {
    version: u64,
    nodes: Vec<(Node, Arc<Pool<Endpoint>>)>,
}

#[derive(Default)]
pub(crate) struct Nodes {
    view: ArcSwap<View>,
    /// A service is known for as long as some deploy is placed as it.
    services: Mutex<HashMap<ServiceId, Weak<Service>>>,
}

impl Nodes {
    pub(crate) fn set(&self, nodes: Vec<Node>) {
        self.view.rcu(|old| {
            let pools: HashMap<_, _> =
                old.nodes.iter().map(|(node, pool)| (&node.id, pool)).collect();
            let connect = |node: &Node| {
                let kept = pools.get(&node.id).filter(|pool| *pool.peer() == node.endpoint);
                let kept = kept.copied().cloned();
                (node.clone(), kept.unwrap_or_else(|| Arc::new(Pool::new(node.endpoint.clone()))))
            };
            View { version: old.version + 1, nodes: nodes.iter().map(connect).collect() }
        });
    }

    /// A service's variables, as JSON.
    pub(crate) fn variables(&self, service: &ServiceId) -> Option<Bytes> {
        Some(self.services.lock().get(service)?.upgrade()?.variables.clone())
    }

    pub(super) fn place(&self, workload: &Workload) -> Arc<Placed> {
        let view = self.view.load();
        if let Some(placed) =
            workload.placed.load_full().filter(|placed| placed.version == view.version)
        {
            return placed;
        }
        let Workload { site, image, variables_digest, .. } = workload;
        let key = Digest::of(format!("{site} {image} {variables_digest}"));
        let ranked =
            placement::rank(&key, view.nodes.iter().map(|(node, _)| (&*node.id, node.weight)));
        let choices = ranked.into_iter().take(MAX_CHOICES).map(|position| {
            let (node, pool) = &view.nodes[position];
            Choice {
                node: node.id.clone(),
                pool: pool.clone(),
                service: self.service(workload, node.release),
            }
        });
        let placed = Arc::new(Placed { version: view.version, choices: choices.collect() });
        workload.placed.store(Some(placed.clone()));
        placed
    }

    fn service(&self, workload: &Workload, release: Release) -> Arc<Service> {
        let Workload { image: function, variables_digest: variables, limits, .. } = *workload;
        let spec =
            MachineSpec { site: workload.site.clone(), release, function, variables, limits };
        let id = spec.service_id();
        let mut services = self.services.lock();
        if let Some(known) = services.get(&id).and_then(Weak::upgrade) {
            return known;
        }
        if services.len() == services.capacity() {
            services.retain(|_, service| service.strong_count() > 0);
        }
        let (spec, variables) = (headers::ascii(spec.to_string()), workload.variables.clone());
        let service = Arc::new(Service { id, spec, variables });
        services.insert(id, Arc::downgrade(&service));
        service
    }
}
