//! What makes an edge or an agent a member of a cluster: all that it says to the control plane, and what it
//! keeps on disk so that it can do without one.
//!
//! A [`Member`] joins with a token and renews its certificate. An agent then sends [`Heartbeats`], and an
//! edge runs a [`Follower`] of the cluster's view. Both have a [`Shipper`] for the sites' logs.
//!
//! This crate must not know the three services. It reaches an edge through [`Proxy`].

mod backoff;
mod certificates;
mod follower;
mod heartbeat;
mod link;
mod member;
mod shipper;
mod standing;
mod vault;

use backoff::Backoff;
pub use certificates::{Certificates, Shelf};
pub use follower::{BuildError, Follower, Following, Proxy, Recipe, Route};
pub use heartbeat::Heartbeats;
pub use link::{CallError, Link};
pub use member::{Joining, Member};
pub use shipper::{Outbox, Shipper};
pub use standing::Standing;
use tindra_net::unix_millis;
pub use vault::Vault;

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
