//! An edge with several scripted nodes, which can fall silent or die.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use http::{Request, Response};
use parking_lot::Mutex;
use tindra_edge::{ComputeNode, Deploy, Hosts, Member, Placement, Topology};
use tindra_net::{Body, Endpoint, body, serve_link};
use tindra_protocol::{Digest, ErrorCode, MachineSpec, Release, fleet::FleetStats, link};
use tokio::task::{JoinHandle, JoinSet};

use crate::rig::{Reply, Rig, pipe, respond, route};

/// Its release is named for its fleet. It answers as the path says, with its ID by default.
struct Agent {
    member: Member,
    script: Arc<Script>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Script {
    /// The link's path, and the spec, of all but probes.
    asked: Mutex<Vec<(String, MachineSpec)>>,
    /// Invocations wait for good, at the point that their path says.
    stuck: AtomicBool,
    /// Probes do too.
    silent: AtomicBool,
}

impl Agent {
    fn start(rig: &Rig, id: &'static str, fleet: &str) -> Self {
        let endpoint = Endpoint::unix(rig.folder.path().join(id));
        let (listener, script) = (endpoint.listen().unwrap(), Arc::<Script>::default());
        let shared = script.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, script) = (listener.accept().await, shared.clone());
                connections
                    .spawn(serve_link(stream, move |asked| answer(id, script.clone(), asked)));
            }
        });
        let release = Release {
            deno: Digest::of(fleet),
            node: None,
            transformer: None,
            platform: Digest::of(fleet),
        };
        let node = ComputeNode { id: id.into(), endpoint, weight: 1, release };
        Self { member: Member { node, region: "local".into(), fleet: fleet.into() }, script, task }
    }

    fn asked(&self, path: &str) -> Vec<MachineSpec> {
        let asked = self.script.asked.lock();
        asked.iter().filter(|(at, _)| at == path).map(|(_, spec)| spec.clone()).collect()
    }

    fn invoked(&self) -> usize {
        self.asked(link::INVOKE_PATH).len()
    }
}

