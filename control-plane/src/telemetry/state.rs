//! The store of logs and counts, and those who wait on it.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::followers::Followers;
use crate::{
    Config, Result,
    store::{Store, Tx},
};

/// At once on one replica, which leaves connections for readers. SQLite has one writer.
const POSTGRES_WRITERS: usize = 3;

pub(crate) struct Telemetry {
    pub(crate) store: Store,
    writers: Semaphore,
    pub(crate) followers: Followers,
}

impl Telemetry {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let writers = if config.database.is_some() { POSTGRES_WRITERS } else { 1 };
        let store = Store::open_logs(config).await?;
        Ok(Self { store, writers: Semaphore::new(writers), followers: Followers::default() })
    }

    /// Writers take turns in the order of their coming. Keep the turn until the transaction ends.
    pub(super) async fn write(&self) -> Result<(SemaphorePermit<'_>, Tx)> {
        let turn = self.writers.acquire().await.expect("it is never closed");
        Ok((turn, self.store.begin().await?))
    }
}
