//! The certificates that edges show to visitors.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Both in PEM. The public API takes keys, and never gives them back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct CertificatePair {
    /// The host's certificate, then its issuers.
    pub chain: String,
    pub key: String,
}

impl fmt::Debug for CertificatePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CertificatePair").field("chain", &self.chain).finish_non_exhaustive()
    }
}

bodies! {
    pub struct Certificate {
        /// A host name, or a wildcard like `*.example.com`.
        pub host: String,
        /// False for one that was uploaded.
        pub from_acme: bool,
        /// Null while the host has none.
        pub expires_at: Option<u64>,
        /// When the next order is due. Null if ACME does not look after the host.
        pub order_at: Option<u64>,
        /// Why the last order failed.
        pub error: Option<String>,
    }
}
