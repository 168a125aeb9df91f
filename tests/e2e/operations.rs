//! What an operator relies on: metrics, probes, logs, trace context and restarts.

pub(crate) mod formats;
mod requests;
mod restarts;
pub(crate) mod scrape;
pub(crate) mod up;

use std::{fs, net::SocketAddr, time::Duration};

use nix::sys::signal::Signal;
use serde_json::Value;

use self::{scrape::Scrape, up::Up};
use crate::{
    harness::{Load, Plan, Request, Site, wait_until},
    origin_server::OriginServer,
};

const TRACE_ID: &str = "4f1c0de5a77b4c2e9d3a6b8e1f205c79";
const TRACED: &str = r#"export default async (request, context) => {
    console.log("traced\u001b[31m\nin two lines");
    const behind = await context.next(new Request(new URL("/origin/next", request.url), request));
    const fetched = await fetch("ORIGIN/fetch");
    return Response.json({
        function: request.headers.get("traceparent"),
        next: (await behind.json()).headers.traceparent,
        fetch: (await fetched.json()).headers.traceparent,
    });
};"#;

/// The answer of `/readyz`, whose status must agree with it.
#[track_caller]
pub(crate) fn readiness(monitor: SocketAddr) -> String {
    let reply = Request::new(monitor, "GET", "/readyz").send();
    let said = reply.text().trim().to_owned();
    assert_eq!(reply.status, if said == "ready" { 200 } else { 503 }, "{said}");
    said
}

/// Each line must be an object with a time, a level and a message.
#[track_caller]
fn json_lines(log: &str) -> Vec<Value> {
    let read = |line: &str| {
        let object: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
        humantime::parse_rfc3339(object["time"].as_str().unwrap()).unwrap();
        assert!(object["level"].is_string() && object["message"].is_string(), "{line}");
        object
    };
    log.lines().map(read).collect()
}

#[test]
fn one_server_is_measured_traced_logged_and_restarted() {
    let (home, origin) = (Site::bare(), OriginServer::start());
    let site = Site::new()
        .function("traced", "/traced", &TRACED.replace("ORIGIN", &origin.url))
        .file("public/index.html", "home")
        .file("public/_redirects", format!("/origin/* {}/:splat 200", origin.url));
    let up = Up::start(&home);
    up.deploy(&site, &up.token());

    let parent = format!("00-{TRACE_ID}-00f1e2d3c4b5a697-01");
    let traced =
        |path| up.visit("shop.localhost", path).header("traceparent", &parent).send().json();
    let (seen, proxied) = (traced("/traced"), traced("/origin/direct"));
    for found in
        [&seen["function"], &seen["next"], &seen["fetch"], &proxied["headers"]["traceparent"]]
    {
        assert_eq!(found, &parent, "{seen} {proxied}");
    }
    assert_eq!(up.visit("shop.localhost", "/traced").send().json()["fetch"], Value::Null);

    let monitor = up.printed("Metrics on");
    let scrape = Scrape::of(monitor);
    scrape.assert_has_all_that_the_alerts_name();
    scrape.assert_agrees_with_the_manual();
    scrape.assert_promtool_finds_no_fault();
    assert_eq!(scrape.value(r#"tindra_edge_requests_total{status="2xx"}"#), 3.0);
    for series in ["ready", "control_sites", "control_deploys", r#"control_nodes{state="ready"}"#] {
        assert_eq!(scrape.value(&format!("tindra_{series}")), 1.0, "{series}");
    }
    assert!(scrape.value(r#"tindra_control_requests_total{status="2xx"}"#) > 0.0);
    assert!(scrape.value("process_resident_memory_bytes") > 1e6);

    // A mistake in the file stops the restart, and not the server.
    let (edge, file) = (up.printed("Listening on"), home.root().join("up.toml"));
    let load = Load::start(2, Duration::ZERO, move |number| {
        let path = if number % 8 == 0 { "/traced" } else { "/" };
        Request::new(edge, "GET", path).header("host", "shop.localhost")
    });
    let settings = fs::read_to_string(&file).unwrap();
    fs::write(&file, format!("lisen = 1\n{settings}")).unwrap();
    up.process().signal(Signal::SIGUSR2);
    assert!(up.wait_for_log("cannot restart").contains("up.toml:1: unknown key"));
    fs::write(&file, settings).unwrap();
    up.process().signal(Signal::SIGUSR2);
    wait_until("the second start", || up.log().matches("Ready in").count() == 2);
    load.wait_for_more(16);
    load.finish().assert_clean();
    assert_eq!(readiness(monitor), "ready");

    let ended = up.0.stop_with(Signal::SIGTERM);
    assert!(ended.status.success());
    let lines = json_lines(&ended.log);
    assert!(
        !lines.is_empty() && !ended.log.contains("in two lines"),
        "a site's log is its owner's"
    );
}

#[test]
fn each_role_says_whether_it_is_ready_and_a_flood_of_failures_is_counted() {
    const FLOOD: u64 = 60;
    let watched = || "metrics_listen = '127.0.0.1:0'\nlog_format = 'json'\n".to_owned();
    // The edge is to believe at once that its only node has gone.
    let edge = watched() + "view_doubt = '1ms'";
    let mut cluster =
        Plan { control: watched(), edge, agent: watched(), ..Plan::default() }.start();
    for role in [&cluster.controls[0], &cluster.edges[0], &cluster.agents[0]] {
        let monitor = role.address_of("metrics");
        assert_eq!(readiness(monitor), "ready");
        assert_eq!(Request::new(monitor, "GET", "/healthz").send().ok(), "ok\n");
        assert_eq!(Request::new(monitor, "GET", "/").send().status, 404);
    }
    let agent = cluster.agents[0].address_of("metrics");
    cluster.deploy(&crate::cluster::site("one"), "shop");
    assert!(cluster.api("PUT", "/v1/nodes/agent-0/decommission").send().status < 300);
    wait_until("the agent to hear", || {
        readiness(agent) == "not ready: the agent is decommissioned"
    });
    for _ in 0..FLOOD {
        assert_eq!(cluster.get("shop", "/hello").status, 503);
    }

    // An edge that has a view serves without its control plane, and an agent's next run waits for one.
    json_lines(&cluster.controls[0].stop().log);
    let edge = cluster.edges[0].address_of("metrics");
    let failures = r#"tindra_member_failed_calls_total{role="edge"}"#;
    wait_until("a poll to fail", || Scrape::of(edge).value(failures) > 0.0);
    assert_eq!(readiness(edge), "ready");
    json_lines(&cluster.agents[0].kill().log);
    cluster.agents[0].restart();
    let agent = cluster.agents[0].address_of("metrics");
    assert_eq!(readiness(agent), "not ready: the agent has not registered");
    cluster.agents[0].kill();

    let lines = json_lines(&cluster.edges[0].stop().log);
    let written = lines.iter().filter(|line| line["site"] == "shop").count() as u64;
    let counted: u64 = lines.iter().filter_map(|line| line["repeats"].as_u64()).sum();
    assert!(counted > 0 && written + counted == FLOOD, "{written} and {counted}: {lines:#?}");

    fs::remove_dir_all(cluster.edges[0].data_dir().join("state")).unwrap();
    cluster.edges[0].settings.insert("metrics_listen".into(), edge.to_string().into());
    cluster.edges[0].launch();
    cluster.edges[0].wait_for_log("cannot follow the view");
    wait_until("the edge to say why", || readiness(edge) == "not ready: the edge has no view");
}
