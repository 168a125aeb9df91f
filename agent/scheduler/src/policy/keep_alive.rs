//! The keep-alive policies, behind three questions: how long does an idle instance stay, what is it worth
//! when memory is needed, and how likely is a sleeping service to wake?

use super::histogram::{Histogram, SHORTEST_PAUSE};
use crate::config::{Config, KeepAlive};
use crate::instance::Instance;
use crate::time::{Nanos, SECOND, nanos};

/// Greedy-dual's use count halves this often, so that past popularity fades.
const HALF_LIFE: Nanos = 300 * SECOND;
/// The count of wakes halves this often.
const WAKES_HALF_LIFE: Nanos = 1800 * SECOND;
/// A start counts for no more than this, so that a tenant gains little by starting slowly.
const DEAREST_START: Nanos = SECOND;

/// What the policies remember of one service.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    uses: u32,
    halved_at: Nanos,
    pauses: Histogram,
    /// As of `woke_at`.
    wakes: f64,
    woke_at: Nanos,
}

impl Usage {
    /// Its last instance has gone.
    pub(crate) fn unloaded(&mut self) {
        self.uses = 0;
    }

    pub(crate) fn add_uses(&mut self, uses: u32) {
        self.uses = self.uses.saturating_add(uses);
    }

    /// It has woken, answered, and gone back to sleep.
    pub(crate) fn count_wake(&mut self, now: Nanos) {
        self.wakes = self.wakes * (-half_lives(now - self.woke_at)).exp2() + 1.0;
        self.woke_at = now;
    }

    fn uses(&self, now: Nanos) -> u32 {
        self.uses >> ((now - self.halved_at) / HALF_LIFE).min(31)
    }
}

fn half_lives(span: Nanos) -> f64 {
    span as f64 / WAKES_HALF_LIFE as f64
}

/// When a service should have an instance, counted from the end of its last request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stay {
    pub(crate) until: Nanos,
    /// It needs none from the first of these moments to the second.
    pub(crate) gap: Option<(Nanos, Nanos)>,
}

#[derive(Debug)]
pub(crate) struct Keeper {
    policy: KeepAlive,
    idle_timeout: Nanos,
    prewarm: bool,
    /// Greedy-dual's clock: the worth of the dearest instance evicted so far.
    clock: f64,
}

impl Keeper {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            policy: config.keep_alive,
            idle_timeout: nanos(config.idle_timeout),
            prewarm: config.prewarm,
            clock: 0.0,
        }
    }

    /// A request has come, after `pause` without any.
    pub(crate) fn record(&self, usage: &mut Usage, pause: Nanos, now: Nanos) {
        match self.policy {
            KeepAlive::Ttl => {}
            KeepAlive::GreedyDual => {
                usage.uses = usage.uses(now).saturating_add(1);
                usage.halved_at = now - (now - usage.halved_at) % HALF_LIFE;
            }
            KeepAlive::Histogram => usage.pauses.record(pause),
        }
    }

    pub(crate) fn stamp(&self) -> f64 {
        self.clock
    }

    pub(crate) fn stay(&self, usage: &Usage) -> Stay {
        match usage.pauses.forecast() {
            None => Stay { until: self.idle_timeout, gap: None },
            // The next request is expected after the idle timeout, so staying would be in vain.
            Some(next) if next.from >= self.idle_timeout => {
                Stay { until: SHORTEST_PAUSE.min(self.idle_timeout), gap: None }
            }
            Some(next) => Stay {
                until: next.until.min(self.idle_timeout),
                gap: (self.prewarm && next.from > 2 * SHORTEST_PAUSE)
                    .then_some((SHORTEST_PAUSE, next.from)),
            },
        }
    }

    /// The idle instance worth least is evicted first.
    pub(crate) fn worth(
        &self,
        usage: &Usage,
        instance: &Instance,
        start_time: Nanos,
        now: Nanos,
    ) -> f64 {
        let idle = now - instance.idle_since;
        match self.policy {
            KeepAlive::Ttl => -(idle as f64),
            KeepAlive::GreedyDual => {
                let saving = f64::from(usage.uses(now)) * start_time.min(DEAREST_START) as f64;
                instance.stamp + saving / instance.memory_mib as f64
            }
            KeepAlive::Histogram => {
                let until_needed =
                    usage.pauses.forecast().and_then(|next| next.from.checked_sub(idle));
                -(until_needed.unwrap_or(idle) as f64)
            }
        }
    }

    /// What a frozen clone of a sleeping service is worth, if it has ever answered. Values from different
    /// times can be compared: a rate of wakes that decays is, as a logarithm, one that time adds to.
    pub(crate) fn worth_asleep(&self, usage: &Usage, memory_mib: u64) -> Option<f64> {
        let wakes = match (self.policy, usage.pauses.forecast()) {
            _ if usage.wakes == 0.0 => return None,
            (KeepAlive::Ttl, _) => return Some(half_lives(usage.woke_at)),
            (_, Some(next)) => half_lives(next.from).recip(),
            (_, None) => usage.wakes,
        };
        Some((wakes / memory_mib as f64).log2() + half_lives(usage.woke_at))
    }

    pub(crate) fn evicted(&mut self, worth: f64) {
        self.clock = self.clock.max(worth);
    }
}
