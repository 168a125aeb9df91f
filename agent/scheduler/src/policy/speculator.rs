//! The limits on speculative starts. Anyone can cause one, by opening a connection.

use crate::api::Speculation;
use crate::time::{Nanos, SECOND};

/// How long such an instance waits for its request.
pub(crate) const SPECULATIVE_STAY: Nanos = 10 * SECOND;
/// A token bucket: each start takes a token, and gives it back if it is used.
const TOKEN: Nanos = SECOND / 2;
const BURST: u64 = 16;
/// No more begin once they hold over one part in this many of the node's memory.
const MEMORY_SHARE: u64 = 4;

#[derive(Debug, Default)]
pub(crate) struct Speculator {
    pub(crate) counts: Speculation,
    /// When the bucket will be full again.
    refilled_at: Nanos,
    /// Of the instances that have had no request yet.
    memory_mib: u64,
}

impl Speculator {
    pub(crate) fn allows(&self, node_memory_mib: u64, now: Nanos) -> bool {
        self.memory_mib <= node_memory_mib / MEMORY_SHARE
            && self.refilled_at + TOKEN <= now + BURST * TOKEN
    }

    pub(crate) fn begin(&mut self, memory_mib: u64, now: Nanos) {
        self.memory_mib += memory_mib;
        self.refilled_at = self.refilled_at.max(now) + TOKEN;
    }

    pub(crate) fn end(&mut self, memory_mib: u64, was_used: bool) {
        self.memory_mib -= memory_mib;
        if was_used {
            self.counts.used += 1;
            self.refilled_at = self.refilled_at.saturating_sub(TOKEN);
        } else {
            self.counts.wasted += 1;
        }
    }
}
