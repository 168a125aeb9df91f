//! Starts instances, by the quickest way that the isolation has.

mod cgroup;
mod choice;
mod firecracker;
mod frozen;
mod machine;
mod output;
mod process;
mod spares;
mod stages;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
pub(crate) use tindra_protocol::StartKind;
use tindra_protocol::{BaseImages, Limits, MachineSpec, Release, Runtime};
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::{
    cgroup::Freezer,
    machine::{Exit, Machine},
};
pub use self::{
    cgroup::cgroup_shortfalls,
    choice::{Chosen, INIT_NAME, IsolationChoice, init_program},
};
use self::{
    firecracker::{MicroVms, Purpose},
    frozen::FrozenClones,
    machine::Machines,
    process::Sandboxes,
    spares::Fill,
    stages::Stages,
};
use crate::{
    Isolation, edges::Edge, failure::Failure, images::Images, instance::Started, service::Service,
    state::AgentState,
};

/// Lets a first response, which has only just left its instance, reach the visitor.
const RESTOCK_DELAY: Duration = Duration::from_millis(5);
/// Starts whose background work may be outstanding. Beyond that, a service's snapshot waits for its next start.
const MAX_RESTOCKS: usize = 256;

enum Backend {
    Process(Arc<Sandboxes>),
    Firecracker(Arc<MicroVms>),
}

pub(crate) struct Starter {
    node: Arc<AgentState>,
    machines: Arc<Machines>,
    images: Images,
    backend: Backend,
    /// What is started here must outlast the thread that asked for it.
    runtime: Handle,
    restocks: Arc<Semaphore>,
    frozen: FrozenClones,
}

impl Starter {
    pub(crate) async fn new(node: Arc<AgentState>) -> Result<Self> {
        let config = &node.config;
        let machines = Arc::new(Machines::new(config)?);
        let backend = match &config.isolation {
            Isolation::Process { init } => {
                Ok(Backend::Process(Sandboxes::new(node.clone(), machines.clone(), init.clone())))
            }
            Isolation::Firecracker(programs) => {
                MicroVms::new(node.clone(), machines.clone(), programs)
                    .await
                    .map(Backend::Firecracker)
            }
        };
        if backend.is_err() {
            machines.shutdown().await;
        }
        let unpack = matches!(config.isolation, Isolation::Process { .. });
        let images = Images::new(node.store.clone(), unpack, config.timeouts.start);
        let restocks = Arc::new(Semaphore::new(MAX_RESTOCKS));
        let (runtime, frozen) = (Handle::current(), FrozenClones::new(Handle::current()));
        Ok(Self { node, machines, images, backend: backend?, runtime, restocks, frozen })
    }

    /// Under Firecracker, fails unless a guest boots from the images of `release` that lie in `folder`.
    pub(crate) async fn boot_a_guest(&self, release: Release, folder: PathBuf) -> Result<()> {
        let Backend::Firecracker(vms) = &self.backend else { return Ok(()) };
        let spec = MachineSpec {
            site: "probe".parse()?,
            runtime: Runtime::Deno,
            base: BaseImages { runtime: release.deno, platform: release.platform },
            // It is never mounted, so any image will do.
            function: release.platform,
            variables: release.platform,
            limits: Limits::default(),
            timeout_seconds: None,
        };
        vms.boot_and_stop(&spec, &self.images.of(&spec, &Edge::of_folder(folder)).await?).await
    }

    /// In the background, restores a clone of a sleeping service and freezes it, for its next start.
    pub(crate) fn keep_frozen(self: &Arc<Self>, service: Arc<Service>, memory_mib: u64) {
        let starter = self.clone();
        self.frozen.keep(service.id, memory_mib, async move {
            let Backend::Firecracker(vms) = &starter.backend else { return None };
            let images = starter.images.of(&service.spec, &service.edge()).await.ok()?;
            vms.restore_service(&service, &images, Purpose::Freeze, &mut Stages::new()).await
        });
    }

