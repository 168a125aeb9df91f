//! The node agent: runs the service that each request names, in instances that it starts, watches and stops.
//!
//! A request reads top to bottom in `invoke`. It asks `lifecycle` for an instance, which has `isolation`
//! start one if the scheduler says so. `instance` is the agent's end of a running one. `cluster`
//! keeps the node registered with the control plane.
//!
//! The agent must not know hosts, routes or deploys: all it learns of a site is the machine spec.

mod agent;
mod cluster;
mod config;
mod dns;
mod edges;
mod failure;
mod host;
mod images;
mod instance;
mod invoke;
mod isolation;
mod lifecycle;
mod metrics;
mod quota;
mod service;
mod single_flight;
mod state;
mod store;

pub use agent::{Agent, StartError};
pub use cluster::{ClusterAgent, NodeSettings};
pub use config::{Config, FirecrackerConfig, Isolation, Timeouts};
pub use host::hardware_virtualisation;
pub use isolation::{Chosen, INIT_NAME, IsolationChoice, cgroup_shortfalls, init_program};
pub use tindra_scheduler::{KeepAlive, Order, Overload};
