//! Findings: the reasons why a deploy may not go live unless its owner accepts each by name.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names the finding that a deploy has no files, whether that leaves nothing to serve or removes the live ones.
pub const NO_FILES: &str = "no-files";

/// Something that would leak a secret, drop a guard or leave a site dead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Finding {
    /// What accepts it: a kind, and what it is about, such as `private-key:public/key.pem`.
    pub name: String,
    /// Where it is, what is wrong and how to fix it.
    pub message: String,
}

impl Finding {
    pub fn new(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self { name: name.into(), message: message.into() }
    }

    pub fn is_accepted(&self, accepted: &[String]) -> bool {
        accepted.contains(&self.name)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message, self.name)
    }
}
