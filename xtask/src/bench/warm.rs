//! One workload on servers that are already running.
//!
//! Peers take turns within each round, and the order rotates, so that a machine whose speed drifts treats
//! them alike.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{
    Bench, client,
    entrant::Entrant,
    paced,
    peers::Peer,
    report::Figures,
    workloads::{Kind, Workload},
    wrk::{self, CONNECTIONS},
};

/// A server gets the paced load only if that is within this share of its capacity.
const MOST_PACED: f64 = 0.8;

/// A peer that fails drops out, and the others go on.
pub(super) fn run(bench: &Bench, workload: &Workload, figures: &mut Figures) -> Result<()> {
    let flags = bench.flags;
    let (rounds, time) = match workload.judged {
        true => (flags.rounds, flags.seconds),
        false => (flags.rounds.div_ceil(2), flags.seconds.mul_f64(0.6)),
    };
    let (mut entrants, mut failures) = (Vec::new(), Vec::new());
    for &peer in flags.peers.iter().filter(|peer| peer.serves(workload)) {
        match warm_up(bench, peer, workload).context(peer.name()) {
            Ok(entrant) => entrants.push(entrant),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    // One rate for all: half of what the chain and `up` can both take.
    let pacers =
        entrants.iter().filter(|(entrant, _)| matches!(entrant.peer, Peer::Up | Peer::Chain));
    let pace = pacers
        .map(|(_, capacity)| capacity / 2.0)
        .reduce(f64::min)
        .filter(|_| workload.kind == Kind::Function);
    for _ in 0..rounds {
        bench.check_stop()?;
        entrants.retain(|(entrant, capacity)| {
            let pace = pace.filter(|&pace| pace <= capacity * MOST_PACED);
            let result =
                entrant.measure(workload, time, pace, figures).context(entrant.peer.name());
            result.map_err(|error| failures.push(format!("{error:#}"))).is_ok()
        });
        let by = entrants.len().min(1);
        entrants.rotate_left(by);
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// With its requests a second, once the JIT has compiled and the pools are full.
fn warm_up(bench: &Bench, peer: Peer, workload: &Workload) -> Result<(Entrant, f64)> {
    let entrant = Entrant::start(bench, peer, workload, None)?;
    client::get(entrant.address, workload)?;
    let load = || {
        wrk::run(
            entrant.address,
            &[workload.host()],
            workload,
            connections(workload),
            bench.flags.seconds,
        )
    };
    let capacity = load().and_then(|_| load())?.per_second;
    Ok((entrant, capacity))
}

impl Entrant {
    fn measure(
        &self,
        workload: &Workload,
        time: Duration,
        pace: Option<f64>,
        figures: &mut Figures,
    ) -> Result<()> {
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
        if let Some(pace) = pace {
            let micros = paced::run(self.address, workload, pace, time)?;
            figures.push(key("p99"), micros.percentile(99));
        }
        client::get(self.address, workload).map(drop)
    }
}

/// Two streams fill the cores, and with more none would end in time.
fn connections(workload: &Workload) -> usize {
    if workload.kind == Kind::Stream { 2 } else { CONNECTIONS }
}
