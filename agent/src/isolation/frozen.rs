//! Clones of sleeping services that have been restored ahead of time, and frozen.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tindra_protocol::ServiceId;
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::instance::Guest;

struct Entry {
    guest: Arc<Mutex<Option<Guest>>>,
    _restore: AbortOnDropHandle<()>,
}

pub(super) struct FrozenClones {
    /// The scheduler's budget bounds it.
    entries: Mutex<HashMap<ServiceId, Entry>>,
    /// One is restored at a time, to leave the other cores to requests.
    turn: Arc<Semaphore>,
    runtime: Handle,
}

impl FrozenClones {
    pub(super) fn new(runtime: Handle) -> Self {
        Self { entries: Mutex::default(), turn: Arc::new(Semaphore::new(1)), runtime }
    }

    /// Keeps what `restore` gives, if it can be frozen within `memory_mib` of private memory.
    pub(super) fn keep(
        &self,
        service: ServiceId,
        memory_mib: u64,
        restore: impl Future<Output = Option<Guest>> + Send + 'static,
    ) {
        let (turn, guest) = (self.turn.clone(), Arc::<Mutex<_>>::default());
        let ready = guest.clone();
        let task = self.runtime.spawn(async move {
            let _turn = turn.acquire().await;
            let guest = restore.await.filter(|Guest { machine, .. }| {
                machine.freezer().is_some_and(|freezer| freezer.set(true))
                    && machine.cgroup.private_bytes().is_none_or(|used| used <= memory_mib << 20)
            });
            *ready.lock() = guest;
        });
        self.entries
            .lock()
            .insert(service, Entry { guest, _restore: AbortOnDropHandle::new(task) });
    }

    pub(super) fn discard(&self, service: ServiceId) {
        self.entries.lock().remove(&service);
    }

    /// The service's clone, thawed. One that is not ready yet is given up.
    pub(super) fn take(&self, service: ServiceId) -> Option<Guest> {
        let entry = self.entries.lock().remove(&service)?;
        let guest = entry.guest.lock().take()?;
        (guest.machine.is_running() && guest.machine.freezer()?.set(false)).then_some(guest)
    }

    pub(super) fn count(&self) -> usize {
        self.entries.lock().values().filter(|entry| entry.guest.lock().is_some()).count()
    }
}
