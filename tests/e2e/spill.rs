//! Measures what spill does for a hot service's neighbour, on nodes that each have a CPU quota.

use std::{
    fs,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    harness::{Cluster, Load, Plan, Request, Site, skip},
    placement::FUNCTION,
};

/// Of each node, and of each instance.
const CPU_MILLIS: u32 = 400;
const SAMPLES: usize = 500;

/// A cgroup with a quota, in either version.
struct Quota(PathBuf);

impl Quota {
    fn new(number: usize) -> Option<Self> {
        let (micros, old) = (CPU_MILLIS * 100, Path::new("/sys/fs/cgroup/cpu"));
        let (root, file) =
            if old.exists() { (old, "cpu.cfs_quota_us") } else { (old.parent()?, "cpu.max") };
        let dir = root.join(format!("spill-{}-{number}", std::process::id()));
        fs::create_dir(&dir).ok()?;
        fs::write(dir.join(file), micros.to_string()).ok().map(|()| Self(dir))
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

/// Returns the node that it runs on.
fn deploy(cluster: &Cluster, name: &str) -> usize {
    cluster.run(&["sites", "create", name]);
    let settings =
        json!({ "limits": { "cpu_millis": CPU_MILLIS, "memory_mib": 512, "connections": 0 } });
    let put = cluster.api("PUT", &format!("/v1/sites/{name}/settings")).body(settings.to_string());
    assert_eq!(put.send().status, 204);
    cluster.deploy(&Site::new().function("probe", "/*", FUNCTION), name);
    cluster.agents_used(|| cluster.get(name, "/").ok()).1[0]
}

#[test]
#[ignore = "a measurement, which needs two idle cores"]
fn measure_a_neighbours_latency_with_and_without_spill() {
    // The hot service can fill two nodes, but not four.
    [4, 2].into_iter().for_each(measure);
}

fn measure(nodes: usize) {
    let Some(quotas) = (0..nodes).map(Quota::new).collect::<Option<Vec<_>>>() else {
        return skip("making cgroups needs root");
    };
    let mut cluster =
        Plan { edges: 3, agents: 0, edge: "[placement]\nramp = '1ms'".into(), ..Plan::default() }
            .start();
    cluster.add_edge("no-spill", "[placement]\nmax_spread = 1");
    for (number, Quota(dir)) in quotas.iter().enumerate() {
        let enter = format!("echo $$ > {}/cgroup.procs && exec \"$@\"", dir.display());
        let settings = "pool_size = 0\nidle_timeout = '1h'\nmetrics_listen = '127.0.0.1:0'";
        cluster.add_agent(&format!("agent-{number}"), settings, &["sh", "-c", &enter, "sh"]);
    }
    cluster.settle();
    let node = deploy(&cluster, "hot");
    let neighbour =
        (0..).map(|n| format!("site-{n}")).find(|name| deploy(&cluster, name) == node).unwrap();

    for (label, edges) in [("no spill", &[3][..]), ("one edge", &[0]), ("three edges", &[0, 1, 2])]
    {
        let addresses: Vec<_> = edges.iter().map(|&edge| cluster.edge_address(edge)).collect();
        let hot = Load::start(4, Duration::from_millis(35), move |n| {
            let address = addresses[n % addresses.len()];
            Request::new(address, "GET", "/?work=3000000").header("host", "hot.localhost")
        });
        sleep(Duration::from_secs(6));
        let time = |_| {
            sleep(Duration::from_millis(fastrand::u64(..20)));
            let began = Instant::now();
            cluster.request(edges[0], "GET", &neighbour, "/").send().ok();
            began.elapsed()
        };
        let mut times: Vec<_> = (0..SAMPLES).map(time).collect();
        times.sort();
        hot.finish().assert_clean();
        println!(
            "{nodes} nodes, {label}: neighbour p50 {:.1?}, p99 {:.1?}",
            times[SAMPLES / 2],
            times[SAMPLES * 99 / 100 - 1]
        );
    }
}
