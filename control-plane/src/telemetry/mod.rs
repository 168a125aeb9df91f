//! The sites' logs and counts: stored as nodes ship them, read by their owners, and swept.
//!
//! They have tables, connections and locks of their own, and under SQLite a file, so that no flood of
//! them holds up a deploy or a heartbeat. All are keyed by a site's ID, which is never used again.

mod api;
mod counts;
mod followers;
mod intake;
mod lines;
mod state;
mod sweep;

pub(crate) use api::routes;
pub(crate) use intake::receive;
pub(crate) use sweep::sweep_for_ever;
#[cfg(test)]
pub(crate) use {followers::MAX_FOLLOWERS, sweep::expire};

pub(crate) use self::state::Telemetry;
