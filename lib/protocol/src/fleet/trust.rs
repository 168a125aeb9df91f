//! Whom the cluster's machines accept, beyond what one CA says.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::identity::Identity;

/// It comes with each certificate. A member renews its own as soon as it hears of a later version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    /// Rises with each removal, and with each step of a rotation.
    pub version: u64,
    /// While the CA is rotated: the one that does not sign, in PEM.
    pub other_ca: Option<String>,
    pub removed: Vec<Removed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
}

/// Suspends the certificates from before a restore, which made this version, until their names are admitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restored {
    pub version: u64,
    pub admitted: BTreeSet<String>,
}

/// Ends the certificates that a node got before this version. Its name can join again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removed {
    pub identity: Identity,
    pub version: u64,
}

const STAMP_ENDING: &str = ".trust.tindra.invalid";

impl Trust {
    /// `stamp` is the version in the holder's certificate, or 0 if it has none.
    pub fn refuses(&self, identity: &Identity, stamp: u64) -> bool {
        self.removed.iter().any(|removed| stamp < removed.version && removed.identity == *identity)
    }

    pub fn awaits_admission(&self, identity: &Identity, stamp: u64) -> bool {
        self.restored.as_ref().is_some_and(|restored| {
            stamp < restored.version && !restored.admitted.contains(&identity.name)
        })
    }

    /// The alternative name that stamps a certificate with this version.
    pub fn stamp_name(&self) -> String {
        format!("v{}{STAMP_ENDING}", self.version)
    }

    /// Reads a [`Self::stamp_name`].
    pub fn read_stamp(name: &str) -> Option<u64> {
        name.strip_suffix(STAMP_ENDING)?.strip_prefix('v')?.parse().ok()
    }
}
