//! An edge as a member of its cluster, from its start to its end.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tindra_edge::Edge;
use tindra_net::{Listener, unix_millis};
use tindra_cluster::{Certificates, Follower, Following, Link, Member, Shipper, Vault};
use tindra_protocol::fleet::{EdgeReport, Role};
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    Ports,
    calls::Calls,
    follow::{Followed, Shown},
    purges::Purges,
};
use crate::server::{
    data_dir::DataDir,
    monitor::{Membership, Monitor},
};

pub(in crate::node) struct EdgeNode {
    pub(in crate::node) follower: Arc<Follower<Followed>>,
    edge: Edge,
    about: EdgeReport,
    link: Link,
    shipper: Shipper,
    /// Where visitors' certificates are kept.
    certificates: Vault,
    /// With the follower, all that answers the control plane or writes to the data folder.
    membership: JoinSet<()>,
}

impl EdgeNode {
    /// Follows the view, and takes calls from the cluster at `listener`.
    pub(in crate::node) async fn start(
        member: Member,
        data: &DataDir,
        listener: TcpListener,
        config: tindra_edge::Config,
        following: Following,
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
        let edge = Edge::new(tindra_edge::Config { key: member.cluster_key()?, ..config })?;
        let credentials = member.credentials().clone();
        let followed = Followed { edge: edge.clone(), credentials, about: about.clone() };
        let (link, vault) = (member.link().clone(), member.vault(&data.state(), "view")?);
        let follower = Follower::start(followed, link.clone(), data.blobs(), vault, following);
        let follower = Arc::new(follower.await?);

        let mut shipper = Shipper::start(link.clone());
        let (outbox, counted) = (shipper.outbox(), edge.clone());
        edge.on_failure(move |site, line| outbox.log(site, line));
        shipper.count(follower.views(), move || counted.take_counts());
        _ = monitor.edge.set(edge.clone());
        monitor.members.lock().push(Membership {
            role: Role::Edge,
            link: link.clone(),
            outbox: shipper.outbox(),
            views: Some(follower.views()),
        });

        let [agents, control] = Listener::mutual_tls(
            listener,
            member.credentials(),
            [&[Role::Agent], &[Role::Control]],
        );
        tokio::spawn(edge.clone().serve_internal(agents));
        let purges = Purges::new(edge.clone(), link.clone());
        membership.spawn(purges.clone().keep_sharing());
        membership
            .spawn(Calls { edge: edge.clone(), follower: follower.clone(), purges }.serve(control));
        let certificates = member.vault(&data.state(), "certificates")?;
        Ok(Self { follower, edge, about, link, shipper, certificates, membership })
    }

    pub(in crate::node) async fn open(&mut self, ports: Ports) -> Result<()> {
        if let Some((listener, tls)) = ports.https {
            let (link, vault) = (self.link.clone(), self.certificates.clone());
            let views = self.follower.views();
            let certificates = Certificates::restore(Shown(tls.clone()), link, vault, views).await;
            self.membership.spawn(certificates.follow());
            self.edge.prefer_https(tls.clone(), listener.local_addr()?.port());
            tokio::spawn(self.edge.clone().serve(listener, Some(tls)));
        }
        tokio::spawn(self.edge.clone().serve(ports.http, None));
        Ok(())
    }

    /// Drains, and then leaves the cluster.
    pub(in crate::node) async fn shut_down(mut self, grace: Duration) {
        self.edge.shutdown(grace).await;
        self.membership.shutdown().await;
        drop(self.follower);
        tokio::join!(self.shipper.flush(), self.link.leave(self.about));
    }

    /// Leaves the cluster and the data folder to a successor, and then drains.
    pub(super) async fn make_way(mut self, grace: Duration) {
        self.membership.shutdown().await;
        drop(self.follower);
        self.edge.shutdown(grace).await;
        self.shipper.flush().await;
    }
}
