//! Firecracker isolation: each instance is a microVM, restored from a snapshot whenever there is one.
//!
//! A *generic* snapshot holds the runtime and platform, with the function device still unmounted. Restored
//! over any function image of its size class, it is the generic pool. A *service* snapshot also holds one
//! service's functions, imported. Both are taken from a VM that no visitor has reached.

mod api;
mod backoff;
mod cgroup_mount;
mod devices;
mod jail;
mod runtimes;
mod seccomp;
mod snapshot;
mod vmm;

use std::{
    collections::HashSet,
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tindra_protocol::{Digest, MachineSpec, guest::Level};
use tokio::{
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
};

pub(super) use self::vmm::Purpose;
use self::{
    backoff::RestoreBackoff, devices::DeviceKind, jail::Jailer, runtimes::Runtimes, vmm::Vmm,
};
use super::{
    Stages, StartKind,
    machine::Machines,
    spares::{Fill, Spares},
};
use crate::{
    FirecrackerConfig, host,
    images::ImageSet,
    instance::Guest,
    service::{Service, Snapshotting},
    state::AgentState,
    store::Pinned,
};

/// How long a service goes without another try, after its snapshot could not be made.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Their VMs are outside the scheduler's memory budget. Each spends most of its time coming to rest.
const MAX_SNAPSHOTS_AT_ONCE: usize = 4;

pub(super) struct MicroVms {
    node: Arc<AgentState>,
    jailer: Jailer,
    kernel: Pinned,
    /// A digest of all on this node that a snapshot depends on.
    identity: Digest,
    waiting: Spares<(), Vmm>,
    devices: DeviceKind,
    backoff: parking_lot::Mutex<RestoreBackoff>,
    /// Held while a runtime is copied to huge pages.
    copying: Mutex<()>,
    /// Held while a generic snapshot is made. It has the runtime images that refused to be.
    making_generic: Mutex<HashSet<Digest>>,
    making_service: Semaphore,
}

impl MicroVms {
    pub(super) async fn new(
        node: Arc<AgentState>,
        machines: Arc<Machines>,
        programs: &FirecrackerConfig,
    ) -> Result<Arc<Self>> {
        host::hardware_virtualisation()
            .map_err(anyhow::Error::msg)
            .context("cannot run microVMs")?;
        let digest =
            |path| -> Result<Digest> { Ok(Digest::of(tindra_sys::map_file(&File::open(path)?)?)) };
        let read = |path| {
            digest(path).with_context(|| format!("cannot read {}", std::path::Path::display(path)))
        };
        let (firecracker, kernel) = (read(&programs.firecracker)?, read(&programs.kernel)?);
        let devices = DeviceKind::for_this_host();
        let (arguments, hardware) = (devices.boot_arguments(), host::hardware_identity());
        let identity = format!("{firecracker} {kernel} {arguments} {hardware}");

        if let Err(error) = cgroup_mount::favor_moves() {
            tracing::warn!("every microVM will take some milliseconds longer to start: {error:#}");
        }
        let mount = || {
            Runtimes::mount(node.config.data_dir.join("run/runtimes")).inspect_err(lacks_huge_pages)
        };
        let runtimes = (devices == DeviceKind::Pmem).then(mount).and_then(Result::ok).map(Arc::new);

        let vms = Self {
            jailer: Jailer::new(&node, machines, programs, firecracker, runtimes)?,
            kernel: jail::store_program(
                &node.store,
                &programs.kernel,
                &format!("{kernel}.kernel"),
            )?,
            identity: Digest::of(identity),
            waiting: Spares::new(node.config.pool_size),
            devices,
            backoff: parking_lot::Mutex::default(),
            copying: Mutex::default(),
            making_generic: Mutex::default(),
            making_service: Semaphore::new(MAX_SNAPSHOTS_AT_ONCE),
            node,
        };
        vms.jailer.check().await?;
        Ok(Arc::new(vms))
    }

    pub(super) async fn boot_and_stop(&self, spec: &MachineSpec, images: &ImageSet) -> Result<()> {
        self.cache_runtime(images).await;
        self.boot(spec, images, Purpose::Serve).await?.0.machine.stop().await;
        Ok(())
    }

    /// A guest that holds `service`'s functions and has had its handshake, if its snapshot is here and works.
    pub(super) async fn restore_service(
        &self,
        service: &Arc<Service>,
        images: &ImageSet,
        purpose: Purpose,
        stages: &mut Stages,
    ) -> Option<Guest> {
        let name = self.service_snapshot(service);
        let snapshot = self.usable_snapshot(&name)?;
        let vmm = self.vmm(purpose).await.ok()?;
        let restore = async {
            let mut guest =
                vmm.restore(&self.node, &service.spec, images, &snapshot, purpose).await?.0;
            stages.end("restore");
            guest.handshake(service, None).await?;
            stages.end("handshake");
            anyhow::Ok(guest)
        };
        let restored = restore.await;
        self.judge(name, &snapshot, restored).await
    }

    /// A guest with no tenant code yet, and the function image behind its third device.
    pub(super) async fn generic(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
    ) -> Result<(Guest, StartKind)> {
        let (guest, _, base) = self.restore_or_boot(spec, images, Purpose::Serve).await?;
        Ok((guest, if base.is_some() { StartKind::Pooled } else { StartKind::Booted }))
    }

    pub(super) async fn fill_pool(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
        why: Fill,
    ) -> Result<()> {
        self.cache_runtime(images).await;
        if self.node.config.pool_size == 0 {
            return Ok(());
        }
        self.waiting.fill((), why, || self.jailer.spawn()).await?;
        let name = self.generic_snapshot(spec, images)?;
        let mut refused = self.making_generic.lock().await;
        if refused.contains(&spec.base.runtime) || self.node.store.get(&name).is_some() {
            return Ok(());
        }
        let scratch = self.node.store.scratch()?;
        let blank = jail::blank_device(scratch.path(), images.function.metadata()?.len())?;
        let images = ImageSet { function: blank, ..images.clone() };
        let (mut guest, controls) = self.boot(spec, &images, Purpose::Snapshot).await?;
        guest.warm_up().await?;
        if let Err(reason) = guest.park().await? {
            refused.insert(spec.base.runtime);
            self.node.metrics.snapshots.count("refused");
            tracing::warn!("every start will be a full boot, with no snapshot, because {reason}");
            return Ok(());
        }
        match snapshot::save(&self.node.store, name, guest, controls, None).await {
            Ok(()) => self.node.metrics.snapshots.count("made"),
            // The VM works, so starts go on as boots.
            Err(error) => self.report_failure("the generic pool", &error),
        }
        Ok(())
    }

    async fn cache_runtime(&self, images: &ImageSet) {
        let Some(runtimes) = self.jailer.runtimes.clone() else { return };
        let (_turn, image) = (self.copying.lock().await, images.runtime.clone());
        _ = spawn_blocking(move || runtimes.add(&image).inspect_err(lacks_huge_pages)).await;
    }

    /// Takes `service`'s snapshot, unless it has one or may not have one now.
    pub(super) async fn snapshot_service(&self, service: &Arc<Service>, images: &ImageSet) {
        let name = self.service_snapshot(service);
        {
            let mut state = service.snapshotting.lock();
            let due = matches!(*state, Snapshotting::NotBefore(time) if time <= Instant::now());
            if !due || self.node.store.get(&name).is_some() {
                return;
            }
            *state = Snapshotting::InProgress;
        }
        let _turn = self.making_service.acquire().await;
        let next = match self.make_service_snapshot(name, service, images).await {
            Ok(Ok(())) => {
                self.node.metrics.snapshots.count("made");
                Snapshotting::NotBefore(Instant::now())
            }
            Ok(Err(reason)) => {
                self.node.metrics.snapshots.count("refused");
                let message = format!(
                    "this site gets no snapshot, because {reason}. Each start imports it again."
                );
                self.node.tell_owner(service, Level::Warn, message);
                Snapshotting::Never
            }
            Err(error) => {
                self.report_failure(service.spec.site.as_str(), &error);
                Snapshotting::NotBefore(Instant::now() + RETRY_AFTER)
            }
        };
        *service.snapshotting.lock() = next;
    }

    async fn make_service_snapshot(
        &self,
        name: String,
        service: &Arc<Service>,
        images: &ImageSet,
    ) -> Result<Result<(), String>> {
        let variables = service.variables(&self.node.config).await?;
        let (mut guest, controls, base) =
            self.restore_or_boot(&service.spec, images, Purpose::Snapshot).await?;
        if base.is_none() {
            guest.warm_up().await?;
        }
        guest.handshake(service, Some(service.load(variables, true))).await?;
        if let Err(reason) = guest.park().await? {
            return Ok(Err(reason));
        }
        snapshot::save(&self.node.store, name, guest, controls, base).await.map(Ok)
    }

    /// Also gives the generic snapshot, if the guest came from it.
    async fn restore_or_boot(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
        purpose: Purpose,
    ) -> Result<(Guest, api::Controls, Option<Pinned>)> {
        let name = self.generic_snapshot(spec, images)?;
        if let Some(base) = self.usable_snapshot(&name).filter(|_| self.node.config.pool_size > 0) {
            let restored =
                self.vmm(purpose).await?.restore(&self.node, spec, images, &base, purpose).await;
            if let Some((guest, controls)) = self.judge(name, &base, restored).await {
                return Ok((guest, controls, Some(base)));
            }
        }
        let (guest, controls) = self.boot(spec, images, purpose).await?;
        Ok((guest, controls, None))
    }

    async fn boot(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
        purpose: Purpose,
    ) -> Result<(Guest, api::Controls)> {
        self.vmm(purpose)
            .await?
            .boot(&self.node, spec, images, (&self.kernel, self.devices), purpose)
            .await
    }

    /// The processes that are waiting are left to the starts that a visitor waits for.
    async fn vmm(&self, purpose: Purpose) -> Result<Vmm> {
        match (purpose == Purpose::Serve).then(|| self.waiting.take((), Vmm::is_running)).flatten()
        {
            Some(vmm) => Ok(vmm),
            None => self.jailer.spawn().await,
        }
    }

    fn usable_snapshot(&self, name: &str) -> Option<Pinned> {
        self.node.store.get(name).filter(|_| self.backoff.lock().allows(name, Instant::now()))
    }

    /// Counts a restore for or against its snapshot. After a failure, the start goes on without that.
    async fn judge<T>(&self, name: String, snapshot: &Pinned, restored: Result<T>) -> Option<T> {
        let error = match restored {
            Ok(restored) => {
                self.backoff.lock().succeeded(&name);
                return Some(restored);
            }
            Err(error) => error,
        };
        tracing::warn!("snapshot {name} did not restore: {error:#}");
        let (store, stored) = (self.node.store.clone(), [snapshot.clone()]);
        let was_altered =
            matches!(spawn_blocking(move || store.discard_altered(&stored)).await, Ok(Ok(true)));
        if !was_altered {
            if !self.backoff.lock().failed(&name, Instant::now()) {
                self.node.metrics.snapshots.count("skipped");
                return None;
            }
            tracing::warn!("discarding snapshot {name}, which keeps failing");
            let store = self.node.store.clone();
            _ = spawn_blocking(move || store.discard(&name)).await;
        }
        self.node.metrics.snapshots.count("quarantined");
        None
    }

    fn report_failure(&self, of: &str, error: &anyhow::Error) {
        self.node.metrics.snapshots.count("failed");
        tracing::warn!("cannot take a snapshot for {of}, which goes on without one: {error:#}");
    }

    fn generic_snapshot(&self, spec: &MachineSpec, images: &ImageSet) -> Result<String> {
        let (base, limits, class) = (spec.base, spec.limits, images.function.metadata()?.len());
        let size = (vmm::vcpus(limits), limits.memory_mib, class);
        let key = format!("{} {} {} {size:?}", self.identity, base.runtime, base.platform);
        Ok(format!("{}.generic", Digest::of(key)))
    }

    fn service_snapshot(&self, service: &Service) -> String {
        format!("{}.snapshot", Digest::of(format!("{} {}", self.identity, service.id)))
    }
}

fn lacks_huge_pages(error: &std::io::Error) {
    tracing::info!("restores will be slower, as the runtime gets no huge pages: {error}");
}
