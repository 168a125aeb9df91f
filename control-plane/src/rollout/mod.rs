//! Replaces one fleet of nodes, blue, with another, green, while it serves.
//!
//! `plan` decides what comes next from the stored `state`, what is observed and the time, and asks `judge`
//! whether green is worse than blue. Neither does I/O. `driver` stores what they decide and runs the slow
//! `tasks`, each of which is safe to repeat, so recovery from a crash is the everyday path.

mod api;
mod driver;
pub(crate) mod judge;
mod local;
mod plan;
mod provider;
mod settings;
mod state;
mod store;
mod tasks;
#[cfg(test)]
mod tests;

pub(crate) use api::routes;
pub(crate) use driver::drive_for_ever;
pub use local::LocalProvider;
pub use settings::Rollouts;
pub(crate) use settings::check_hold;
