//! What grows with the number of sites and nodes: a large cluster beside one of one site and one node.
//!
//! The control plane, the edge and one agent are real. The sites are put straight into the store ([`seed`]),
//! and the other nodes are that agent under other names ([`aliases`]).

mod aliases;
mod seed;
mod setup;
mod sleepers;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use self::aliases::{Aliases, HEARTBEAT};
pub(super) use self::setup::BUSY_SITES;
use self::setup::in_parallel;
use super::{
    Bench, client,
    copies::Build,
    report::Figures,
    usage::Group,
    workloads::{FILE, HELLO},
    wrk::{self, CONNECTIONS},
};
use crate::{
    cluster::{Cluster, Role},
    http::Connection,
};

const LOAD_TIMEOUT: Duration = Duration::from_hours(1);
const CALM_WITHIN: Duration = Duration::from_secs(3);
const CHANGES: usize = 25;
const RESTARTS: usize = 5;
/// In the cluster that the large one's costs are compared with.
const FEW_SITES: usize = 100;
/// No more of the large cluster's sites than this are ever asked for.
const VISITED_SITES: usize = 10_000;

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let (sites, nodes) = (usize::try_from(bench.flags.sites)?, usize::from(bench.flags.nodes));
    figures.push("scale/sites", sites as f64);
    figures.push("scale/nodes", nodes as f64);
    let (mut small, mut large) = (one_site(bench)?, one_site(bench)?);
    // As the other will be, so that neither's memory holds what the agent's uploads left.
    small.stop(Role::Control, Signal::SIGTERM);
    small.start_again(Role::Control)?;
    bench.leftovers.borrow_mut().push(large.hold_data());
    let original = Build::of(&large, &seed::site_name(0))?;
    large.stop(Role::Edge, Signal::SIGTERM);
    let _aliases = Aliases::register(&large, &bench.programs.tindra, nodes - 1)?;
    seed::add_sites(&mut large, &bench.programs, sites, |number| {
        match number < BUSY_SITES || bench.flags.run_services {
            true => original.copy(number),
            false => original.with_image(format!("{number} is no image").into()),
        }
    })?;
    large.start_again(Role::Control)?;
    let began = Instant::now();
    large.start_again(Role::Edge)?;
    wait_until_applied(bench, &large, nodes)?;
    figures.push("scale/edge-load-seconds", began.elapsed().as_secs_f64());

    let hosts = (0..sites.min(VISITED_SITES)).map(|number| seed::site_name(number) + ".localhost");
    let hosts: Vec<_> = hosts.collect();
    if bench.flags.run_services {
        return sleepers::measure(bench, &mut large, &hosts, figures);
    }
    let mut few = one_node(bench, &original)?;
    idle_costs(&processes(&large)?, figures);
    for ((name, many), (_, few)) in processes(&large)?.into_iter().zip(processes(&few)?) {
        let more = many.private_kib()? - few.private_kib()?;
        figures.push(format!("scale/{name}-kib-per-site"), more / (sites - FEW_SITES) as f64);
    }
    let stored = std::fs::metadata(large.data_dir(Role::Edge).join("state/sites.db"))?.len();
    figures.push("scale/edge-disk-kib-per-site", stored as f64 / 1024.0 / sites as f64);
    for number in 0..CHANGES {
        change_costs(&few, "few", number, figures)?;
        change_costs(&large, "many", number, figures)?;
    }
    first_requests(&large, &hosts[hosts.len() - 200..], figures)?;
    for _ in 0..RESTARTS {
        restart(&mut few, "few", figures)?;
        restart(&mut large, "many", figures)?;
    }
    wait_until_applied(bench, &large, nodes)?;
    process(&large, Role::Edge)?.wait_until_calm(5 * CALM_WITHIN);
    let requests = request_costs(bench, [&small, &few, &large], &hosts, figures);
    drop((small, few));
    requests.and(sleepers::measure(bench, &mut large, &hosts, figures))
}

/// Site 0 has the hello function and the static file.
fn one_site(bench: &Bench) -> Result<Cluster> {
    let cluster = bench.cluster("--idle-timeout 30s --node-memory-mib 32768")?;
    let site = cluster.dir().join("site");
    HELLO.write_site(&site)?;
    FILE.write_site(&site)?;
    cluster.deploy(&site, &seed::site_name(0))?;
    Ok(cluster)
}

/// The busy sites and a few others, on one node: what things cost without the cluster's size.
fn one_node(bench: &Bench, original: &Build) -> Result<Cluster> {
    let mut cluster = one_site(bench)?;
    cluster.stop(Role::Edge, Signal::SIGTERM);
    seed::add_sites(&mut cluster, &bench.programs, FEW_SITES, |number| original.copy(number))?;
    cluster.start_again(Role::Control)?;
    cluster.start_again(Role::Edge)?;
    wait_until_applied(bench, &cluster, 1)?;
    Ok(cluster)
}

fn process(cluster: &Cluster, role: Role) -> Result<Group> {
    cluster.pid(role).map(Group::Only)
}

