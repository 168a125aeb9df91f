//! The network plumbing that Tindra's services share: internal sockets, pooled HTTP/1.1, bodies, and
//! dialling out under an egress policy.
//!
//! It must not know what a site, a service or an instance is.

pub mod body;
mod egress;
mod endpoint;
mod lines;
mod pool;
pub mod relay;
mod serve;
mod socket_dir;

pub use body::Body;
pub use egress::{DialError, Egress};
pub use endpoint::{Endpoint, Listener};
pub use lines::Lines;
pub use pool::{Connect, Pool, SendError};
pub use serve::{serve_http1, splice_upgrades};
pub use socket_dir::SocketDir;

/// An error and each of its causes, on one line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
