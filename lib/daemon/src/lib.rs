//! What every long-running Tindra process needs: its log, metrics and probes, signals, data folder,
//! listening sockets, and restarts that refuse no connection.
//!
//! This crate must not know the three services. Each shows itself through [`Monitored`].

mod children;
pub mod data_dir;
pub mod disk;
mod handover;
pub mod log;
mod metrics;
mod monitor;
mod ports;
mod process_metrics;
mod service;
mod signals;
mod sockets;

pub use data_dir::DataDir;
pub use handover::{Inheritance, Replacement};
pub use metrics::{Metrics, seconds};
pub use monitor::{Monitor, Monitored};
pub use ports::{LOOPBACK, Port};
pub use service::Service;
pub use signals::{Stop, blocking, restarts, run, run_childless};
pub use sockets::{Sockets, listen};
