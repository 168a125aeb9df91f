//! How a member stands with its control plane, for its metrics and its readiness.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tindra_protocol::fleet::{self, EdgeReport, Poll};

use crate::{Link, unix_millis};

/// How long a control plane that is down may hold up an edge's end.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// The calls that count are an agent's heartbeats and an edge's polls. Times are milliseconds since 1970.
#[derive(Default)]
pub struct Standing {
    answered_at: AtomicU64,
    failures: AtomicU64,
    expires_at: AtomicU64,
    decommissioned: AtomicBool,
}

impl Standing {
    /// When a call last succeeded, if one has.
    pub fn answered_at(&self) -> Option<u64> {
        Some(self.answered_at.load(Relaxed)).filter(|&at| at > 0)
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Of the member's certificate.
    pub fn expires_at(&self) -> u64 {
        self.expires_at.load(Relaxed)
    }

    pub fn is_decommissioned(&self) -> bool {
        self.decommissioned.load(Relaxed)
    }

    pub(crate) fn called(&self, succeeded: bool) {
        if succeeded {
            self.answered_at.store(unix_millis(), Relaxed);
        } else {
            self.failures.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn certified_until(&self, expires_at: u64) {
        self.expires_at.store(expires_at, Relaxed);
    }

    pub(crate) fn set_decommissioned(&self, decommissioned: bool) {
        self.decommissioned.store(decommissioned, Relaxed);
    }
}

impl Link {
    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Tells the control plane to wait no longer for an edge, which must have stopped polling.
    pub async fn leave(&self, report: EdgeReport) {
        let report = EdgeReport { leaving: true, ..report };
        let last = Poll { seen: u64::MAX, wait_ms: 0, report };
        if let Err(error) = self.post::<()>(fleet::VIEW_PATH, &last, FAREWELL_TIMEOUT).await {
            tracing::debug!("the control plane did not hear this edge leave: {error}");
        }
    }
}
