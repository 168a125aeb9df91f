//! Placement and breakers on real clusters. The ignored tests measure what `docs/performance.md` reports.

use std::{
    collections::BTreeSet,
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};

use crate::{
    harness::{Cluster, Load, Plan, Reply, Request, Site, Tally, scaled, wait_for, wait_until},
    placement_net::{NEAR, Network},
};

/// Answers with its instance's name, and logs whatever `mark` it is given.
pub(crate) const FUNCTION: &str = r#"
let name = "";
export default async (request: Request) => {
  const query = new URL(request.url).searchParams;
  name ||= crypto.randomUUID();
  if (query.has("mark")) console.log(`mark ${query.get("mark")}.`);
  if (query.has("wait")) await new Promise((done) => setTimeout(done, Number(query.get("wait"))));
  let sum = 0;
  for (let n = Number(query.get("work")); n > 0; n--) sum += Math.sqrt(n);
  if (query.has("throw")) throw new Error("a bad deploy");
  if (query.has("crash")) Deno.exit(1);
  return new Response(`${name} ${sum}`, { status: Number(query.get("status") ?? 200) });
};"#;

/// Instances outlast the test, and a loaded machine does not look like a silent node.
fn plan(agents: usize, placement: &str) -> Plan {
    let edge = format!("[placement]\nprobe_timeout = '60s'\n{placement}");
    let agent = "idle_timeout = '1h'\nmetrics_listen = '127.0.0.1:0'".into();
    Plan { agents, edge, agent, ..Plan::default() }
}

fn site() -> Site {
    Site::new().function("probe", "/*", FUNCTION)
}

fn to(cluster: &Cluster, edge: usize) -> impl Fn(&str, &str, &str) -> Request + Clone + use<> {
    let address = cluster.edge_address(edge);
    move |method, site, path| {
        Request::new(address, method, path).header("host", &format!("{site}.localhost"))
    }
}

fn instance(reply: &Reply) -> String {
    reply.ok().split(' ').next().unwrap().into()
}

fn instances(tally: &Tally) -> BTreeSet<String> {
    tally.replies.iter().map(|sample| instance(&sample.reply)).collect()
}

struct Placed {
    site: String,
    instance: String,
    agent: usize,
}

/// Deploys one site after another until there are `enough`.
fn deploy_until(cluster: &Cluster, enough: impl Fn(&[Placed]) -> bool) -> Vec<Placed> {
    let (source, mut placed) = (site(), Vec::new());
    while !enough(&placed) {
        assert!(placed.len() < 50, "the sites are not being spread");
        let site = format!("site-{}", placed.len());
        cluster.deploy(&source, &site);
        let (instance, agents) = cluster.agents_used(|| instance(&cluster.get(&site, "/")));
        assert_eq!(agents.len(), 1);
        placed.push(Placed { agent: agents[0], site, instance });
    }
    placed
}

fn nodes_used(placed: &[Placed]) -> usize {
    BTreeSet::from_iter(placed.iter().map(|site| site.agent)).len()
}

/// Two sites on one node.
fn neighbours(cluster: &Cluster) -> (Placed, Placed) {
    let mut placed = deploy_until(cluster, |placed| nodes_used(placed) < placed.len());
    let last = placed.pop().unwrap();
    (placed.into_iter().find(|site| site.agent == last.agent).unwrap(), last)
}

