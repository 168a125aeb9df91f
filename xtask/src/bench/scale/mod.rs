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
use tindra_protocol::fleet;

use self::aliases::{Aliases, Caller, HEARTBEAT};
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
use crate::cluster::{Cluster, Role};

const LOAD_TIMEOUT: Duration = Duration::from_mins(3);
const CALM_WITHIN: Duration = Duration::from_secs(3);
const CHANGES: usize = 3;

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let (sites, nodes) = (bench.flags.sites.into(), usize::from(bench.flags.nodes));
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
    let without_sites = view_bytes(&large)?;
    figures.push("scale/view-bytes-per-node", without_sites / nodes as f64);

    seed::add_sites(&mut large, &bench.programs, sites, |number| {
        match number < BUSY_SITES || bench.flags.run_services {
            true => original.copy(number),
            false => original.with_image(format!("{number} is no image").into()),
        }
    })?;
    large.start_again(Role::Control)?;
    let per_site = |total: f64| total / (sites - 1) as f64;
    figures.push("scale/view-bytes-per-site", per_site(view_bytes(&large)? - without_sites));
    let began = Instant::now();
    large.start_again(Role::Edge)?;
    wait_until_applied(bench, &large, nodes)?;
    figures.push("scale/edge-load-seconds", began.elapsed().as_secs_f64());

    let hosts: Vec<_> = (0..sites).map(|number| seed::site_name(number) + ".localhost").collect();
    let [control, edge] = [Role::Control, Role::Edge].map(|role| process(&large, role));
    let processes = [("control", control?), ("edge", edge?)];
    if bench.flags.run_services {
        return sleepers::measure(bench, &mut large, &hosts, figures);
    }
    idle_costs(&processes, figures);
    change_costs(&large, &processes, figures)?;
    for ((name, group), role) in processes.into_iter().zip([Role::Control, Role::Edge]) {
        let more = group.private_kib()? - process(&small, role)?.private_kib()?;
        figures.push(format!("scale/{name}-kib-per-site"), per_site(more));
    }
    let requests = one_node(bench, &original)
        .and_then(|busy| request_costs(bench, [&small, &busy, &large], &hosts, figures));
    drop(small);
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

/// The busy sites and no others, on one node: what they cost an edge without the cluster's size.
fn one_node(bench: &Bench, original: &Build) -> Result<Cluster> {
    let mut cluster = one_site(bench)?;
    cluster.stop(Role::Edge, Signal::SIGTERM);
    seed::add_sites(&mut cluster, &bench.programs, BUSY_SITES, |number| original.copy(number))?;
    cluster.start_again(Role::Control)?;
    cluster.start_again(Role::Edge)?;
    wait_until_applied(bench, &cluster, 1)?;
    Ok(cluster)
}

fn process(cluster: &Cluster, role: Role) -> Result<Group> {
    cluster.pid(role).map(Group::Only)
}

/// It polls in the name of the edge, which must be stopped.
fn view_bytes(cluster: &Cluster) -> Result<f64> {
    let mut edge = Caller::new(cluster.internal, cluster.data_dir(Role::Edge), fleet::Role::Edge)?;
    let poll = json!({ "seen": 0, "wait_ms": 1000, "report": { "id": "edge" } });
    Ok(edge.post(fleet::VIEW_PATH, &poll)?.len() as f64)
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
fn change_costs(
    cluster: &Cluster,
    processes: &[(&str, Group)],
    figures: &mut Figures,
) -> Result<()> {
    let path = format!("/v1/sites/{}/variables", seed::site_name(BUSY_SITES));
    for number in 0..CHANGES {
        let meters: Vec<_> = processes.iter().map(|(name, group)| (name, group.meter())).collect();
        let began = Instant::now();
        cluster.admin().call("PATCH", &path, &json!({ "NUMBER": number.to_string() }))?;
        figures.push("scale/change-ms", began.elapsed().as_secs_f64() * 1e3);
        for (name, meter) in meters {
            figures.push(format!("scale/{name}-change-ms"), meter.micros() / 1e3);
        }
    }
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
