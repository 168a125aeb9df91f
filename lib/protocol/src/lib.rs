//! The words that Tindra's parts share: specs, IDs, the deploy manifest and the messages on each link.
//!
//! This crate does no I/O and reads no clock. It must not know any other Tindra crate.

#[macro_use]
mod macros;

pub mod api;
pub mod call;
pub mod context;
mod deploy_id;
mod digest;
mod egress;
mod error_code;
pub mod finding;
pub mod fleet;
pub mod format;
pub mod guest;
pub mod link;
pub mod manifest;
mod pattern;
mod schedule;
pub mod site_data;
mod spec;
mod start_kind;

pub use digest::{Digest, Hasher};
pub use egress::EgressPolicy;
pub use error_code::{ErrorCode, Fault};
pub use pattern::{Pattern, PatternError};
pub use schedule::Schedule;
pub use spec::{
    BaseImages, FunctionLimits, Limits, MachineSpec, Release, Runtime, ServiceId, SiteName,
    Variables,
};
pub use start_kind::StartKind;

/// Text that is not the value it should spell.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;
