//! One Firecracker process, from waiting to running a guest: by a boot or by a restore.
//!
//! A snapshot records its devices' paths, and there is no way to override them. So every jail has its files
//! under the same names: hard links to the store's, or a symbolic link to the runtime's copy in huge pages.

use std::{fs, os::unix::fs::symlink, path::Path, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use firecracker_rs_sdk::models::{
    ActionType, BackendType, BootSource, InstanceActionInfo, MachineConfiguration, MemoryBackend,
    Vsock,
};
use tindra_protocol::{
    Limits, MachineSpec,
    guest::{CHANNEL_SOCKET, INIT_PATH, MICROVM_MODE},
};

use super::{
    api::{Controls, SnapshotLoad},
    devices::{DEVICES, DeviceKind},
    runtimes::Runtimes,
    seccomp, snapshot,
};
use crate::{
    images::ImageSet,
    instance::{Guest, Listeners},
    isolation::Machine,
    state::AgentState,
    store::Pinned,
};

const KERNEL: &str = "kernel";
const GUEST_CID: u32 = 3;
/// What Firecracker itself may use, beyond the guest's memory.
const OVERHEAD_MIB: u32 = 96;
const MAX_THREADS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::isolation) enum Purpose {
    Serve,
    /// To serve later, so nobody waits for it.
    Freeze,
    /// Dirty pages are tracked, which is slower to run but lets the snapshot hold only those.
    Snapshot,
}

pub(super) struct Vmm {
    pub(super) machine: Machine,
    pub(super) listeners: Listeners,
    pub(super) controls: Controls,
    pub(super) needs_seccomp: bool,
    pub(super) runtimes: Option<Arc<Runtimes>>,
}

pub(super) fn vcpus(limits: Limits) -> u32 {
    limits.cpu_millis.div_ceil(1000).clamp(1, 32)
}

impl Vmm {
    pub(super) fn is_running(&self) -> bool {
        self.machine.is_running()
    }

    pub(super) async fn boot(
        mut self,
        node: &Arc<AgentState>,
        spec: &MachineSpec,
        images: &ImageSet,
        (kernel, devices): (&Pinned, DeviceKind),
        purpose: Purpose,
    ) -> Result<(Guest, Controls)> {
        let began = Instant::now();
        self.furnish(spec.limits, images)?;
        self.link(&kernel.join(KERNEL), KERNEL)?;

        let (api, memory_mib) = (&self.controls.api, spec.limits.memory_mib);
        let size = MachineConfiguration {
            vcpu_count: vcpus(spec.limits).try_into()?,
            mem_size_mib: memory_mib.try_into()?,
            track_dirty_pages: Some(purpose == Purpose::Snapshot),
            cpu_template: None,
            smt: None,
            huge_pages: None,
        };
        api.put("/machine-config", &size).await?;
        let boot_args = Some(format!(
            "{} init={INIT_PATH} -- {MICROVM_MODE} {memory_mib}",
            devices.boot_arguments()
        ));
        api.put(
            "/boot-source",
            &BootSource { kernel_image_path: KERNEL.into(), boot_args, initrd_path: None },
        )
        .await?;
        devices.attach_all(api).await?;
        api.put(
            "/vsock",
            &Vsock { guest_cid: GUEST_CID, uds_path: CHANNEL_SOCKET.into(), vsock_id: None },
        )
        .await?;
        api.put("/actions", &InstanceActionInfo { action_type: ActionType::InstanceStart }).await?;

        self.check_seccomp()?;
        Ok((Guest::boot(node, self.machine, self.listeners, began).await?, self.controls))
    }

    /// The memory file is mapped, not read: clones share its pages until they write to them.
    pub(super) async fn restore(
        mut self,
        node: &Arc<AgentState>,
        spec: &MachineSpec,
        images: &ImageSet,
        stored: &Pinned,
        purpose: Purpose,
    ) -> Result<(Guest, Controls)> {
        let began = Instant::now();
        self.furnish(spec.limits, images)?;
        snapshot::check_devices(stored, self.controls.device_sizes)?;
        for name in [snapshot::STATE, snapshot::MEMORY] {
            self.link(&stored.join(name), name)?;
        }
        self.machine.pin(stored.clone());

        let load = SnapshotLoad {
            snapshot_path: snapshot::STATE,
            mem_backend: MemoryBackend {
                backend_type: BackendType::File,
                backend_path: snapshot::MEMORY.into(),
            },
            track_dirty_pages: purpose == Purpose::Snapshot,
            resume_vm: true,
        };
        self.controls.api.put("/snapshot/load", &load).await?;

        self.check_seccomp()?;
        let guest = Guest::resume(node, self.machine, self.listeners).await?;
        node.metrics.restore.record(began.elapsed());
        Ok((guest, self.controls))
    }

    fn furnish(&mut self, limits: Limits, images: &ImageSet) -> Result<()> {
        self.machine.cgroup.limit(
            limits.cpu_millis,
            limits.memory_mib + OVERHEAD_MIB,
            MAX_THREADS,
        )?;
        for (index, image) in
            [&images.runtime, &images.platform, &images.function].into_iter().enumerate()
        {
            let copies = self.runtimes.as_ref().filter(|_| index == 0);
            match copies.and_then(|runtimes| runtimes.in_jail(image)) {
                Some(copy) => symlink(copy, self.controls.root.join(DEVICES[index]))?,
                None => self.link(image, DEVICES[index])?,
            }
            self.controls.device_sizes[index] = image.metadata()?.len();
            self.machine.pin(image.clone());
        }
        Ok(())
    }

    fn link(&self, stored: &Path, name: &str) -> Result<()> {
        fs::hard_link(stored, self.controls.root.join(name))
            .with_context(|| format!("cannot link {} into a jail", stored.display()))
    }

    fn check_seccomp(&self) -> Result<()> {
        if self.needs_seccomp { seccomp::check_running(self.machine.pid) } else { Ok(()) }
    }
}
