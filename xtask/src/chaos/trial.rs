//! The course of one run: a baseline, the faults, and the recovery.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{
    Flags,
    check::{self, resting_processes},
    cluster::{Cluster, ClusterNode, lock},
    faults,
    history::{Ask, Holding, Publication, Visit},
    neighbours, operator,
    schedule::{EDGES, Fault},
    site::{Kind, SITES},
    traffic,
    wait::wait_until,
};
use crate::usage::{Usage, children};

/// For everything to be served, and then for the nodes to come to rest. Only a failing run waits this long.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(90);

/// Fills the cluster's history. An error means that the run could not be made, not that it found a breach.
pub(super) fn run(cluster: &Cluster, flags: &Flags, faults: &[Fault]) -> Result<()> {
    SITES.into_iter().try_for_each(|site| operator::deploy(cluster, site))?;
    let tried = try_everything(cluster);
    let unserved = tried.iter().find(|visit| !check::is_served(&cluster.history(), visit));
    ensure!(unserved.is_none(), "before any fault, this was not served: {unserved:?}");
    let rested = settle(cluster, || {
        let now = holdings(cluster);
        let resting = now.iter().all(|one| one.usage.processes <= resting_processes(one.role));
        cluster.history().before = now;
        resting
    });
    ensure!(rested, "before any fault, instances did not end: {:?}", cluster.history().before);

    neighbours::damage_a_site(cluster)?;
    disturb(cluster, flags, faults)?;

    cluster.say("the faults are over");
    let tried = try_everything(cluster);
    cluster.history().recovery = tried;
    if !settle(cluster, || neighbours::mend_the_site(cluster)) {
        cluster.history().mishaps.push("the damaged site could not be mended".into());
    }
    settle(cluster, || {
        let (now, orphans) = (holdings(cluster), orphans(cluster));
        let mut history = cluster.history();
        (history.after, history.orphans) = (now, orphans);
        check::back_at_baseline(&history).is_empty()
    });
    cluster.retire_all();
    cluster.history().orphans.extend(orphans(cluster));
    Ok(())
}

/// Traffic goes on until the last deploy and rollout have ended.
fn disturb(cluster: &Cluster, flags: &Flags, faults: &[Fault]) -> Result<()> {
    let (over, quiet) = (&AtomicBool::new(false), &AtomicBool::new(false));
    let mut rng = Rng::with_seed(flags.seed);
    let for_traffic = rng.fork();
    thread::scope(|scope| {
        scope.spawn(|| traffic::flow(cluster, for_traffic, flags.rate, quiet));
        scope.spawn(|| neighbours::be_hostile(cluster, over));
        let deploys = SITES.map(|site| {
            let rng = rng.fork();
            scope.spawn(move || operator::keep_deploying(cluster, site, rng, over))
        });
        let roll = || operator::keep_rolling(cluster, flags.nodes.into(), over);
        let rollouts = (!flags.up).then(|| scope.spawn(roll));

        let (began, mut strikes) = (Instant::now(), Vec::new());
        for fault in faults {
            if wait_until(fault.at.saturating_sub(began.elapsed()), || cluster.is_stopped()) {
                break;
            }
            strikes.push(scope.spawn(|| faults::strike(cluster, fault)));
        }
        let mut ended: Vec<_> = strikes.into_iter().map(|strike| strike.join()).collect();
        over.store(true, SeqCst);
        ended.extend(deploys.map(|deploys| deploys.join().map(Ok)));
        ended.extend(rollouts.map(|rollouts| rollouts.join()));
        quiet.store(true, SeqCst);
        ended.into_iter().try_for_each(|one| one.expect("a thread of the run panicked"))
    })
}

fn settle(cluster: &Cluster, mut holds: impl FnMut() -> bool) -> bool {
    wait_until(SETTLE_TIMEOUT, || cluster.is_stopped() || holds())
}

/// Asks each edge for all that each site and each acknowledged deploy has, until it is served. Gives the last
/// try at each.
fn try_everything(cluster: &Cluster) -> Vec<Visit> {
    let give_up = Instant::now() + SETTLE_TIMEOUT;
    let insist = |ask: Ask| {
        let mut last = traffic::visit(cluster, ask.clone());
        wait_until(give_up.saturating_duration_since(Instant::now()), || {
            if cluster.is_stopped() || check::is_served(&cluster.history(), &last) {
                return true;
            }
            last = traffic::visit(cluster, ask.clone());
            false
        });
        last
    };
    let at_each_edge = |site, preview: Option<(String, u32)>, kinds: &[Kind]| {
        let at_edge = |edge| {
            let asks = kinds.iter().map(|&kind| Ask { edge, site, kind, preview: preview.clone() });
            asks.take_while(|_| !cluster.is_stopped()).map(insist).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let edges: Vec<_> = (0..EDGES).map(|edge| scope.spawn(move || at_edge(edge))).collect();
            let visits =
                edges.into_iter().flat_map(|edge| edge.join().expect("a visitor panicked"));
            visits.collect::<Vec<_>>()
        })
    };
    let mut visits: Vec<_> =
        SITES.iter().flat_map(|site| at_each_edge(site, None, &Kind::ALL)).collect();
    let acknowledged =
        |one: &Publication| Some((one.site, one.acknowledged.as_ref()?.id.clone(), one.version));
    let deploys: Vec<_> = cluster.history().publications.iter().filter_map(acknowledged).collect();
    for (site, id, version) in deploys {
        // A deploy that has been replaced is closed, so each is published again, oldest first.
        let publish = format!("/v1/sites/{site}/deploys/{id}/publish");
        wait_until(give_up.saturating_duration_since(Instant::now()), || {
            cluster.is_stopped() || cluster.admin().call("POST", &publish, &json!({})).is_ok()
        });
        // Between them, these need every file and the image.
        visits.extend(at_each_edge(site, Some((id, version)), &[Kind::Large, Kind::Next]));
    }
    visits
}

fn pid(node: &ClusterNode) -> Option<u32> {
    lock(&node.member).pid()
}

/// A node that has ended is left out, and is reported when it is retired.
fn holdings(cluster: &Cluster) -> Vec<Holding> {
    let holding = |node: &ClusterNode| {
        Some(Holding {
            name: node.name.clone(),
            role: node.role,
            usage: Usage::of(pid(node)?).ok()?,
        })
    };
    cluster.nodes().iter().filter_map(|node| holding(node)).collect()
}

/// This process is PID 1, so whatever loses its parent comes to it.
fn orphans(cluster: &Cluster) -> Vec<String> {
    let nodes: Vec<_> = cluster.nodes().iter().filter_map(|node| pid(node)).collect();
    let others =
        children(1).into_iter().filter(|child| !child.ended && !nodes.contains(&child.pid));
    others.map(|child| format!("{} (process {})", child.name, child.pid)).collect()
}