#[test]
fn a_killed_agent_fails_no_get_repeats_no_post_and_moves_only_its_own_services() {
    let mut cluster = plan(3, "").start();
    let placed = deploy_until(&cluster, |placed| placed.len() >= 5 && nodes_used(placed) >= 2);
    let (victim, send) = (&placed[0], to(&cluster, 0));
    let load = |method: &'static str| {
        let (send, sites) = (send.clone(), placed.len());
        Load::start(3, Duration::from_millis(10), move |n| {
            send(method, &format!("site-{}", n % sites), &format!("/?wait=20&mark={method}-{n}"))
        })
    };
    let (gets, posts) = (load("GET"), load("POST"));
    gets.wait_for_more(30);

    let post = thread::spawn({
        let request = send("POST", &victim.site, "/?wait=25000&mark=held").body("once");
        move || request.send()
    });
    wait_until("the POST to run", || cluster.site_log(&victim.site).contains("mark held."));
    cluster.agents[victim.agent].kill();
    assert_eq!(post.join().unwrap().error(), Some("node_interrupted"));
    gets.wait_for_more(30);
    let (gets, posts) = (gets.finish(), posts.finish());
    gets.assert_clean();
    assert!(
        posts.failures.iter().all(|line| line.ends_with("node_interrupted")),
        "{:?}",
        posts.failures
    );

    for (number, site) in placed.iter().enumerate() {
        let own = gets.replies.iter().filter(|sample| sample.number % placed.len() == number);
        let mut seen = BTreeSet::from_iter(own.map(|sample| instance(&sample.reply)));
        seen.insert(instance(&send("POST", &site.site, "/").send()));
        seen.remove(&site.instance);
        assert_eq!(seen.len(), usize::from(site.agent == victim.agent), "{}", site.site);
    }
    for agent in cluster.agents.iter_mut().filter(|agent| agent.is_running()) {
        agent.stop();
    }
    let logs: String = placed.iter().map(|site| cluster.site_log(&site.site)).collect();
    let runs: Vec<_> =
        logs.lines().filter_map(|line| Some(line.split_once("mark POST-")?.1)).collect();
    assert!(runs.len() >= 10);
    assert_eq!(
        (BTreeSet::from_iter(&runs).len(), logs.matches("mark held.").count()),
        (runs.len(), 1)
    );
}

#[test]
fn a_partitioned_node_is_routed_around_within_two_seconds_and_comes_back() {
    // There will be no way to download it.
    tindra_images::deno(std::env::var_os("TINDRA_DENO").as_deref().map(AsRef::as_ref)).unwrap();
    Network::with(|network| {
        let control = format!("listen = '{NEAR}:0'");
        let edge = "[placement]\nramp = '1ms'\neject_for = '100ms'".into();
        let mut cluster = Plan { control, edge, ..plan(1, "") }.start();
        // The stand-in's instance is running, so the time measured holds no start.
        let near = deploy_until(&cluster, |placed| placed.len() == 1).remove(0);
        let far_side = network.far_side();
        cluster.add_agent("far", "weight = 1000000", &Vec::from_iter(far_side.split(' ')));

        let partition = |_| {
            wait_until("the far node to serve", || {
                instance(&cluster.get(&near.site, "/")) != near.instance
            });
            let load = cluster.load(&near.site, "/");
            network.cut();
            let (cut, reply) = (Instant::now(), cluster.get(&near.site, "/"));
            let took = cut.elapsed();
            assert_eq!(instance(&reply), near.instance);
            cluster.edges[0].wait_for_log("node far is ejected: it is silent");
            assert_eq!(
                instance(&cluster.request(0, "POST", &near.site, "/").send()),
                near.instance
            );
            network.mend();
            load.finish().assert_clean();
            println!("routed around in {took:.2?}");
            took
        };
        // A busy machine can only add to the time, so one that misses it gets more tries.
        let mut times = (0..6).map(partition);
        assert!(times.any(|took| took < scaled(Duration::from_secs(2))));
        wait_until("the far node to be back", || {
            instance(&cluster.get(&near.site, "/")) != near.instance
        });
    });
}

#[test]
fn a_service_with_most_of_the_traffic_spills_and_shrinks_back() {
    let cluster = plan(3, "spill_above = 4\nshrink_after = '1s'").start();
    let ((hot, neighbour), send) = (neighbours(&cluster), to(&cluster, 0));

    let before = cluster.invocations();
    let (sites, request) = ([hot.site.clone(), neighbour.site.clone()], send.clone());
    let load = Load::start(16, Duration::ZERO, move |n| match n % 5 {
        0 => request("GET", &sites[1], "/"),
        _ => request("GET", &sites[0], "/?wait=300"),
    });
    wait_until("the hot site to be on every node", || instances(&load.so_far()).len() == 4);
    let mut tally = load.finish();
    tally.assert_clean();
    let after = cluster.invocations();
    assert!(
        before.iter().zip(&after).all(|(before, after)| after > before),
        "{before:?} {after:?}"
    );
    tally.replies.retain(|sample| sample.number % 5 == 0);
    assert_eq!(instances(&tally), [neighbour.instance.clone()].into());
    wait_until("the hot site to shrink", || {
        (0..40).all(|_| instance(&cluster.get(&hot.site, "/")) == hot.instance)
    });
}

