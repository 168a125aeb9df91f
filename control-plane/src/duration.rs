//! Durations in the settings file.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

/// Far from any overflow.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Like `"1m 30s"`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    let duration = humantime::parse_duration(text.trim()).ok();
    let sane = Duration::from_millis(1)..=MAX_DURATION;
    duration.filter(|duration| sane.contains(duration)).ok_or_else(|| {
        D::Error::custom(format!("{text:?} is not a duration above zero, like \"30s\" or \"2h\""))
    })
}
