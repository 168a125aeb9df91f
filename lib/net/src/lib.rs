//! The network plumbing that Tindra's services share: internal sockets, mutual TLS, pooled HTTP/1.1, the
//! multiplexed link, worker threads, bodies, and dialling out under an egress policy.
//!
//! It must not know what a site, a service or an instance is.

pub mod body;
mod clock;
mod credentials;
mod egress;
mod endpoint;
mod host_certificate;
mod lines;
mod listener;
mod lock;
mod mux;
mod peer;
mod per_worker;
mod pinned;
mod pool;
pub mod relay;
mod serve;
mod socket_dir;
mod stream;
#[cfg(test)]
mod tls_tests;
mod workers;

pub use body::Body;
pub use clock::{unix_millis, unix_seconds};
pub use credentials::{Credentials, provider};
pub use egress::{DialError, Egress};
pub use endpoint::Endpoint;
pub use host_certificate::{CertificateError, HostCertificate};
pub use lines::Lines;
pub use listener::{Listener, SocketListener, accept};
pub use lock::BriefLock;
pub use mux::{Mux, fits_link, relay_link, serve_link, serve_link_only};
pub use peer::Peer;
pub use per_worker::PerWorker;
pub use pool::{Connect, Handler, Pool, SendError};
pub use serve::{serve_http1, splice_upgrades};
pub use socket_dir::SocketDir;
pub use stream::Stream;
pub use workers::{Workers, lane};

/// An error and each of its causes, on one line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
