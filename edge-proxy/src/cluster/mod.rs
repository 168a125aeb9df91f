//! The edge's side of the control plane: it follows the view and the certificates, relays purges, and
//! answers the control plane's calls. No visitor's request waits for any of it.

mod calls;
mod certificates;
mod followed;
mod follower;
mod purges;
mod sites;
mod vault;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::BoxFuture;
use tindra_cluster::{ControlClient, Member, MemberMetrics, Shipper};
use tindra_daemon::{DataDir, Metrics, Monitor, Monitored};
use tindra_net::{Endpoint, Listener, unix_millis};
use tindra_protocol::fleet::{self, EdgeReport, Poll, Role, View};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::timeout};

use self::{
    calls::Calls, certificates::Certificates, followed::Followed, follower::Follower,
    purges::Purges, sites::ClusterSites,
};
pub use self::{follower::Following, vault::Vault};
use crate::{Config, Edge, Tls};

/// How long a control plane that is down may hold up an edge's end.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a registered agent may take to appear in the view.
const VIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// An edge as a member of its cluster, from its start to its end.
pub struct ClusterEdge {
    follower: Arc<Follower<Followed>>,
    pub edge: Edge,
    about: EdgeReport,
    client: ControlClient,
    shipper: Shipper,
    /// Where visitors' certificates are kept.
    certificates: Vault,
    /// With the follower, all that answers the control plane or writes to the data folder.
    membership: JoinSet<()>,
}

impl ClusterEdge {
    /// Follows the view, and takes calls from the cluster at `listener`. `local_node` is an agent in this process.
    pub async fn start(
        member: Member,
        data: &DataDir,
        listener: TcpListener,
        config: Config,
        following: Following,
        local_node: Option<Endpoint>,
        monitor: &Monitor,
    ) -> Result<Self> {
        let mut membership = JoinSet::new();
        membership.spawn(member.clone().keep_renewing());
        let about = EdgeReport {
            id: member.name().into(),
            region: config.region.clone(),
            endpoint: config.endpoint.to_string(),
            started_at: unix_millis(),
            ..EdgeReport::default()
        };
        let (key, service_key, cluster_keys) =
            (member.storage_key()?, member.service_key()?, member.cluster_keys());
        // Kept so that a function can still call back after a restart. A full disk is no reason not to start.
        let callback_key = data.key(config.callback_key).unwrap_or(config.callback_key);
        let edge = Edge::new(Config { service_key, callback_key, cluster_keys, ..config })?;
        edge.set_store(member.client().clone());
        let credentials = member.credentials().clone();
        let followed =
            Followed { edge: edge.clone(), credentials, local_node, about: about.clone() };
        let (client, state) = (member.client().clone(), data.state());
        let follower =
            Follower::start(followed, client.clone(), data.objects(), (&state, &key), following);
        let follower = Arc::new(follower.await?);
        let purges = Purges::new(edge.clone(), client.clone(), follower.store.clone());
        _ = edge.0.sites.set(Box::new(ClusterSites {
            loader: follower.loader.clone(),
            purges: purges.clone(),
        }));

        let mut shipper = Shipper::start(client.clone());
        let (outbox, counted) = (shipper.outbox(), edge.clone());
        edge.on_failure(move |site, line| outbox.log(site, line));
        shipper.count(move || counted.0.counts.take());
        monitor.add(edge.clone());
        let metrics = MemberMetrics::new(Role::Edge, client.clone(), shipper.outbox());
        monitor.add(Membership { metrics, views: follower.views() });

        let [agents, control] = Listener::mutual_tls(
            listener,
            member.credentials(),
            [&[Role::Agent], &[Role::Control]],
        );
        tokio::spawn(edge.clone().serve_internal(agents));
        membership.spawn(purges.clone().keep_sharing());
        membership
            .spawn(Calls { edge: edge.clone(), follower: follower.clone(), purges }.serve(control));
        let certificates = Vault::new(&data.state(), "certificates", &key);
        Ok(Self { follower, edge, about, client, shipper, certificates, membership })
    }

    /// Returns once the edge has something to serve: its last good state, or a first view.
    pub async fn ready(&self) {
        self.follower.ready().await;
    }

    /// Returns once the edge serves a view with the agent that started at this time.
    pub async fn wait_for_agent(&self, started_at: u64) {
        let has_it = |view: &Arc<View>| view.nodes.iter().any(|node| node.started_at == started_at);
        let mut views = self.follower.views();
        // A node that an operator has taken out is in no view, and only the API can put it back.
        _ = timeout(VIEW_TIMEOUT, views.wait_for(has_it)).await;
        let version = views.borrow().version;
        self.follower.caught_up(version, None).await;
    }

    /// Begins to accept visitors.
    pub async fn open(
        &mut self,
        http: TcpListener,
        https: Option<(TcpListener, Tls)>,
    ) -> Result<()> {
        if let Some((listener, tls)) = https {
            let (client, vault) = (self.client.clone(), self.certificates.clone());
            let views = self.follower.views();
            let certificates = Certificates::restore(tls.clone(), client, vault, views).await;
            self.membership.spawn(certificates.follow());
            self.edge.prefer_https(tls.clone(), listener.local_addr()?.port());
            tokio::spawn(self.edge.clone().serve(listener, Some(tls)));
        }
        tokio::spawn(self.edge.clone().serve(http, None));
        self.edge.resume_jobs();
        Ok(())
    }

    /// Drains, and then leaves the cluster.
    pub async fn shut_down(mut self, grace: Duration) {
        self.edge.shutdown(grace).await;
        self.membership.shutdown().await;
        drop(self.follower);
        let report = EdgeReport { leaving: true, ..self.about };
        let last = Poll { report, ..Poll::default() };
        let leave = self.client.post::<()>(fleet::VIEW_PATH, &last, LEAVE_TIMEOUT);
        if let ((), Err(error)) = tokio::join!(self.shipper.flush(), leave) {
            tracing::debug!("the control plane did not hear this edge leave: {error}");
        }
    }

    /// Leaves the cluster and the data folder to a successor, and then drains.
    pub async fn make_way(mut self, grace: Duration) {
        self.membership.shutdown().await;
        drop(self.follower);
        self.edge.shutdown(grace).await;
        self.shipper.flush().await;
    }
}

struct Membership {
    metrics: MemberMetrics,
    views: watch::Receiver<Arc<View>>,
}

impl Monitored for Membership {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.metrics.collect(metrics);
            metrics
                .family("tindra_member_view_version", "The newest view that the edge accepts")
                .is(self.views.borrow().version);
        })
    }

    /// An edge that has lost its control plane still serves, and so is still ready.
    fn readiness(&self) -> BoxFuture<'_, Result<(), String>> {
        let has_view = self.views.borrow().version > 0;
        Box::pin(async move { if has_view { Ok(()) } else { Err("the edge has no view".into()) } })
    }
}
