//! Checks of the names and short texts that callers give.

use std::ops::RangeInclusive;

use tindra_protocol::fleet;

use crate::{Error, Result};

const MAX_CONTEXT_BYTES: usize = 100;

pub(crate) fn check_name(of: &str, name: &str) -> Result<()> {
    fleet::is_name(name).then_some(()).ok_or_else(|| {
        Error::Invalid(format!(
            "{name:?} cannot name a {of}: use 1 to 63 lower-case letters, digits and inner hyphens"
        ))
    })
}

pub(crate) fn check_context(context: &str) -> Result<()> {
    check_length("context", context, 1..=MAX_CONTEXT_BYTES)
}

pub(crate) fn check_length(of: &str, text: &str, bytes: RangeInclusive<usize>) -> Result<()> {
    bytes.contains(&text.len()).then_some(()).ok_or_else(|| {
        Error::Invalid(format!("the {of} must be {} to {} bytes long", bytes.start(), bytes.end()))
    })
}

/// The one spelling of a host name: lower-case ASCII, with no final dot.
pub(crate) fn host_name(text: &str) -> Result<String> {
    let trimmed = text.trim();
    match url::Host::parse(trimmed.strip_suffix('.').unwrap_or(trimmed)) {
        Ok(url::Host::Domain(host)) if host.len() <= 253 && host.split('.').all(fleet::is_name) => {
            Ok(host)
        }
        _ => Err(Error::Invalid(format!("{text:?} is not a host name like www.example.com"))),
    }
}
