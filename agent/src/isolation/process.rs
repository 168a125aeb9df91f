//! Process isolation: init in namespaces of its own, on unpacked images. It has no snapshots.

use std::{
    os::unix::fs::chown,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use tindra_protocol::{
    BaseImages, Limits, MachineSpec,
    guest::{SANDBOX_MODE, SANDBOX_VARIABLE, Sandbox},
};
use tokio::{process::Command, sync::watch, time::timeout};

use super::{
    StartKind,
    machine::Machines,
    spares::{Fill, Spares},
};
use crate::{
    images::ImageSet,
    instance::{Channel, Guest},
    state::AgentState,
};

/// For each spare. A deploy waits for the pool too, and must not starve.
const MAX_REFILL_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Sandboxes {
    node: Arc<AgentState>,
    machines: Arc<Machines>,
    init: PathBuf,
    pool: Spares<(BaseImages, Limits), Guest>,
    /// Has a receiver for each boot that a request waits for.
    awaited: watch::Sender<()>,
    cores: usize,
}

impl Sandboxes {
    pub(super) fn new(node: Arc<AgentState>, machines: Arc<Machines>, init: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            pool: Spares::new(node.config.pool_size),
            awaited: watch::Sender::new(()),
            cores: thread::available_parallelism().map_or(1, usize::from),
            node,
            machines,
            init,
        })
    }

    /// A guest with no tenant code yet.
    pub(super) async fn generic(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
    ) -> Result<(Guest, StartKind)> {
        match self.pool.take((spec.base, spec.limits), |guest| guest.machine.is_running()) {
            Some(guest) => Ok((guest, StartKind::Pooled)),
            None => {
                let _awaited = self.awaited.subscribe();
                Ok((self.boot(spec, images).await?, StartKind::Booted))
            }
        }
    }

    pub(super) async fn fill_pool(
        &self,
        spec: &MachineSpec,
        images: &ImageSet,
        why: Fill,
    ) -> Result<()> {
        let make = || async {
            // A spare costs several boots, with its warm-up, so it waits while visitors need every core.
            if self.awaited.receiver_count() >= self.cores {
                _ = timeout(MAX_REFILL_DELAY, self.awaited.closed()).await;
            }
            let mut guest = self.boot(spec, images).await?;
            guest.warm_up().await?;
            Ok(guest)
        };
        self.pool.fill((spec.base, spec.limits), why, make).await
    }

    async fn boot(&self, spec: &MachineSpec, images: &ImageSet) -> Result<Guest> {
        let began = Instant::now();
        let (limits, max_tasks) = (spec.limits, self.node.config.max_tasks);
        let slot = self.machines.slot()?;
        slot.cgroup.limit(limits.cpu_millis, limits.memory_mib, max_tasks)?;
        let (channel, listeners) = Channel::open(&slot.dir, false)?;
        chown(&slot.dir, slot.uid, slot.uid)?;

        let plan = Sandbox {
            images: self.node.store.dir().to_owned(),
            base: spec.base,
            channel: slot.dir.clone(),
            uid: slot.uid,
            cgroups: slot.cgroup.files_to_join(),
            memory_mib: limits.memory_mib,
            max_tasks,
        };
        let mut command = Command::new(&self.init);
        command.arg0("tindra-init").arg(SANDBOX_MODE);
        command.env_clear().env(SANDBOX_VARIABLE, serde_json::to_string(&plan)?);

        let mut machine =
            self.machines.launch(slot, command, Signal::SIGTERM, channel, Command::spawn)?;
        machine.pin(images.runtime.clone());
        machine.pin(images.platform.clone());
        Guest::boot(&self.node, machine, listeners, began).await
    }
}