    pub(crate) fn drop_frozen(&self, service: &Service) {
        self.frozen.discard(service.id);
    }

    pub(crate) fn frozen_count(&self) -> usize {
        self.frozen.count()
    }

    /// Fetches `service`'s images and fills the pool for it, running none of its code.
    pub(crate) async fn prepare(self: &Arc<Self>, service: &Service) -> Result<(), Failure> {
        let (starter, spec, edge) = (self.clone(), service.spec.clone(), service.edge());
        let work =
            self.runtime.spawn(async move { starter.stock(&spec, &edge, Fill::Awaited).await });
        AbortOnDropHandle::new(work).await.map_err(|error| Failure::of_start(error.into()))?
    }

    async fn stock(&self, spec: &MachineSpec, edge: &Arc<Edge>, why: Fill) -> Result<(), Failure> {
        let images = self.images.of(spec, edge).await?;
        let prepared = match &self.backend {
            Backend::Process(sandboxes) => sandboxes.fill_pool(spec, &images, why).await,
            Backend::Firecracker(vms) => vms.fill_pool(spec, &images, why).await,
        };
        prepared.map_err(Failure::of_start)
    }

    pub(crate) async fn start(&self, service: &Arc<Service>) -> Result<Started, Failure> {
        let (began, mut stages) = (Instant::now(), Stages::new());
        let start = async {
            if let Some(guest) = self.frozen.take(service.id) {
                stages.end("thaw");
                return Ok((guest, StartKind::Restored));
            }
            let (spec, edge) = (&service.spec, service.edge());
            let variables = service.variables(&self.node.config);
            let (images, variables) = tokio::try_join!(self.images.of(spec, &edge), variables)?;
            let images = &images;
            stages.end("images");

            if let Backend::Firecracker(vms) = &self.backend
                && let Some(guest) =
                    vms.restore_service(service, images, Purpose::Serve, &mut stages).await
            {
                return Ok((guest, StartKind::Restored));
            }
            let (mut guest, kind) = match &self.backend {
                Backend::Process(sandboxes) => sandboxes.generic(spec, images).await?,
                Backend::Firecracker(vms) => vms.generic(spec, images).await?,
            };
            stages.end("machine");
            guest.machine.pin(images.function.clone());
            let load = service.load(variables, false);
            guest.handshake(service, Some(load)).await?;
            stages.end("load");
            Ok((guest, kind))
        };
        let (guest, kind) = start.await.map_err(Failure::of_start)?;
        self.node.metrics.starts.count(kind.as_str());
        self.node.metrics.first_user_code.record(began.elapsed());
        Ok(Started { guest, kind, stages: stages.done })
    }

    /// In the background, makes `service`'s next start quicker: refills the pool and takes a snapshot.
    pub(crate) fn restock(self: &Arc<Self>, service: &Arc<Service>) {
        self.in_background(service, true);
    }

    /// In the background, replaces what a failed start took from the pool.
    pub(crate) fn refill_pool(self: &Arc<Self>, service: &Arc<Service>) {
        self.in_background(service, false);
    }

    fn in_background(self: &Arc<Self>, service: &Arc<Service>, snapshot: bool) {
        let Ok(permit) = self.restocks.clone().try_acquire_owned() else { return };
        let (starter, service) = (self.clone(), service.clone());
        self.machines.spawn(async move {
            tokio::time::sleep(RESTOCK_DELAY).await;
            if let Err(failure) =
                starter.stock(&service.spec, &service.edge(), Fill::Replacing).await
            {
                tracing::warn!("cannot refill the generic pool: {failure}");
            }
            if let (true, Backend::Firecracker(vms)) = (snapshot, &starter.backend)
                && let Ok(images) = starter.images.of(&service.spec, &service.edge()).await
            {
                vms.snapshot_service(&service, &images).await;
            }
            drop(permit);
        });
    }

    pub(crate) async fn shutdown(&self) {
        self.machines.shutdown().await;
    }
}
