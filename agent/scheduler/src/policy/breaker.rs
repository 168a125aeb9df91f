//! Backs off from a service whose instances keep dying.
//!
//! Closed, it counts failures in a row; any response resets the count. At the limit it opens, and
//! nothing starts until the back-off ends. The next start is the probe: a response closes the
//! breaker, and a failure opens it for twice as long.

use crate::time::{Nanos, SECOND};

const FIRST_BACKOFF: Nanos = SECOND;
const LONGEST_BACKOFF: Nanos = 30 * SECOND;
/// Failures further apart than this are not a loop.
const MEMORY: Nanos = 600 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Breaker {
    streak: u32,
    generation: u32,
    last_failure: Nanos,
    open_until: Nanos,
}

impl Breaker {
    /// Instances launched under one generation count as one failure, however many of them die.
    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }

    pub(crate) fn succeed(&mut self) {
        self.streak = 0;
        self.open_until = 0;
    }

    pub(crate) fn fail(&mut self, generation: u32, limit: u32, now: Nanos) {
        if generation != self.generation {
            return;
        }
        self.generation = generation.wrapping_add(1);
        self.streak =
            if now - self.last_failure > MEMORY { 1 } else { self.streak.saturating_add(1) };
        self.last_failure = now;
        if let Some(beyond) = self.streak.checked_sub(limit) {
            self.open_until = now + (FIRST_BACKOFF << beyond.min(8)).min(LONGEST_BACKOFF);
        }
    }

    /// The end of the back-off, while the breaker is open.
    pub(crate) fn open_until(&self, now: Nanos) -> Option<Nanos> {
        (self.open_until > now).then_some(self.open_until)
    }
}
