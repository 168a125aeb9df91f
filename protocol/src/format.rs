//! The number by which a file or a message says what format it is in.

use serde::{Deserialize, Serialize};

/// What a later release wrote. The caller says what that is.
#[derive(Debug, thiserror::Error)]
#[error("it is in format {found}, and this release reads only up to {known}: upgrade Tindra")]
pub struct Newer {
    found: u64,
    known: u64,
}

pub fn check(found: u64, known: u64) -> Result<(), Newer> {
    if found > known { Err(Newer { found, known }) } else { Ok(()) }
}

/// Reads nothing but the `format` of a [`Marked`] value, since the rest may have changed its shape. Damage is
/// left for the caller's own parser to report.
pub fn check_json(json: &[u8], known: u64) -> Result<(), Newer> {
    #[derive(Deserialize)]
    struct Mark {
        format: u64,
    }
    serde_json::from_slice(json).map_or(Ok(()), |Mark { format }| check(format, known))
}

/// Writes a struct with `format` as its first field.
#[derive(Serialize)]
pub struct Marked<'a, T> {
    pub format: u64,
    #[serde(flatten)]
    pub value: &'a T,
}
