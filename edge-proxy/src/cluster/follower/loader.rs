//! Compiles a host's deploy from the edge's own disk when a request needs it, and keeps the most used.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    Proxy,
    builder::{BuildError, Builder, Built},
    routes::Route,
    store::is_damage,
};
use crate::bounded::{Bounded, bounded};

/// For all compiled deploys. Each is taken to need a fixed amount, and a multiple of its manifest's size.
const MAX_BYTES: usize = 1 << 30;
const DEPLOY_BYTES: usize = 32 << 10;
const BYTES_PER_MANIFEST_BYTE: usize = 4;
/// No deploy counts for more, so the largest can still be kept.
const MAX_DEPLOY_BYTES: usize = 16 << 20;
/// Lookups at once. Anyone can ask for hosts that do not exist.
const MAX_LOOKUPS: usize = 4;
/// How long a request waits for a manifest that has been lost from the disk.
const REFETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Loader<P: Proxy> {
    pub(super) builder: Arc<Builder<P>>,
    loaded: Bounded<String, Arc<Built<P::Deploy>>>,
    lookups: Semaphore,
    /// A site's row could not be read, so the feed must be read again.
    pub(super) found_damage: AtomicBool,
}

impl<P: Proxy> Loader<P> {
    pub(super) fn new(builder: Arc<Builder<P>>) -> Self {
        let loaded = bounded(MAX_BYTES, MAX_DEPLOY_BYTES, |_, built: &Arc<Built<_>>| {
            (DEPLOY_BYTES + BYTES_PER_MANIFEST_BYTE * built.manifest_bytes).min(MAX_DEPLOY_BYTES)
        });
        Self { builder, loaded, lookups: Semaphore::new(MAX_LOOKUPS), found_damage: false.into() }
    }

    pub(crate) fn loaded(&self, host: &str) -> Option<Arc<Built<P::Deploy>>> {
        self.loaded.get(host)
    }

    /// `None` if no site has the host. Requests that come together share one load.
    pub(crate) async fn load(&self, host: &str) -> Result<Option<Arc<Built<P::Deploy>>>> {
        let vacancy = match self.loaded.get_value_or_guard_async(host).await {
            Ok(built) => return Ok(Some(built)),
            Err(vacancy) => vacancy,
        };
        let Some(Route { recipe, variables }) = self.look_up(host.into()).await? else {
            return Ok(None);
        };
        let built = match self.builder.build(&recipe, variables.clone()).await {
            Err(BuildError::Missing(lost)) => {
                let fetched = timeout(REFETCH_TIMEOUT, self.builder.fetch_manifest(&recipe)).await;
                fetched.ok().and_then(Result::ok).ok_or(lost)?;
                self.builder.build(&recipe, variables).await
            }
            built => built,
        };
        let built =
            built.with_context(|| format!("deploy {} of {}", recipe.deploy, recipe.site))?;
        // It is refused if the host has moved meanwhile.
        _ = vacancy.insert(built.clone());
        Ok(Some(built))
    }

    async fn look_up(&self, host: String) -> Result<Option<Route>> {
        let _turn = self.lookups.acquire().await?;
        let route = self.builder.with_store(move |store| store.route(&host)).await;
        route.inspect_err(|error| self.note_failure(error))
    }

    /// Of the store.
    pub(super) fn note_failure(&self, error: &anyhow::Error) {
        self.found_damage.fetch_or(is_damage(error), Relaxed);
    }

    /// These hosts lead elsewhere now. Returns those that were loaded.
    pub(super) fn forget(&self, mut hosts: Vec<String>) -> Vec<String> {
        hosts.retain(|host| self.loaded.remove(host).is_some());
        hosts
    }
}
