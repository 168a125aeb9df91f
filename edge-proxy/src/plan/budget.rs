//! A limit on all of one request's matching, since many patterns could each stay under their own.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use tindra_protocol::PatternError;

/// Matching that ends sooner than this never reads the costlier clock.
const FREE: Duration = Duration::from_millis(1);
/// In the thread's CPU time, so that a busy host fails nobody.
const LIMIT: Duration = Duration::from_millis(200);

pub(super) struct Budget {
    began: Instant,
    cpu_at_first_look: Option<Duration>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), cpu_at_first_look: None }
    }

    /// Call it before each pattern.
    pub(super) fn check(&mut self) -> Result<(), PatternError> {
        if self.began.elapsed() > FREE
            && let Ok(cpu) = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from)
            && cpu - *self.cpu_at_first_look.get_or_insert(cpu) > LIMIT
        {
            return Err(PatternError::TooManySteps);
        }
        Ok(())
    }
}
