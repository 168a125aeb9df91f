//! The edge proxy: it takes visitors' requests, runs each site's functions on a compute node, and is the
//! origin and the cache behind them.
//!
//! A request reads top to bottom: `listener` accepts it, `front` cleans it and finds its deploy, and
//! `pipeline` leads it through `functions`, `cache` and `origin`. Each of them asks `plan`, the compiled
//! manifest, what applies. `functions` sends through `nodes` to the node that `placement` picks. Agents
//! call back into `internal`. `cluster` keeps all of it in step with the control plane.
//!
//! This crate runs no tenant code. It must not know how a site is built or how an instance is isolated.

mod access_log;
mod bounded;
mod cache;
mod canary;
mod client;
mod cluster;
mod coding;
mod config;
mod counts;
mod deploy;
mod edge;
mod error;
mod error_page;
mod explain;
mod failure;
mod front;
mod functions;
#[doc(hidden)]
pub mod fuzzing;
mod geo;
mod headers;
mod https;
mod internal;
mod lifecycle;
mod listener;
mod nodes;
mod origin;
mod passwords;
mod path;
mod pictures;
mod pipeline;
mod placement;
mod plan;
mod rate_limit;
mod request;
mod request_body;
mod site_data;
mod speculation;
mod stage;
mod state;
mod tls;
mod traces;

#[doc(hidden)]
pub use cluster::Vault;
pub use cluster::{ClusterEdge, Following};
pub use config::{Config, GeoSource, Sizes, Timeouts};
pub use deploy::{Deploy, DeploySpec};
pub use edge::{Edge, Hosts};
pub use error::{DeployError, PrepareError, SetupError};
pub use explain::{ExplainError, Question, Report, explain};
pub use nodes::{ComputeNode, Member, Topology};
pub use placement::{NodeOrder, NodeState, Placement, Symptom};
pub use plan::findings;
pub use state::Gate;
pub use tls::{Tls, TlsError, pem_files::PemFiles};

type Response = http::Response<tindra_net::Body>;

/// Every property test draws the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
