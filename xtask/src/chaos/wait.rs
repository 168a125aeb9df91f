//! Polls for a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How often a wait looks again.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// Whether `holds` came true within `limit`.
pub(super) fn wait_until(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        let Some(left) = limit.checked_sub(began.elapsed()) else { return false };
        thread::sleep(left.min(TICK));
    }
    true
}
