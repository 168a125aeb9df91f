//! One peer, serving one workload.

use std::{any::Any, net::SocketAddr};

use anyhow::Result;

use super::{
    Bench,
    peers::{Peer, Stack},
    up::Up,
    usage::{self, Group, Groups},
    workloads::Workload,
};

pub(super) struct Entrant {
    pub(super) peer: Peer,
    /// Plain HTTP.
    pub(super) address: SocketAddr,
    pub(super) groups: Groups,
    /// Dropping it stops the processes.
    _running: Box<dyn Any>,
}

impl Entrant {
    /// It serves HTTPS too, if that has an address.
    pub(super) fn start(
        bench: &Bench,
        peer: Peer,
        workload: &Workload,
        https: Option<SocketAddr>,
    ) -> Result<Self> {
        let runtime =
            if matches!(peer, Peer::UpNode | Peer::ClusterNode) { "node" } else { "deno" };
        let tls = https.map(|address| format!("--tls-listen {address}")).unwrap_or_default();
        let dir = tempfile::tempdir_in(tindra_images::cache_dir())?;
        let site = dir.path().join("site");
        let (address, groups, running): (_, _, Box<dyn Any>) = match peer {
            Peer::Up | Peer::UpNode => {
                workload.write_site(&site)?;
                let up = Up::start(
                    &bench.programs.tindra,
                    dir.path(),
                    &format!("--isolation process {tls}"),
                )?;
                up.deploy(&site, workload.id, &["--prod", "--edge-runtime", runtime])?;
                let groups =
                    vec![("server", Group::Only(up.pid)), ("instance", Group::Descendants(up.pid))];
                (up.address, groups, Box::new((up, dir)))
            }
            Peer::Cluster | Peer::ClusterNode => {
                workload.write_site(&site)?;
                let cluster = bench.cluster_with("", &tls)?;
                cluster.deploy_with(&site, workload.id, &["--edge-runtime", runtime])?;
                (cluster.edge, usage::of_cluster(&cluster)?, Box::new(cluster))
            }
            _ => {
                let Stack { server, groups, dir, .. } =
                    Stack::start(peer, &bench.programs, workload, https)?;
                (server.address, groups, Box::new((server, dir)))
            }
        };
        Ok(Self { peer, address, groups, _running: running })
    }
}
