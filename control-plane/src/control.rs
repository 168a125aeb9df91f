//! What one replica's handlers and background work share.

use std::{net::SocketAddr, ops::Deref, sync::Arc};

use tokio::sync::{SetOnce, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Config,
    authority::Authority,
    data::SiteData,
    deploys::{Outlines, Uploads},
    keyring::Keyring,
    objects::Objects,
    reports::Reports,
    responses::ResponseCounts,
    snapshot::Snapshot,
    store::Store,
    telemetry::Telemetry,
};

/// A replica of the control plane. Cheap to clone.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<State>);

/// Nothing in it is public.
pub struct State {
    pub(crate) config: Config,
    /// This run of this replica.
    pub(crate) replica: String,
    pub(crate) store: Store,
    pub(crate) telemetry: Telemetry,
    pub(crate) data: SiteData,
    pub(crate) objects: Objects,
    pub(crate) keys: Keyring,
    pub(crate) authority: Authority,
    pub(crate) snapshot: watch::Sender<Arc<Snapshot>>,
    pub(crate) reports: Reports,
    pub(crate) outlines: Outlines,
    pub(crate) uploads: Uploads,
    pub(crate) responses: ResponseCounts,
    /// Where edges and agents call.
    pub(crate) internal_address: SetOnce<SocketAddr>,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
    pub(crate) api_tls: Option<TlsAcceptor>,
}

impl Deref for Control {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Control {
    /// Runs `work` until it ends or the replica stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// At most a tick behind the store, and never behind this replica's own changes.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }
}
