//! The state of a member's contact with its control plane, for its metrics and its readiness.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tindra_net::unix_millis;
use tokio::sync::watch;

/// The calls that count are an agent's heartbeats and an edge's polls. Times are milliseconds since 1970.
#[derive(Default)]
pub struct Status {
    answered_at: AtomicU64,
    failures: AtomicU64,
    expires_at: AtomicU64,
    decommissioned: AtomicBool,
    /// The version of the trust that the control plane last named.
    pub(crate) trust: watch::Sender<u64>,
}

impl Status {
    /// When a call last succeeded, if one has.
    pub fn answered_at(&self) -> Option<u64> {
        Some(self.answered_at.load(Relaxed)).filter(|&at| at > 0)
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Of the member's certificate.
    pub(crate) fn expires_at(&self) -> u64 {
        self.expires_at.load(Relaxed)
    }

    pub fn is_decommissioned(&self) -> bool {
        self.decommissioned.load(Relaxed)
    }

    pub fn called(&self, succeeded: bool) {
        if succeeded {
            self.answered_at.store(unix_millis(), Relaxed);
        } else {
            self.failures.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn certified_until(&self, expires_at: u64) {
        self.expires_at.store(expires_at, Relaxed);
    }

    pub fn set_decommissioned(&self, decommissioned: bool) {
        self.decommissioned.store(decommissioned, Relaxed);
    }
}
