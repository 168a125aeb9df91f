//! What a replica can say of itself and its cluster, for metrics and readiness.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use http::StatusCode;
use tindra_net::error_chain;
use tindra_protocol::api::NodeState;

use crate::{Control, Error, Result, store::args};

/// A database that takes longer counts as out of reach.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

/// Answers on both listeners, by the first digit of their status.
#[derive(Default)]
pub(crate) struct Answers([AtomicU64; 4]);

impl Answers {
    pub(crate) fn count(&self, status: StatusCode) {
        self.0[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].fetch_add(1, Relaxed);
    }
}

/// Each array is a count for each value of one label.
pub struct Vitals {
    pub answers: [(&'static str, u64); 4],
    pub view_version: u64,
    pub nodes: [(&'static str, u64); 4],
    pub edges: [(&'static str, u64); 2],
    /// The registry has stopped evicting, as too many nodes fell silent at once.
    pub protecting: bool,
    /// `None` while the database is out of reach.
    pub stored: Option<Stored>,
}

pub struct Stored {
    pub sites: u64,
    pub deploys: u64,
    pub blob_bytes: u64,
    pub failed_orders: u64,
    /// When the first of the visitors' certificates ends, in milliseconds since 1970.
    pub first_expiry: Option<u64>,
}

impl Control {
    /// Asks the database now. The error is one line, for the operator.
    pub async fn reach_store(&self) -> Result<(), String> {
        let reached = in_time(async { self.store.db().await?.version().await }).await;
        reached.map(drop).map_err(|error| {
            tracing::debug!("{}", error_chain(&error));
            error.to_string()
        })
    }

    pub async fn vitals(&self) -> Vitals {
        let view_version = self.snapshot().version;
        let edges = self.live_edges();
        let current = edges.iter().filter(|edge| edge.applied >= view_version).count();
        let nodes = self.nodes();
        let in_state = |state| nodes.iter().filter(|node| node.state == state).count() as u64;
        let answered = |index: usize| self.answers.0[index].load(Relaxed);
        Vitals {
            answers: [
                ("2xx", answered(0)),
                ("3xx", answered(1)),
                ("4xx", answered(2)),
                ("5xx", answered(3)),
            ],
            view_version,
            nodes: [
                ("ready", in_state(NodeState::Ready)),
                ("draining", in_state(NodeState::Draining)),
                ("silent", in_state(NodeState::Silent)),
                ("decommissioned", in_state(NodeState::Decommissioned)),
            ],
            edges: [("current", current as u64), ("lagging", (edges.len() - current) as u64)],
            protecting: self.is_protecting(),
            stored: in_time(self.stored()).await.ok(),
        }
    }

    async fn stored(&self) -> Result<Stored> {
        let mut db = self.store.db().await?;
        let bytes = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM blobs";
        let expiry = "SELECT not_after FROM certificates ORDER BY not_after LIMIT 1";
        Ok(Stored {
            sites: db.number("SELECT COUNT(*) FROM sites", args![]).await?,
            deploys: db.number("SELECT COUNT(*) FROM deploys WHERE ready <> 0", args![]).await?,
            blob_bytes: db.number(bytes, args![]).await?,
            failed_orders: db.number("SELECT COUNT(*) FROM failed_orders", args![]).await?,
            first_expiry: db.first(expiry, args![], |row| row.number(0)).await?,
        })
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Storage { what: "database", source: "no answer in time".into() };
    tokio::time::timeout(STORE_TIMEOUT, work).await.map_err(late)?
}
