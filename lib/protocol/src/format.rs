//! The number by which a file or a message says what format it is in.
//!
//! Each format has a constant `FORMAT` beside the code that reads it, and is checked by one of the functions
//! here before anything else of it is read, since the rest may have changed its shape. `docs/formats.md` lists
//! them all.

use serde::{Deserialize, Deserializer, Serialize, de::Error};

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

/// For a number that stands alone. Damage is left for the caller, as it is by each function below.
pub fn check_text(text: &[u8], known: u64) -> Result<(), Newer> {
    let found = encoding_rs::UTF_8.decode(text).0.trim().parse();
    found.map_or(Ok(()), |found| check(found, known))
}

/// For a [`Marked`] value.
pub fn check_json(json: &[u8], known: u64) -> Result<(), Newer> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(json).0)
        .map_or(Ok(()), |Mark { format }| check(format, known))
}

/// For a value that is too large to read twice, or lies inside another. `format` must be its first field.
pub(crate) fn check_field<'de, D: Deserializer<'de>, const KNOWN: u64>(
    from: D,
) -> Result<u64, D::Error> {
    let found = u64::deserialize(from)?;
    check(found, KNOWN).map(|()| found).map_err(D::Error::custom)
}

/// Reads nothing but the `format` of a struct or a table.
#[derive(Deserialize)]
pub struct Mark {
    #[serde(default = "first")]
    pub format: u64,
}

fn first() -> u64 {
    1
}

/// Writes a struct with `format` as its first field.
#[derive(Serialize)]
pub struct Marked<'a, T> {
    pub format: u64,
    #[serde(flatten)]
    pub value: &'a T,
}

/// Of every settings file. One that has no `format` key is in format 1.
pub const SETTINGS: u64 = 1;