fn processes(cluster: &Cluster) -> Result<[(&'static str, Group); 2]> {
    Ok([("control", process(cluster, Role::Control)?), ("edge", process(cluster, Role::Edge)?)])
}

/// Until the edge serves the newest view, which has every node.
fn wait_until_applied(bench: &Bench, cluster: &Cluster, wanted: usize) -> Result<()> {
    let began = Instant::now();
    loop {
        let now = cluster.admin().call("GET", "/v1/cluster", &Value::Null)?;
        let nodes = now["nodes"].as_array().into_iter().flatten();
        let ready = nodes.filter(|node| node["state"] == "ready").count();
        if now["edges"][0]["applied"] == now["version"] && ready == wanted {
            return Ok(());
        }
        ensure!(
            began.elapsed() < LOAD_TIMEOUT,
            "the edge did not apply a view of every node; {ready} are ready"
        );
        bench.check_stop()?;
        thread::sleep(Duration::from_millis(200));
    }
}

/// Heartbeats for the control plane, and health probes for the edge.
fn idle_costs(processes: &[(&str, Group)], figures: &mut Figures) {
    processes.iter().for_each(|(_, group)| group.wait_until_calm(CALM_WITHIN));
    for _ in 0..3 {
        let meters: Vec<_> = processes.iter().map(|(name, group)| (name, group.meter())).collect();
        let began = Instant::now();
        thread::sleep(HEARTBEAT / 2);
        for (name, meter) in meters {
            let millis = meter.micros() / 1e3 / began.elapsed().as_secs_f64();
            figures.push(format!("scale/{name}-idle-ms"), millis);
        }
    }
}

/// A change to one site, which returns when the edge serves it.
fn change_costs(cluster: &Cluster, size: &str, number: usize, figures: &mut Figures) -> Result<()> {
    let path = format!("/v1/sites/{}/settings", seed::site_name(BUSY_SITES + number));
    let processes = processes(cluster)?;
    let meters: Vec<_> = processes.iter().map(|(name, group)| (name, group.meter())).collect();
    let began = Instant::now();
    cluster.admin().call("PUT", &path, &json!({ "server_timing": true }))?;
    figures.push(format!("scale/change-ms/{size}"), began.elapsed().as_secs_f64() * 1e3);
    for (name, meter) in meters {
        figures.push(format!("scale/{name}-change-ms/{size}"), meter.micros() / 1e3);
    }
    Ok(())
}

/// For a file of each site that nobody has asked for, and then for the same again.
fn first_requests(cluster: &Cluster, hosts: &[String], figures: &mut Figures) -> Result<()> {
    let mut connection = Connection::open(cluster.edge)?;
    for host in hosts {
        for key in ["scale/unloaded-micros", "scale/loaded-micros"] {
            let began = Instant::now();
            ensure!(connection.get(host, FILE.path)?.status == 200, "{host} has no file");
            figures.push(key, began.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(())
}

/// From starting the edge's process to its first file.
fn restart(cluster: &mut Cluster, size: &str, figures: &mut Figures) -> Result<()> {
    cluster.stop(Role::Edge, Signal::SIGTERM);
    let began = Instant::now();
    cluster.start_again(Role::Edge)?;
    client::get_from(cluster.edge, &format!("{}.localhost", seed::site_name(1)), &FILE)?;
    figures.push(format!("scale/restart-ms/{size}"), began.elapsed().as_secs_f64() * 1e3);
    Ok(())
}

/// The edge's CPU time for each request, with the clusters taking turns.
fn request_costs(
    bench: &Bench,
    [small, busy, large]: [&Cluster; 3],
    hosts: &[String],
    figures: &mut Figures,
) -> Result<()> {
    let many = &hosts[..BUSY_SITES];
    for host in many {
        client::get_from(busy.edge, host, &HELLO)?;
        client::get_from(large.edge, host, &HELLO)?;
    }
    // Twice, so that `wrk` does the same work for each request as it does with many hosts.
    let one = &[hosts[0].clone(), hosts[0].clone()][..];
    let mut cases = [
        ("function/small", small, one, &HELLO, CONNECTIONS),
        ("function/one", large, one, &HELLO, CONNECTIONS),
        ("function/busy", busy, many, &HELLO, CONNECTIONS),
        ("function/many", large, many, &HELLO, CONNECTIONS),
        ("alone/small", small, one, &HELLO, 1),
        ("alone/many", large, many, &HELLO, 1),
        ("file/small", small, one, &FILE, CONNECTIONS),
        ("file/many", large, hosts, &FILE, CONNECTIONS),
    ];
    // The first round warms up, and does not count.
    for round in 0..=bench.flags.rounds {
        bench.check_stop()?;
        for (name, cluster, hosts, workload, connections) in cases {
            let meter = process(cluster, Role::Edge)?.meter();
            let time = bench.flags.seconds * if round == 0 { 2 } else { 1 };
            let load = wrk::run(cluster.edge, hosts, workload, connections, time)?;
            if round > 0 {
                figures.push(format!("scale/{name}"), meter.micros() / load.requests);
            }
            client::get_from(cluster.edge, &hosts[hosts.len() - 1], workload)?;
        }
        cases.rotate_left(1);
    }
    wait_until_applied(bench, large, bench.flags.nodes.into())
}
