//! The control plane: the public API, the store, the cluster's CA, the node registry and the view that
//! edges follow.
//!
//! All state is in the store, so any replica can answer any call and none is special. A visitor waits for it
//! only for Blobs and form submissions. It runs no tenant code, and must not know how an edge or an agent works inside.

mod acme;
mod api;
mod authority;
mod backup;
mod body;
mod clock;
mod config;
mod console;
mod control;
mod data;
mod deploys;
mod duration;
mod edges;
mod error;
mod feed;
mod http;
mod internal;
mod keyring;
mod lease;
mod metrics;
mod names;
mod objects;
mod records;
mod registry;
mod replica;
mod reports;
mod responses;
mod rollout;
mod rotation;
mod schedules;
mod secrets;
mod snapshot;
mod store;
mod survey;
mod telemetry;
#[cfg(test)]
mod tests;
mod text;
mod tokens;
mod view;
mod whole_view;

pub use acme::Acme;
pub use backup::{Backup, BackupSummary, back_up};
pub use config::{ApiTls, Config, DeployLimits, Logs, Retention, S3, Sites, Timing};
pub use control::Control;
pub use data::LocalData;
pub use error::Error;
pub use rollout::{LocalProvider, Rollouts};
pub use tokens::ADMIN_TOKEN_FILE;

type Result<T, E = Error> = std::result::Result<T, E>;
