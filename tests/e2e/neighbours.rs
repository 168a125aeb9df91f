//! Several sites on one node.

use std::{
    io::{self, PipeWriter},
    thread,
};

use crate::harness::{Cluster, Plan, Site, Streaming, in_microvm, scaled_flag};

const FUNCTION: &str = r#"
    const name = Netlify.env.get("SITE_NAME");
    export default async (request) => {
        const way = new URL(request.url).pathname;
        if (way == "/loop") for (;;);
        if (way == "/heap") for (const kept = [];;) kept.push(new Array(1e5).fill(kept.length));
        if (way == "/slow") await new Promise((resolve) => setTimeout(resolve, 1500));
        if (way != "/hold") return new Response(`${name} ${Date.now()}`);
        return new Response(ReadableStream.from((async function* () {
            yield new TextEncoder().encode("held");
            yield* request.body;
        })()));
    };"#;

fn node(settings: &str, sites: &[&str]) -> Cluster {
    let agent = format!("metrics_listen = '127.0.0.1:0'\n{settings}");
    let cluster = Plan { agent, ..Plan::default() }.start();
    let site = Site::new().function("f", "/*", FUNCTION);
    for name in sites {
        cluster.deploy(&site, name);
    }
    cluster
}

/// Keeps one of `site`'s places until the pipe is dropped.
fn hold(cluster: &Cluster, site: &str) -> (Streaming, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    let mut stream = cluster.request(0, "POST", site, "/hold").body_from(reader).stream();
    stream.read_until("held");
    (stream, writer)
}

#[test]
fn a_runaway_site_fails_alone() {
    let cluster = node(&format!("busy_timeout = '{}'", scaled_flag(4000)), &["wild", "calm"]);
    let calm = cluster.load("calm", "/");
    assert_eq!(cluster.get("wild", "/loop").error(), Some("cpu_limit"));
    // On a slow machine the heap is still filling when the loop is noticed.
    assert!(matches!(cluster.get("wild", "/heap").error(), Some("memory_limit" | "cpu_limit")));
    calm.wait_for_more(2);
    calm.finish().assert_clean();
    assert!(cluster.get("wild", "/").ok().starts_with("wild"));
}

#[test]
fn more_sleeping_sites_than_fit_in_memory_all_wake_at_once_and_answer_as_themselves() {
    let names: Vec<_> =
        (0..if in_microvm() { 4 } else { 12 }).map(|n| format!("site{n}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let cluster = node("node_memory_mib = 1536\nstart_slots = 2\nqueue_timeout = '10m'", &names);
    thread::scope(|scope| {
        let visit = |name| (name, cluster.request(0, "GET", name, "/"));
        let visits: Vec<_> =
            names.iter().cycle().take(5 * names.len()).copied().map(visit).collect();
        let visits: Vec<_> =
            visits.into_iter().map(|(name, visit)| (name, scope.spawn(|| visit.send()))).collect();
        while !visits.iter().all(|(_, visit)| visit.is_finished()) {
            assert!(cluster.agents[0].metric(r#"now{of="reserved_mib"}"#) <= 1536.0);
            thread::sleep(std::time::Duration::from_millis(20));
        }
        for (name, visit) in visits {
            assert!(visit.join().unwrap().ok().starts_with(&format!("{name} ")));
        }
    });
}

#[test]
fn a_flood_is_shed_while_its_neighbour_is_served() {
    let cluster = node("concurrency = 1\nmax_instances = 1\nmax_waiting = 8", &["flood", "calm"]);
    let held = hold(&cluster, "flood");
    thread::scope(|scope| {
        let visits: Vec<_> = (0..10).map(|_| cluster.request(0, "GET", "flood", "/")).collect();
        let visits: Vec<_> = visits.into_iter().map(|visit| scope.spawn(|| visit.send())).collect();
        // One service may have a quarter of the queue.
        crate::harness::wait_until("the shedding", || {
            visits.iter().filter(|visit| visit.is_finished()).count() == 8
        });
        cluster.get("calm", "/").ok();
        drop(held);
        let replies: Vec<_> = visits.into_iter().map(|visit| visit.join().unwrap()).collect();
        let shed = replies.iter().filter(|reply| reply.error() == Some("overloaded"));
        assert_eq!(shed.filter(|reply| reply.header("retry-after").is_some()).count(), 8);
    });
}

/// Whether a quick site that came second runs before a slow one, with memory for one of them at a time.
fn quick_overtakes(order: &str) -> bool {
    let settings = format!(
        "node_memory_mib = 512\nscheduler = '{order}'\nstarvation = '5m'\nqueue_timeout = '10m'"
    );
    let cluster = node(&settings, &["slow", "quick", "holder"]);
    for _ in 0..2 {
        cluster.get("slow", "/slow").ok();
        cluster.get("quick", "/").ok();
    }
    let held = hold(&cluster, "holder");
    thread::scope(|scope| {
        let visits = [("slow", 1.0), ("quick", 2.0)].map(|(site, waiting)| {
            let request = cluster.request(0, "GET", site, "/");
            let visit = scope.spawn(|| request.send().ok());
            cluster.agents[0].wait_for_metric(r#"now{of="waiting_requests"}"#, waiting);
            visit
        });
        drop(held);
        let time = |answer: String| answer.split_once(' ').unwrap().1.parse::<u64>().unwrap();
        let [slow, quick] = visits.map(|visit| time(visit.join().unwrap()));
        quick < slow
    })
}

#[test]
fn funcsched_lets_the_cheap_request_go_first_and_fcfs_does_not() {
    assert_eq!(["funcsched", "fcfs"].map(quick_overtakes), [true, false]);
}