async fn answer(id: &str, script: Arc<Script>, request: Request<Body>) -> Response<Body> {
    let head = request.into_parts().0;
    let text = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap());
    let (spec, call) = (text("x-tindra-spec"), text("tindra-call"));
    let path = head.uri.path().to_owned();
    script.asked.lock().extend(spec.map(|spec| (path, spec.parse().unwrap())));
    if script.silent.load(SeqCst) {
        return pending().await;
    }
    let Some(call) = call else { return respond(204, &[], "") };
    let call: serde_json::Value = serde_json::from_str(call).unwrap();
    let stalled = |mut response: Response<Body>| {
        let (sender, body) = pipe();
        *response.body_mut() = body::holding(body, sender);
        response
    };
    match (call["url"].as_str().unwrap().rsplit('/').next().unwrap(), script.stuck.load(SeqCst)) {
        ("stream", _) => stalled(respond(200, &[], "")),
        ("head", true) => stalled(respond(200, &[("content-length", "1")], "")),
        ("busy", true) => respond(503, &[("x-tindra-error", "overloaded")], ""),
        (_, true) => pending().await,
        ("crash", _) => respond(502, &[("x-tindra-error", "instance_crashed")], ""),
        ("threw", _) => respond(200, &[("tindra-outcome", r#"{"kind":"error"}"#)], ""),
        _ => respond(200, &[], id),
    }
}

async fn edge(placement: Placement) -> Rig {
    Rig::with(|config| config.placement = placement, |_| pending()).await
}

fn set(rig: &Rig, agents: &[&Agent], shares: &[(&str, u32)]) {
    rig.edge.set_topology(Topology {
        members: agents.iter().map(|agent| agent.member.clone()).collect(),
        shares: shares.iter().map(|&(fleet, share)| (fleet.into(), share)).collect(),
        shifts: Vec::new(),
    });
}

fn publish(rig: &Rig, site: &str, hosts: &Hosts) -> Deploy {
    let mut spec = rig.site(vec![route("f", "/*")], &[]);
    spec.site = site.parse().unwrap();
    let deploy = rig.edge.compile(spec).unwrap();
    rig.edge.publish(hosts, &deploy);
    deploy
}

/// Two nodes with one site between them: its own node, which is stuck, and the other.
async fn pair(placement: Placement) -> (Rig, Deploy, Agent, Agent) {
    let rig = edge(placement).await;
    let (a, b) = (Agent::start(&rig, "a", "blue"), Agent::start(&rig, "b", "blue"));
    set(&rig, &[&a, &b], &[]);
    let deploy = publish(&rig, "site", &Hosts::Any);
    let (home, other) = if rig.get("/").await.text == "a" { (a, b) } else { (b, a) };
    home.script.stuck.store(true, SeqCst);
    (rig, deploy, home, other)
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

fn stats(rig: &Rig, fleet: &str) -> FleetStats {
    rig.edge.traffic().fleets[fleet].clone()
}

#[tokio::test]
async fn each_fleet_runs_its_own_release_and_has_its_own_counts() {
    let rig = edge(Placement::default()).await;
    let (blue, green) = (Agent::start(&rig, "b", "blue"), Agent::start(&rig, "g", "green"));
    set(&rig, &[&blue, &green], &[("blue", 100)]);
    let deploy = publish(&rig, "site", &Hosts::Any);
    rig.edge.load(&deploy, None).await.unwrap();
    assert!(green.asked(link::LOAD_PATH).is_empty());
    rig.edge.load(&deploy, Some("green")).await.unwrap();
    rig.edge.load_on(&deploy, "g").await.unwrap();
    assert_eq!(rig.edge.load_on(&deploy, "x").await.unwrap_err().code, ErrorCode::NoNode);
    assert_eq!([&blue, &green].map(|agent| agent.asked(link::LOAD_PATH).len()), [1, 2]);

    assert_eq!(rig.get("/").await.text, "b");
    set(&rig, &[&blue, &green], &[("green", 100)]);
    for (path, error) in [("/", ""), ("/crash", "instance_crashed"), ("/threw", "function_error")] {
        assert_eq!(rig.get(path).await.error(), error);
    }
    for agent in [&blue, &green] {
        let specs = agent.asked(link::INVOKE_PATH);
        assert!(
            specs
                .iter()
                .all(|spec| Some(spec.base) == agent.member.node.release.base_for(spec.runtime))
        );
    }
    let counts = ["blue", "green"].map(|fleet| stats(&rig, fleet));
    let counts = counts.map(|it| {
        (it.requests, it.site_errors, it.platform_errors, it.latency.iter().sum::<u64>())
    });
    assert_eq!(counts, [(1, 0, 0, 1), (3, 2, 0, 3)]);
    assert_eq!(rig.edge.traffic().hot[0].site.as_str(), "site");

    let stream = rig.open("GET", "/stream", &[], body::empty()).await;
    until(|| stats(&rig, "green").in_flight == 1).await;
    drop(stream);
    until(|| stats(&rig, "green").in_flight == 0).await;
}

#[tokio::test]
async fn a_post_that_was_shed_goes_to_the_next_node() {
    let (rig, _, _home, other) = pair(Placement::default()).await;
    assert_eq!(rig.send("POST", "/busy", &[], "body").await.text, other.member.node.id);
    assert_eq!(stats(&rig, "blue").platform_errors, 1);
}

#[tokio::test]
async fn a_dead_nodes_gets_all_move_and_its_posts_never_do() {
    let (rig, deploy, home, other) = pair(Placement::default()).await;
    // Many more than the retry budget holds.
    let gets = join_all((0..40).map(|_| rig.get("/")));
    let death = async {
        until(|| home.invoked() == 43).await;
        home.task.abort();
    };
    let (gets, head, post, ()) =
        tokio::join!(gets, rig.get("/head"), rig.send("POST", "/", &[], "x"), death);
    let id = &*other.member.node.id;
    assert!(
        gets.iter().chain([&head]).all(|reply| reply.brief() == (200, id)),
        "{gets:?} {head:?}"
    );
    assert_eq!((post.error(), other.invoked()), ("node_interrupted", 41));

    assert_eq!(rig.send("POST", "/", &[], "x").await.text, id);
    rig.edge.load(&deploy, None).await.unwrap();
    assert_eq!(other.asked(link::LOAD_PATH).len(), 1);
}

#[tokio::test]
async fn a_silent_node_gives_up_its_gets_then_its_posts_and_streams_and_is_reported() {
    let soon = Duration::from_secs(2);
    let placement =
        Placement { give_up_after: soon, decommission_after: soon, ..Placement::default() };
    let (rig, _, home, other) = pair(placement).await;
    let stream = rig.open("GET", "/stream", &[], body::empty()).await;
    let silence = async {
        until(|| home.invoked() == 4).await;
        home.script.silent.store(true, SeqCst);
    };
    let (get, post, ()) = tokio::join!(rig.get("/"), rig.send("POST", "/", &[], "x"), silence);
    assert_eq!((get.brief(), post.error()), ((200, &*other.member.node.id), "node_interrupted"));
    assert_eq!(other.invoked(), 1);
    assert!(body::collect(stream.into_body(), 100).await.is_err());
    until(|| rig.edge.traffic().failing == [&*home.member.node.id]).await;

    home.script.silent.store(false, SeqCst);
    until(|| !home.asked(link::LOAD_PATH).is_empty()).await;
    assert!(rig.edge.node_states().iter().all(|state| !state.ejected));
}

#[tokio::test]
async fn a_new_node_is_warmed_with_just_the_services_that_then_move_to_it() {
    let rig = edge(Placement { ramp: Duration::from_millis(1), ..Placement::default() }).await;
    let (old, new) = (Agent::start(&rig, "old", "blue"), Agent::start(&rig, "new", "blue"));
    set(&rig, &[&old], &[]);
    let sites: Vec<_> = (0..30).map(|site| format!("site-{site}")).collect();
    let visit_all = async || -> Vec<Reply> {
        join_all(sites.iter().map(async |site| rig.send("GET", "/", &[("host", site)], "").await))
            .await
    };
    sites.iter().for_each(|site| _ = publish(&rig, site, &Hosts::Named(vec![site.clone()])));
    visit_all().await;

    set(&rig, &[&old, &new], &[]);
    until(|| rig.edge.node_states().iter().all(|state| !state.ramping)).await;
    visit_all().await;
    let (moved, warmed) = (new.asked(link::INVOKE_PATH), || new.asked(link::LOAD_PATH));
    until(|| warmed().len() == moved.len()).await;
    assert!(!moved.is_empty() && moved.iter().all(|spec| warmed().contains(spec)));
}