#[test]
fn a_bad_deploy_ejects_no_node_and_is_tried_on_no_other() {
    let cluster = plan(3, "").start();
    let (bad, neighbour) = neighbours(&cluster);
    let ((), used) = cluster.agents_used(|| {
        for trouble in ["status=500", "throw", "crash"] {
            for number in 0..30 {
                let reply = cluster.get(&bad.site, &format!("/?{trouble}&mark=bad-{number}"));
                assert!(reply.status >= 500, "{trouble}: {reply:?}");
            }
        }
    });
    assert_eq!(instance(&cluster.get(&neighbour.site, "/")), neighbour.instance);
    assert_eq!(used, [bad.agent]);
    assert!(!cluster.edges[0].log().contains("ejected"));
}

#[test]
fn traffic_follows_a_shift_an_unreachable_node_is_decommissioned_and_a_dead_region_fails_over() {
    let mut cluster = plan(1, "decommission_after = '1s'").start();
    cluster.add_agent("east-0", "region = 'east'", &[]);
    cluster.settle();
    let Placed { site, instance: local, agent } =
        deploy_until(&cluster, |placed| placed.len() == 1).remove(0);
    assert_eq!(agent, 0);
    let load = cluster.load(&site, "/");
    let serving = |cluster: &Cluster| instance(&cluster.get(&site, "/"));

    let shift = |method| cluster.api(method, "/v1/regions/local/shift");
    assert!(shift("PUT").body(r#"{"to": "east", "percent": 100}"#).send().status < 300);
    let east = wait_for("the shift", || Some(serving(&cluster)).filter(|found| *found != local));
    assert!(cluster.invocations()[1] > 0);
    assert!(shift("DELETE").send().status < 300);
    wait_until("the shift to end", || serving(&cluster) == local);

    // It heartbeats, but the address that it gives hangs up on every caller.
    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let toml = format!("listen = '127.0.0.1:0'\nadvertise = '{}'", rude.local_addr().unwrap());
    thread::spawn(move || rude.incoming().for_each(drop));
    cluster.add_agent("unreachable", &toml, &[]);
    wait_until("the node to be decommissioned", || {
        let status = cluster.status();
        let mut nodes = status["nodes"].as_array().unwrap().iter();
        nodes.any(|node| node["id"] == "unreachable" && node["state"] == "decommissioned")
    });

    cluster.agents[0].kill();
    assert_eq!(serving(&cluster), east);
    load.finish().assert_clean();
}

const SERVICES: usize = 41;
const REQUESTS: usize = 5000;

/// Sends requests through two edges in turn, to sites whose rates fall as 1, 1/2, 1/3 and so on. Gives the
/// share that was not the first request of its instance, and how many instances there were.
fn reuse(order: &str) -> (f64, usize) {
    let cluster = Plan { edges: 2, ..plan(7, &format!("order = '{order}'")) }.start();
    thread::scope(|scope| {
        for first in 0..2 {
            let (cluster, source) = (&cluster, site());
            let sites = (first..SERVICES).step_by(2).map(|site| format!("site-{site}"));
            scope.spawn(move || sites.for_each(|site| _ = cluster.deploy(&source, &site)));
        }
    });
    let turns = (0..SERVICES).flat_map(|site| vec![site; 4 * SERVICES / (site + 1)]);
    let turns: Vec<_> = turns.collect();
    let edges = [to(&cluster, 0), to(&cluster, 1)];
    // A prime stride mixes the sites, and each turn goes through both edges.
    let load = Load::start(4, Duration::ZERO, move |n| {
        edges[n % 2]("GET", &format!("site-{}", turns[n / 2 * 7919 % turns.len()]), "/")
    });
    (0..REQUESTS / 250).for_each(|_| load.wait_for_more(250));
    let tally = load.finish();
    tally.assert_clean();

    let (instances, requests) = (instances(&tally).len(), tally.replies.len());
    let share = 1.0 - instances as f64 / requests as f64;
    println!("{order}: {:.2}% of {requests} requests, {instances} instances", 100.0 * share);
    (share, instances)
}

#[test]
fn two_edges_over_seven_nodes_reuse_instances() {
    let (share, instances) = reuse("rendezvous");
    assert!(share >= 0.99, "{share}");
    assert_eq!(instances, SERVICES);
}

#[test]
#[ignore = "a measurement, which starts nearly 300 instances"]
fn measure_reuse_under_random_placement() {
    assert!(reuse("random").0 < 0.99);
}
