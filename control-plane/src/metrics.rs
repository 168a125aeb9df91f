//! What a replica can say of itself and its cluster, for metrics and readiness.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tindra_daemon::{Metrics, Monitored, seconds};
use tindra_net::error_chain;
use tindra_protocol::api::NodeState;

use crate::{
    Control, Error, Result,
    store::{Int, args},
};

/// A database that takes longer counts as out of reach.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

struct Stored {
    sites: u64,
    deploys: u64,
    object_bytes: u64,
    failed_orders: u64,
    /// When the first of the visitors' certificates ends, in milliseconds since 1970.
    first_expiry: Option<u64>,
}

impl Monitored for Control {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.collect_cluster(metrics);
            let stored = in_time(self.stored()).await;
            metrics
                .family("tindra_control_store_up", "1 if the database answered this scrape")
                .is(stored.is_ok());
            let Ok(stored) = stored else { return };
            metrics.family("tindra_control_sites", "Sites").is(stored.sites);
            metrics
                .family("tindra_control_deploys", "Finished deploys that are kept")
                .is(stored.deploys);
            metrics
                .family("tindra_control_stored_bytes", "Sites' files and function images")
                .is(stored.object_bytes);
            metrics
                .family("tindra_control_failed_orders", "Hosts whose last certificate order failed")
                .is(stored.failed_orders);
            let help = "When the first of the visitors' certificates ends";
            metrics
                .family("tindra_control_certificate_expiry_timestamp_seconds", help)
                .is(stored.first_expiry.map_or(f64::INFINITY, seconds));
        })
    }

    /// Asks the database now.
    fn readiness(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async {
            let reached = in_time(async { self.store.db().await?.version().await }).await;
            reached.map(drop).map_err(|error| {
                tracing::debug!("{}", error_chain(&error));
                error.to_string()
            })
        })
    }
}

impl Control {
    fn collect_cluster(&self, metrics: &mut Metrics) {
        metrics
            .family("tindra_control_requests_total", "Answers to clients, edges and agents")
            .by("status", self.responses.by_class());
        let version = self.snapshot().version;
        metrics.family("tindra_control_view_version", "The newest view").is(version);
        let nodes = self.nodes();
        let states = [
            ("ready", NodeState::Ready),
            ("standby", NodeState::Standby),
            ("draining", NodeState::Draining),
            ("silent", NodeState::Silent),
            ("decommissioned", NodeState::Decommissioned),
        ];
        let count = |(name, state)| (name, nodes.iter().filter(|node| node.state == state).count());
        metrics.family("tindra_control_nodes", "Registered agents").by("state", states.map(count));
        let edges = self.live_edges();
        let current = edges.iter().filter(|edge| edge.applied >= version).count();
        metrics
            .family(
                "tindra_control_edges",
                "Edges that poll, by whether they serve the newest view",
            )
            .by("state", [("current", current), ("lagging", edges.len() - current)]);
        metrics
            .family("tindra_control_protecting", "1 while too many nodes are silent to evict any")
            .is(self.is_protecting());
    }

    async fn stored(&self) -> Result<Stored> {
        let mut db = self.store.db().await?;
        let bytes = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM blobs";
        let expiry = "SELECT not_after FROM certificates ORDER BY not_after LIMIT 1";
        Ok(Stored {
            sites: db.number("SELECT COUNT(*) FROM sites", args![]).await?,
            deploys: db.number("SELECT COUNT(*) FROM deploys WHERE ready <> 0", args![]).await?,
            object_bytes: db.number(bytes, args![]).await?,
            failed_orders: db.number("SELECT COUNT(*) FROM failed_orders", args![]).await?,
            first_expiry: db.first(expiry, args![]).await?.map(|(Int(at),)| at),
        })
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Storage { what: "database", source: "no answer in time".into() };
    tokio::time::timeout(STORE_TIMEOUT, work).await.map_err(late)?
}
