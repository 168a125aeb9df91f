//! One workload on servers that are already running.
//!
//! Peers take turns within each round, and the order rotates, so that a machine whose speed drifts treats
//! them alike.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    Bench, client, paced,
    peers::{Peer, Stack},
    report::Figures,
    usage::{self, Groups},
    workloads::{Kind, Workload},
    wrk::{self, CONNECTIONS},
};
use crate::cluster::Cluster;

struct Entrant<'a> {
    peer: Peer,
    address: SocketAddr,
    groups: Groups,
    _stack: Option<Stack<'a>>,
    _cluster: Option<Cluster>,
}

/// A peer that fails drops out, and the others go on.
pub(super) fn run(bench: &Bench, workload: &Workload, figures: &mut Figures) -> Result<()> {
    let flags = bench.flags;
    let (rounds, time) = match workload.judged {
        true => (flags.rounds, flags.seconds),
        false => (flags.rounds.div_ceil(2), flags.seconds.mul_f64(0.6)),
    };
    let (mut entrants, mut failures) = (Vec::new(), Vec::new());
    for &peer in flags.peers.iter().filter(|peer| peer.serves(workload)) {
        match Entrant::start(bench, peer, workload).context(peer.name()) {
            Ok(entrant) => entrants.push(entrant),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    for _ in 0..rounds {
        bench.check_stop()?;
        entrants.retain(|entrant| {
            let result = entrant.measure(workload, time, figures).context(entrant.peer.name());
            result.map_err(|error| failures.push(format!("{error:#}"))).is_ok()
        });
        let by = entrants.len().min(1);
        entrants.rotate_left(by);
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

impl<'a> Entrant<'a> {
    fn start(bench: &'a Bench, peer: Peer, workload: &'a Workload) -> Result<Self> {
        let entrant = if matches!(peer, Peer::Tindra | Peer::TindraNode) {
            let cluster = bench.cluster("")?;
            let site = cluster.dir().join("site");
            workload.write_site(&site)?;
            let runtime = if peer == Peer::TindraNode { "node" } else { "deno" };
            cluster.deploy_with(&site, workload.id, &["--edge-runtime", runtime])?;
            let (address, groups) = (cluster.edge, usage::of_cluster(&cluster)?);
            Self { peer, address, groups, _stack: None, _cluster: Some(cluster) }
        } else {
            let stack = Stack::start(peer, &bench.programs, workload)?;
            let (address, groups) = (stack.server.address, stack.groups.clone());
            Self { peer, address, groups, _stack: Some(stack), _cluster: None }
        };
        // Lets the JIT compile and the pools fill.
        client::get(entrant.address, workload)?;
        let (hosts, time) = ([workload.host()], bench.flags.seconds);
        wrk::run(entrant.address, &hosts, workload, connections(workload), time)?;
        Ok(entrant)
    }

    fn measure(&self, workload: &Workload, time: Duration, figures: &mut Figures) -> Result<()> {
        let key = |figure: &str| format!("{}/{}/{figure}", workload.id, self.peer.id());
        // This also thaws an instance that was frozen during the others' turns.
        let response = client::get(self.address, workload)?;
        if workload.kind == Kind::CacheHit {
            let status = response.header("cache-status").unwrap_or_default().to_lowercase();
            ensure!(status.ends_with("hit"), "this is no cache hit:\n{}", response.head);
        }

        let mut load = |figure, connections, time| {
            let meters: Vec<_> =
                self.groups.iter().map(|(name, group)| (name, group.meter())).collect();
            let load = wrk::run(self.address, &[workload.host()], workload, connections, time)?;
            for (place, (name, meter)) in meters.iter().enumerate() {
                let micros = meter.micros() / load.requests;
                figures.push(key(&format!("{figure}/{place} {name}")), micros);
            }
            anyhow::Ok(load)
        };
        let (full, alone) =
            (load("cpu", connections(workload), time)?, load("cpu-alone", 1, time / 2)?);
        figures.push(key("rate"), full.per_second);
        figures.push(key("p50"), alone.p50_micros);
        if workload.kind == Kind::Function {
            let micros = paced::run(self.address, workload, full.per_second / 2.0, time)?;
            figures.push(key("p99"), micros.percentile(99));
        }
        client::get(self.address, workload).map(drop)
    }
}

/// Two streams fill the cores, and with more none would end in time.
fn connections(workload: &Workload) -> usize {
    if workload.kind == Kind::Stream { 2 } else { CONNECTIONS }
}
