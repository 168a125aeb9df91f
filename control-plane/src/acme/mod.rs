//! Certificates for visitors: those that an operator uploads, and those ordered through ACME.
//!
//! `schedule` decides which host is due, with no I/O, and `order` gets its certificate. The view carries
//! each certificate's version and each open HTTP-01 challenge to every edge. Keys are sealed in the store,
//! and only an edge can fetch one.

mod order;
mod schedule;
mod settings;
pub(crate) mod store;

pub(crate) use order::renew_for_ever;
pub use settings::Acme;

/// The setting that holds [`tindra_protocol::fleet::View::challenges`].
pub(crate) const CHALLENGES: &str = "challenges";
