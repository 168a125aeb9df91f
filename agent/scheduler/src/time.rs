//! Time inside the scheduler: nanoseconds since it was made, so that no setting can overflow.

use std::time::Duration;

/// A moment or a span. Sums of these saturate at [`NEVER`].
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) fn nanos(span: Duration) -> Nanos {
    Nanos::try_from(span.as_nanos()).unwrap_or(NEVER)
}

pub(crate) fn after(moment: Nanos, span: Duration) -> Nanos {
    moment.saturating_add(nanos(span))
}

/// A running mean in which each new sample weighs an eighth.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Average(Option<Nanos>);

impl Average {
    pub(crate) fn record(&mut self, sample: Nanos) {
        self.0 = Some(self.0.map_or(sample, |mean| mean - mean / 8 + sample / 8));
    }

    pub(crate) fn get(self) -> Option<Nanos> {
        self.0
    }
}

/// Counts events in the current span and the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recent {
    since: Nanos,
    current: u64,
    previous: u64,
}

impl Recent {
    pub(crate) fn record(&mut self, span: Nanos, now: Nanos) {
        let age = now - self.since;
        if age >= span {
            *self = Self {
                since: now,
                current: 0,
                previous: if age / 2 < span { self.current } else { 0 },
            };
        }
        self.current += 1;
    }

    pub(crate) fn count(self) -> u64 {
        self.current + self.previous
    }
}
