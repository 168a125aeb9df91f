//! What the scheduler and its driver say to each other.

use std::time::{Duration, Instant};

use crate::time::Nanos;

slotmap::new_key_type! {
    /// Names a service until it is forgotten. Events that name a stale key are ignored.
    pub struct ServiceKey;
    /// Names an instance from its start until its memory is free.
    pub struct InstanceKey;
}

/// Names a waiting request, so that it can be cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(crate) service: ServiceKey,
    pub(crate) number: u64,
}

/// What the scheduler needs to know of a service.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Services with the same value share one portion of the node under overload.
    pub tenant: u64,
    /// The charge for each instance. One larger than the whole budget runs alone.
    pub memory_mib: u32,
}

/// A place for one request in an instance. It must come back through `finished`.
#[derive(Debug)]
#[must_use = "an instance stays busy until its grants are finished"]
pub struct Grant {
    pub instance: InstanceKey,
    /// The instance was frozen and now counts as running: the driver must thaw it.
    pub thaw: bool,
    pub(crate) service: ServiceKey,
    pub(crate) granted_at: Nanos,
    /// Counts against the in-flight limit: it is not nested, and has no response head yet.
    pub(crate) limited: bool,
    pub(crate) is_stream: bool,
}

/// Places on one instance, which the driver gives to requests by itself. It must come back through `repay`.
#[derive(Debug)]
#[must_use = "an instance stays busy until its loans are repaid"]
pub struct Loan {
    pub instance: InstanceKey,
    pub places: u32,
    pub(crate) service: ServiceKey,
    pub(crate) since: Nanos,
}

/// What was served in a [`Loan`]'s places.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    pub responses: u32,
    /// The sum of the times to those responses' heads.
    pub latency: Duration,
    pub ended: u32,
    /// The sum of the times that the ended requests took.
    pub run_time: Duration,
    pub last_end: Option<Instant>,
}

/// What became of the hints that a request was on its way to a sleeping service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Speculation {
    /// An instance was started, and got a request.
    pub used: u64,
    /// One was started, and got none.
    pub wasted: u64,
    /// There was no capacity to spare, or too many had been wasted.
    pub refused: u64,
}

/// What becomes of a new request.
#[derive(Debug)]
#[must_use]
pub enum Arrival {
    Run(Grant),
    /// Unless cancelled, its waiter comes back once: in an [`Action`], or from `start_failed`.
    Wait(Ticket),
    Refuse(Refusal),
}

/// Why a request is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The node has no capacity for it, or is shutting down. Another node may have.
    Overloaded { retry_after: Duration },
    /// The service keeps crashing, through its own fault.
    CrashLoop { retry_after: Duration },
}

impl Refusal {
    pub(crate) const OVERLOADED: Self = Self::Overloaded { retry_after: Duration::from_secs(1) };
}

/// Work for the driver, to be done in order. `W` is its own handle on a waiting request.
#[derive(Debug)]
pub enum Action<W> {
    /// Answered by `started` or `start_failed`.
    Start {
        instance: InstanceKey,
        service: ServiceKey,
    },
    /// `waited_for_start` tells whether the request waited for this instance's start.
    Run {
        waiter: W,
        grant: Grant,
        waited_for_start: bool,
    },
    Refuse {
        waiter: W,
        refusal: Refusal,
    },
    /// It has no requests left: ask it to finish its background work. Answered by `settled`.
    Settle {
        instance: InstanceKey,
    },
    /// It has settled, with no request since.
    Freeze {
        instance: InstanceKey,
    },
    /// It has settled with no request since, or is out of time, or its memory is needed. It may be frozen. Answered by `stopped`.
    Stop {
        instance: InstanceKey,
    },
    /// Every loan is to be repaid.
    Recall,
    /// Restore a clone of this sleeping service and freeze it, for its next [`Action::Start`] to take. It may
    /// have `memory_mib` of private memory. Not answered.
    KeepFrozen {
        service: ServiceKey,
        memory_mib: u64,
    },
    /// Undoes [`Action::KeepFrozen`].
    DropFrozen {
        service: ServiceKey,
    },
    /// The service has no instance and no request, and its key is now stale.
    Forget {
        service: ServiceKey,
    },
}

/// The node at one moment. Each instance is counted under exactly one state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub services: usize,
    pub starting: usize,
    pub busy: usize,
    pub idle: usize,
    pub frozen: usize,
    /// Instances that take no new requests and are finishing their work.
    pub draining: usize,
    pub stopping: usize,
    /// Requests with no instance yet.
    pub waiting: usize,
    /// Grants not yet finished.
    pub in_flight: usize,
    pub memory_mib: u64,
    /// Requests that may await a response head at once. `None` while the CPU has room.
    pub limit: Option<u64>,
}

impl Stats {
    /// Instances in any state.
    pub fn instances(&self) -> usize {
        self.starting + self.busy + self.idle + self.frozen + self.draining + self.stopping
    }
}
