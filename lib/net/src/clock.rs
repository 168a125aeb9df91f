//! Wall time in the one form that machines can compare.

use std::time::SystemTime;

/// Now, in milliseconds since 1970.
pub fn unix_millis() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn unix_seconds() -> u64 {
    unix_millis() / 1000
}
