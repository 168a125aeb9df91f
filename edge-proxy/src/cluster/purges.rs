//! Shares an edge's purges with the other edges, through the control plane's log.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tindra_cluster::ControlClient;
use tindra_protocol::api::{Purge, PurgeExchange, PurgeNews};
use tokio::sync::Mutex;

use crate::Edge;

/// Between turns at the log, unless the control plane asks for one.
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Purges {
    edge: Edge,
    client: ControlClient,
    log: Arc<Mutex<PurgeLog>>,
}

/// How far this edge has got with the control plane's log.
#[derive(Default)]
struct PurgeLog {
    seen: u64,
    /// They stay until the control plane has them.
    unsent: Vec<Purge>,
}

impl Purges {
    pub(super) fn new(edge: Edge, client: ControlClient) -> Self {
        Self { edge, client, log: Arc::default() }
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

    /// Passes on what is still unsent, before the edge ends.
    pub(super) async fn flush(&self) {
        let mut log = self.log.lock().await;
        log.unsent.extend(self.edge.take_purges());
        let is_needed = !log.unsent.is_empty();
        drop(log);
        if is_needed && let Err(error) = self.exchange().await {
            tracing::warn!("other edges were not told of this one's last purges: {error:#}");
        }
    }

    /// Passes on this edge's purges, and carries out the others'.
    pub(super) async fn exchange(&self) -> Result<()> {
        let mut log = self.log.lock().await;
        if log.unsent.is_empty() {
            log.unsent = self.edge.take_purges();
        }
        loop {
            let count = log.unsent.len().min(PurgeExchange::MAX_MADE);
            let turn = PurgeExchange { seen: log.seen, made: log.unsent[..count].to_vec() };
            let news = self.client.post(PurgeExchange::PATH, &turn, PURGE_TIMEOUT).await?;
            let news: PurgeNews = news.context("the control plane's answer is empty")?;
            self.edge.apply_purges(&news);
            log.seen = news.through;
            log.unsent.drain(..count);
            if !news.more && log.unsent.is_empty() {
                return Ok(());
            }
        }
    }
}
