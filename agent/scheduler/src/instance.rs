//! The scheduler's record of one instance.

use crate::api::{InstanceKey, ServiceKey};
use crate::time::{NEVER, Nanos};

/// ```text
/// Starting ─▶ Serving ─▶ Draining ─▶ Stopping      Serving ◀─▶ Yielding ─▶ Stopping
///     └─▶ Standby ─┘                               Serving, Standby ─▶ Stopping
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    /// A ready replacement whose predecessor is still serving.
    Standby,
    Serving,
    /// Asked to give up its memory. If it has not settled by `until`, it serves again.
    Yielding {
        until: Nanos,
    },
    /// Retired. If it has not settled by `until`, it is stopped anyway.
    Draining {
        until: Nanos,
    },
    Stopping,
}

/// What is known of an instance's background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rest {
    /// It may have some.
    Active,
    Settling,
    /// Asked to settle, but given a request since, so the answer will prove nothing.
    Interrupted,
    Settled,
    Frozen,
}

#[derive(Debug)]
pub(crate) struct Instance {
    pub(crate) service: ServiceKey,
    pub(crate) memory_mib: u64,
    pub(crate) phase: Phase,
    pub(crate) rest: Rest,
    pub(crate) in_flight: u32,
    /// Those in flight that are event streams or WebSockets.
    pub(crate) streams: u32,
    /// It was last seen with its requests waiting for something other than a core.
    pub(crate) is_waiting: bool,
    pub(crate) launched_at: Nanos,
    /// Requests that arrived before this moment waited for its start.
    pub(crate) awaited_until: Nanos,
    pub(crate) idle_since: Nanos,
    /// The keep-alive policy's clock at its last use.
    pub(crate) stamp: f64,
    /// It failed to yield, and is not asked again before this moment.
    pub(crate) pinned_until: Nanos,
    /// It was started for a request that has yet to come.
    pub(crate) is_speculative: bool,
    /// Condemned while starting: it must never serve.
    pub(crate) stop_requested: bool,
    /// The breaker's failure count at its launch.
    pub(crate) generation: u32,
    pub(crate) served: u64,
    pub(crate) quota: u64,
    /// When its quota or its age runs out. Age counts from the first request, so an unused
    /// replacement is never replaced in turn.
    pub(crate) spent_at: Nanos,
    /// It is close enough to being spent that a replacement should start.
    pub(crate) worn: bool,
    pub(crate) successor: Option<InstanceKey>,
    pub(crate) predecessor: Option<InstanceKey>,
}

/// An instance holds this many streams for each of its places, before more of them take places.
const STREAMS_PER_PLACE: u32 = 7;

impl Instance {
    pub(crate) fn free_places(&self, concurrency: u32) -> u32 {
        let placeless = self.streams.min(concurrency.saturating_mul(STREAMS_PER_PLACE));
        concurrency.saturating_sub(self.in_flight - placeless)
    }

    pub(crate) fn new(
        service: ServiceKey,
        memory_mib: u64,
        quota: u64,
        generation: u32,
        now: Nanos,
    ) -> Self {
        Self {
            service,
            memory_mib,
            phase: Phase::Starting,
            rest: Rest::Active,
            in_flight: 0,
            streams: 0,
            is_waiting: false,
            launched_at: now,
            awaited_until: 0,
            idle_since: now,
            stamp: 0.0,
            pinned_until: 0,
            is_speculative: false,
            stop_requested: false,
            generation,
            served: 0,
            quota,
            spent_at: NEVER,
            worn: false,
            successor: None,
            predecessor: None,
        }
    }

    /// It has no request and no background work, so stopping it loses nothing.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.rest, Rest::Settled | Rest::Frozen)
    }

    pub(crate) fn needs_successor(&self) -> bool {
        self.phase == Phase::Serving && self.worn && self.successor.is_none()
    }
}

impl Phase {
    /// Its memory is expected back in a moment.
    pub(crate) fn is_releasing(self) -> bool {
        matches!(self, Self::Yielding { .. } | Self::Stopping)
    }
}
