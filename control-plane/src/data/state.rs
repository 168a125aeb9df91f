//! The store of sites' data, and whose data it is.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Config, Result,
    objects::Objects,
    store::{Store, Tx, args},
};

/// Writes in progress at once under PostgreSQL. That leaves half of the connections to reads.
const POSTGRES_WRITERS: usize = 4;

pub(crate) struct SiteData {
    pub(crate) store: Store,
    pub(super) objects: Objects,
    /// Writers queue here in order, and not on a connection.
    writers: Vec<Mutex<()>>,
    hasher: RandomState,
}

/// A set of stores with a quota of its own.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(super) id: String,
    pub(super) quota_bytes: u64,
}

impl Owner {
    /// A site's Blobs.
    pub(crate) fn site(id: &str, quota_bytes: u64) -> Self {
        Self { id: id.into(), quota_bytes }
    }

    /// The same site's form submissions, which its functions cannot reach.
    pub(super) fn forms(&self) -> Self {
        Self { id: format!("{}/forms", self.id), quota_bytes: self.quota_bytes }
    }
}

impl SiteData {
    pub(crate) async fn open(config: &Config, objects: Objects) -> Result<Self> {
        let count = if config.database.is_some() { POSTGRES_WRITERS } else { 1 };
        let writers = (0..count).map(|_| Mutex::new(())).collect();
        let store = Store::open_data(config).await?;
        Ok(Self { store, objects, writers, hasher: RandomState::new() })
    }

    /// A transaction that excludes the owner's others, on every replica.
    pub(super) async fn write(&self, owner: &str) -> Result<(MutexGuard<'_, ()>, Tx)> {
        let queue = self.hasher.hash_one(owner) % self.writers.len() as u64;
        let turn = self.writers[usize::try_from(queue).unwrap_or(0)].lock().await;
        let mut tx = self.store.begin().await?;
        let sql = "INSERT INTO data_usage (owner, bytes) VALUES ($1, 0)
                   ON CONFLICT (owner) DO UPDATE SET bytes = data_usage.bytes";
        tx.execute(sql, args![owner]).await?;
        Ok((turn, tx))
    }
}
