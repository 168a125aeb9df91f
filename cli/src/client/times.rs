//! The API's times, which are milliseconds since 1970, as people type and read them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A time, or how long ago, as milliseconds since 1970.
pub(super) fn since(text: &str) -> Result<u64, &'static str> {
    let ago = |time| SystemTime::now().checked_sub(time).unwrap_or(UNIX_EPOCH);
    let time = humantime::parse_duration(text.trim()).map(ago);
    let time = time.or_else(|_| humantime::parse_rfc3339_weak(text.trim()));
    let time = time.map_err(|_| "expected a time such as 15m, 2d or 2030-01-31T12:00:00Z")?;
    let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    Ok(millis.try_into().unwrap_or(u64::MAX))
}

/// In UTC, to the millisecond.
pub(super) fn timestamp(millis: u64) -> String {
    /// The end of the year 9999, past which there is no spelling.
    const LAST: u64 = 253_402_300_799_999;
    let time = UNIX_EPOCH + Duration::from_millis(millis.min(LAST));
    humantime::format_rfc3339_millis(time).to_string()
}

/// A time of the API's, such as `3m ago` or `in 2d`.
pub(crate) fn ago(millis: u64) -> String {
    from_now(millis, tindra_net::unix_millis())
}

fn from_now(millis: u64, now: u64) -> String {
    let seconds = millis.abs_diff(now) / 1000;
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| seconds >= *size) else {
        return "just now".into();
    };
    let number = (seconds + size / 2) / size;
    if millis < now { format!("{number}{unit} ago") } else { format!("in {number}{unit}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_told_in_its_largest_unit() {
        let now = 1_000_000_000;
        let told = [now - 999, now - 61_000, now - 7_200_000, now + 90 * 86_400_000 - 5];
        assert_eq!(told.map(|at| from_now(at, now)), ["just now", "1m ago", "2h ago", "in 90d"]);
    }

    #[test]
    fn since_takes_a_printed_time_or_an_age() {
        assert_eq!(since(&timestamp(1_900_000_000_123)), Ok(1_900_000_000_123));
        assert_eq!(since(" 1970-01-01 00:01:00 "), Ok(60_000));
        assert_eq!(since("500years"), Ok(0));
        assert!(since("2h").unwrap() < since("1h").unwrap());
        assert!(["", "5", "yesterday"].iter().all(|text| since(text).is_err()));
    }
}
