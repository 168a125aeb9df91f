//! Shares an edge's purges with the other edges, through the control plane's log.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tindra_cluster::ControlClient;
use tindra_daemon::blocking;
use tindra_protocol::api::{Purge, PurgeExchange, PurgeNews};
use tokio::{sync::Mutex, time::timeout};

use super::follower::Store;
use crate::Edge;

/// Between turns at the log, unless the control plane asks for one.
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a function's purge waits for a control plane that does not answer.
const SHARE_TIMEOUT: Duration = Duration::from_secs(1);

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Purges {
    edge: Edge,
    client: ControlClient,
    store: Arc<Store>,
    /// How far this edge has read the control plane's log.
    seen: Arc<Mutex<u64>>,
}

impl Purges {
    pub(super) fn new(edge: Edge, client: ControlClient, store: Arc<Store>) -> Self {
        Self { edge, client, store, seen: Arc::default() }
    }

    /// It never returns.
    pub(super) async fn keep_sharing(self) {
        loop {
            // The follower already warns of a control plane that is away.
            if let Err(error) = self.exchange().await {
                tracing::debug!("cannot exchange purges: {error:#}");
            }
            tokio::time::sleep(PURGE_INTERVAL).await;
        }
    }

    /// Returns once the purge is on this edge's disk, and with the control plane too unless that is away.
    pub(super) async fn share(&self, purge: Purge) -> Result<()> {
        let store = self.store.clone();
        blocking(move || store.add_purge(purge)).await?;
        _ = timeout(SHARE_TIMEOUT, self.exchange()).await;
        Ok(())
    }

    /// Passes on this edge's purges, and carries out the others'.
    pub(super) async fn exchange(&self) -> Result<()> {
        let mut seen = self.seen.lock().await;
        loop {
            let store = self.store.clone();
            let (made, last) = blocking(move || store.waiting_purges()).await.unwrap_or_default();
            let is_full = made.len() == PurgeExchange::MAX_MADE;
            let turn = PurgeExchange { seen: *seen, made };
            let news = self.client.post(PurgeExchange::PATH, &turn, PURGE_TIMEOUT).await?;
            let news: PurgeNews = news.context("the control plane's answer is empty")?;
            self.edge.apply_purges(&news);
            *seen = news.through;
            if let Some(last) = last {
                let store = self.store.clone();
                blocking(move || store.forget_purges(last)).await?;
            }
            if !news.more && !is_full {
                return Ok(());
            }
        }
    }
}
