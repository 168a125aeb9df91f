//! Puts the agent together, and takes it apart.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use futures_util::future::BoxFuture;
use tindra_daemon::{Metrics, Monitored};
use tindra_net::{Egress, Workers};
use tindra_protocol::{
    Release, SiteName,
    fleet::{IsolationKind, NodeLoad},
    guest::LogLine,
};
use tindra_scheduler::Speculation;
use tokio::task::spawn_blocking;

use crate::{
    Chosen, Config, Isolation, dns::Dns, edges::Edges, host, isolation::Starter,
    lifecycle::Lifecycle, metrics::Statistics, state::AgentState, store::Store,
};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartError(#[from] anyhow::Error);

#[derive(Clone)]
pub struct Agent {
    pub(crate) node: Arc<AgentState>,
    pub(crate) starter: Arc<Starter>,
    pub(crate) lifecycle: Arc<Lifecycle>,
}

impl Agent {
    /// Clears what an earlier agent left and checks the isolation. `logs` gets each line that a site writes,
    /// as the site wrote it, and must not block.
    pub async fn start(
        mut config: Config,
        logs: impl Fn(&SiteName, LogLine) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let dir = &config.data_dir;
        let store = fs::create_dir_all(dir)
            .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o700)))
            .and_then(|()| fs::canonicalize(dir))
            .and_then(|dir| {
                Ok((Store::open(&dir, config.disk_quota_mib.saturating_mul(1 << 20))?, dir))
            });
        let (store, dir) = store.with_context(|| format!("cannot use {}", dir.display()))?;
        config.data_dir = dir;

        let egress = Egress::new(config.egress.clone(), &config.name_servers);
        let egress = Arc::new(egress.context("cannot set up DNS")?);
        let own_workers =
            || Workers::start("agent", config.workers).context("cannot start threads");
        let workers = config.shared_workers.clone().map_or_else(own_workers, Ok)?;
        if matches!(config.isolation, Isolation::Process { .. }) {
            // There are no snapshots to restore.
            config.scheduler.frozen_memory_mib = 0;
        }
        let node = Arc::new(AgentState {
            store: Arc::new(store),
            edges: Edges::new(config.credentials.clone()),
            dns: Dns::new(egress.clone(), !host::has_ipv6()),
            egress,
            metrics: Statistics::default(),
            logs: Box::new(logs),
            workers,
            config,
        });
        let starter = Arc::new(Starter::new(node.clone()).await?);
        let lifecycle = Lifecycle::start(node.clone(), starter.clone());
        lifecycle.watch_activity();
        Ok(Self { node, starter, lifecycle })
    }

    /// As [`Self::start`], with an isolation that is shown to work: under Firecracker a guest is booted from
    /// `release`'s images, which lie in the folder `images`. If that fails, the second choice is taken.
    pub async fn start_checked(
        chosen: Chosen,
        release: Release,
        images: PathBuf,
        config: impl Fn(Isolation) -> Config,
        logs: impl Fn(&SiteName, LogLine) + Clone + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let first = async {
            let agent = Self::start(config(chosen.isolation), logs.clone()).await?;
            if let Err(error) = agent.starter.boot_a_guest(release, images).await {
                agent.shutdown().await;
                return Err(error.context("this host cannot boot a microVM").into());
            }
            Ok(agent)
        };
        match (first.await, chosen.fallback) {
            (Err(StartError(error)), Some(fallback)) => {
                tracing::info!(
                    "Isolation: process after all, because Firecracker failed: {error:#}"
                );
                Self::start(config(fallback), logs).await
            }
            (started, _) => started,
        }
    }

    /// Lets requests and `waitUntil` work finish, for the drain timeout at most, then stops every instance.
    pub async fn shutdown(&self) {
        if tokio::time::timeout(self.node.config.timeouts.drain, self.lifecycle.drain())
            .await
            .is_err()
        {
            tracing::warn!("stopping instances that are still busy");
        }
        self.starter.shutdown().await;
        let store = self.node.store.clone();
        if let Ok(Err(error)) = spawn_blocking(move || store.flush()).await {
            tracing::warn!("images and snapshots will not outlast a reboot: {error}");
        }
    }

    pub fn isolation(&self) -> IsolationKind {
        match self.node.config.isolation {
            Isolation::Process { .. } => IsolationKind::Process,
            Isolation::Firecracker(_) => IsolationKind::Firecracker,
        }
    }

    /// For the node's heartbeat.
    pub fn load(&self) -> NodeLoad {
        self.lifecycle.load()
    }
}

impl Monitored for Agent {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.node.metrics.expose(metrics);
            metrics
                .family("tindra_agent_isolation", "What functions run in")
                .by("kind", [(self.isolation(), true)]);
            let mut levels = self.lifecycle.levels();
            levels.push(("stored_bytes", self.node.store.bytes()));
            levels.push(("frozen_clones", self.starter.frozen_count() as u64));
            let Speculation { used, wasted, refused } = self.lifecycle.speculation();
            metrics
                .family("tindra_agent_speculative_starts_total", "Starts ahead of a likely request")
                .by("outcome", [("used", used), ("wasted", wasted), ("refused", refused)]);
            metrics.family("tindra_agent_now", "How many there are now").by("of", levels);
        })
    }
}
