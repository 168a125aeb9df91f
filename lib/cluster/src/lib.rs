//! What edges and agents share as members of a cluster.
//!
//! A [`Member`] joins with a token and renews its certificate. It calls the control plane through a
//! [`ControlClient`], and a [`Shipper`] sends the sites' logs there.
//!
//! This crate must not know the three services.

mod backoff;
mod client;
mod member;
mod metrics;
pub mod private_file;
mod shipper;
mod status;

pub use backoff::Backoff;
pub use client::{CALL_TIMEOUT, CallError, ControlClient};
pub use member::{Joining, Member};
pub use metrics::MemberMetrics;
pub use shipper::{Outbox, Shipper};
pub use status::Status;
