//! A service: one machine spec, and the little that the agent remembers of it while it sleeps.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use http::HeaderValue;
use parking_lot::Mutex;
use tindra_protocol::{ErrorCode, MachineSpec, ServiceId, Variables, guest::Load};
use tokio::{sync::OnceCell, time::timeout};

use crate::{Config, Timeouts, edges::Edge, failure::Failure, quota::Quota};

pub(crate) struct Service {
    pub(crate) spec: MachineSpec,
    pub(crate) id: ServiceId,
    pub(crate) dns_quota: Mutex<Quota>,
    pub(crate) snapshotting: Mutex<Snapshotting>,
    /// The edge of the last request that had to wait, which therefore has the images.
    edge: Mutex<Arc<Edge>>,
    variables: OnceCell<Fetched>,
}

/// A service's variables. As a map, a few would be a third of a sleeping service's memory.
struct Fetched {
    json: Box<str>,
    site_id: Option<Box<str>>,
}

/// Whether a snapshot may be made of a service that has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Snapshotting {
    NotBefore(Instant),
    InProgress,
    /// It holds state that cannot be re-keyed.
    Never,
}

impl Service {
    pub(crate) fn new(spec: &HeaderValue, edge: Arc<Edge>, dns_rate: u32) -> Result<Self, Failure> {
        let spec = String::from_utf8_lossy(spec.as_bytes()).parse::<MachineSpec>();
        let spec = spec.map_err(|error| Failure::new(ErrorCode::BadSpec, error))?;
        let now = Instant::now();
        Ok(Self {
            id: spec.service_id(),
            spec,
            dns_quota: Quota::new(dns_rate, now).into(),
            snapshotting: Snapshotting::NotBefore(now).into(),
            edge: edge.into(),
            variables: OnceCell::new(),
        })
    }

    pub(crate) fn load(&self, variables: Variables, snapshot: bool) -> Load {
        let MachineSpec { function: image, timeout_seconds, .. } = self.spec;
        Load { image, variables, snapshot, timeout_seconds }
    }

    /// A serverless function has a time limit of its own, and may compute for all of it.
    pub(crate) fn timeouts(&self, node: Timeouts) -> Timeouts {
        let Some(seconds) = self.spec.timeout_seconds else { return node };
        let limit = Duration::from_secs(seconds.into());
        Timeouts {
            response: limit,
            busy: node.busy.max(limit),
            drain: node.drain.max(limit),
            ..node
        }
    }

    pub(crate) fn edge(&self) -> Arc<Edge> {
        self.edge.lock().clone()
    }

    pub(crate) fn set_edge(&self, edge: Arc<Edge>) {
        *self.edge.lock() = edge;
    }

    /// Known once the variables are, which is before any of the site's code runs.
    pub(crate) fn site_id(&self) -> Option<String> {
        self.variables.get()?.site_id.as_deref().map(String::from)
    }

    /// Fetched once: other variables would be another service.
    pub(crate) async fn variables(&self, config: &Config) -> Result<Variables, Failure> {
        let fetch = || async {
            let mut variables =
                timeout(config.timeouts.start, self.edge().variables(self.id)).await??;
            if let Some(region) = &config.region {
                variables.entry("DENO_REGION".into()).or_insert_with(|| region.clone());
            }
            let site_id = variables.get("SITE_ID").map(|id| id.as_str().into());
            anyhow::Ok(Fetched {
                json: serde_json::to_string(&variables)?.as_str().into(),
                site_id,
            })
        };
        let fetched = self.variables.get_or_try_init(fetch).await;
        let variables = fetched.and_then(|fetched| Ok(serde_json::from_str(&fetched.json)?));
        variables.context("cannot get the site's variables").map_err(Failure::of_start)
    }
}
