//! The ID of a deploy.

use std::{fmt, str::FromStr};

use crate::ParseError;

/// Names a deploy of one site: 12 lower-case hex digits. The client picks it at random, so that it can
/// repeat any step safely.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeployId(pub [u8; 6]);

impl fmt::Display for DeployId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for DeployId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DeployId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut id = Self([0; 6]);
        match hex::decode_to_slice(text, &mut id.0) {
            Ok(()) if id.to_string() == text => Ok(id),
            _ => {
                Err(ParseError(format!("{text:?} is not a deploy's ID: 12 lower-case hex digits")))
            }
        }
    }
}

crate::serde_as_text!(DeployId);
