//! The sites' logs and counts: stored as nodes ship them, read by their owners, and swept.
//!
//! They have tables, connections and locks of their own, and under SQLite a file, so that no flood of
//! them holds up a deploy or a heartbeat. All are keyed by a site's ID, which is never used again.

mod api;
mod bell;
mod counts;
mod intake;
mod lines;
mod sweep;

pub(crate) use api::add_routes;
pub(crate) use bell::listen_for_ever;
pub(crate) use intake::add_internal_routes;
pub(crate) use sweep::sweep_for_ever;
use tokio::sync::{Semaphore, SemaphorePermit};
#[cfg(test)]
pub(crate) use {bell::MAX_FOLLOWERS, sweep::expire};

use self::bell::Bells;
use crate::{
    Config, Result,
    store::{Store, Tx},
};

/// At once on one replica, which leaves connections for readers. SQLite has one writer.
const POSTGRES_WRITERS: usize = 3;

pub(crate) struct Telemetry {
    pub(crate) store: Store,
    writers: Semaphore,
    bells: Bells,
}

impl Telemetry {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let writers = if config.database.is_some() { POSTGRES_WRITERS } else { 1 };
        let store = Store::open_logs(config).await?;
        Ok(Self { store, writers: Semaphore::new(writers), bells: Bells::default() })
    }

    /// Writers take turns in the order of their coming. Keep the turn until the transaction ends.
    async fn write(&self) -> Result<(SemaphorePermit<'_>, Tx)> {
        let turn = self.writers.acquire().await.expect("it is never closed");
        Ok((turn, self.store.begin().await?))
    }
}
