//! A deploy's edge functions or one of its serverless ones, and the service that they are under each release.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use aws_lc_rs::hmac;
use bytes::Bytes;
use http::HeaderValue;
use tindra_net::{BriefLock, unix_millis};
use tindra_protocol::{
    BaseImages, Digest, Limits, MachineSpec, Release, Runtime, ServiceId, SiteName, Variables,
    api::DeployId, call::About,
};

use crate::{
    headers,
    placement::{Job, Seed},
};

/// Releases that one workload keeps a service for. The one that it met first gives way.
const MAX_RELEASES: usize = 8;

/// A workload that had a request or a wake this recently is taken to be awake.
const AWAKE_MILLIS: u64 = 1000;

/// What a workload runs, and within what limits.
#[derive(Clone, Copy)]
pub(crate) struct Program {
    /// `None` stands for the image service's function, which comes with the node's release.
    pub image: Option<Digest>,
    pub runtime: Runtime,
    pub limits: Limits,
    /// Set for a serverless function.
    pub timeout_seconds: Option<u32>,
}

/// A machine spec but for the release, which is the node's.
pub(crate) struct Workload {
    pub(super) site: SiteName,
    pub(super) deploy: Option<DeployId>,
    pub(super) job: Job,
    pub(super) program: Program,
    variables: Bytes,
    variables_digest: Digest,
    services: BriefLock<Vec<(Release, Arc<Service>)>>,
    /// When this edge last sent it a request, and a wake, in Unix milliseconds.
    used_at: AtomicU64,
    woken_at: AtomicU64,
    /// Requests that the placer has yet to hear of.
    unplaced: AtomicU32,
}

impl Workload {
    pub(crate) fn new(
        site: &SiteName,
        about: &About,
        program: Program,
        variables: &Variables,
        key: &[u8],
    ) -> Arc<Self> {
        let variables = serde_json::to_vec(variables).expect("strings are JSON");
        // A module may keep whatever it reads of its deploy: a file, or whether it is published. So that is
        // part of the service's identity too.
        let About { deploy_id, published, .. } = about;
        let signed =
            [format!("variables\n{site}\n{deploy_id}\n{published}\n").as_bytes(), &variables]
                .concat();
        let variables_digest =
            Digest::of(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &signed));
        let Program { image, limits: Limits { cpu_millis, memory_mib, connections }, .. } = program;
        let image = image.map(|image| image.to_string()).unwrap_or_default();
        let service =
            format!("{site} {image} {variables_digest} {cpu_millis} {memory_mib} {connections}");
        Arc::new(Self {
            site: site.clone(),
            deploy: deploy_id.parse().ok(),
            job: Job { service: Seed::of(&service), site: Seed::of(site.as_str()) },
            program,
            variables: variables.into(),
            variables_digest,
            services: BriefLock::default(),
            used_at: AtomicU64::new(0),
            woken_at: AtomicU64::new(0),
            unplaced: AtomicU32::new(0),
        })
    }

    /// Zero if it has had no request from this edge.
    pub(crate) fn last_used(&self) -> u64 {
        self.used_at.load(Relaxed)
    }

    pub(crate) fn may_be_asleep(&self) -> bool {
        self.last_used().abs_diff(unix_millis()) >= AWAKE_MILLIS
    }

    /// True for about one request in each 100 ms.
    pub(super) fn note_use(&self) -> bool {
        // Most requests only read it, so that workers do not take turns at its cache line.
        let now = unix_millis();
        let is_due = self.last_used().abs_diff(now) >= AWAKE_MILLIS / 10;
        if is_due {
            self.used_at.store(now, Relaxed);
        }
        is_due
    }

    pub(super) fn note_unplaced(&self) {
        self.unplaced.fetch_add(1, Relaxed);
    }

    pub(super) fn take_unplaced(&self) -> u32 {
        self.unplaced.swap(0, Relaxed)
    }

    /// Whether to send it a wake now.
    pub(super) fn claim_wake(&self) -> bool {
        let now = unix_millis();
        let claim = |last: u64| (last.abs_diff(now) >= AWAKE_MILLIS).then_some(now);
        self.may_be_asleep() && self.woken_at.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }
}

pub(crate) struct Service {
    pub id: ServiceId,
    pub(super) spec: HeaderValue,
    variables: Bytes,
}

/// A service is known for as long as some workload has run as it.
#[derive(Default)]
pub(super) struct Services(BriefLock<HashMap<ServiceId, Weak<Service>>>);

impl Services {
    pub(super) fn variables(&self, service: &ServiceId) -> Option<Bytes> {
        Some(self.0.lock().get(service)?.upgrade()?.variables.clone())
    }

    /// `None` if the release lacks the workload's runtime.
    pub(super) fn of(&self, workload: &Workload, release: Release) -> Option<Arc<Service>> {
        let mut kept = workload.services.lock();
        if let Some((_, service)) = kept.iter().find(|(known, _)| *known == release) {
            return Some(service.clone());
        }
        let Program { image, runtime, .. } = workload.program;
        let service =
            self.register(workload, release.base_for(runtime)?, image.or(release.transformer)?);
        if kept.len() == MAX_RELEASES {
            kept.remove(0);
        }
        kept.push((release, service.clone()));
        Some(service)
    }

    fn register(&self, workload: &Workload, base: BaseImages, function: Digest) -> Arc<Service> {
        let Program { runtime, limits, timeout_seconds, .. } = workload.program;
        let (site, variables) = (workload.site.clone(), workload.variables_digest);
        let spec =
            MachineSpec { site, runtime, base, function, variables, limits, timeout_seconds };
        let id = spec.service_id();
        let mut services = self.0.lock();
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
