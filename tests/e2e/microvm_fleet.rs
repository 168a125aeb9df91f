//! An edge, a control plane and a Firecracker agent, together.

use serde_json::json;

use crate::{
    cluster::site,
    harness::{Plan, in_microvm, scaled_flag, wait_for},
};

#[test]
#[ignore = "needs a microVM; the lab runs it"]
fn a_deployed_site_runs_in_a_microvm_and_is_restored_with_the_control_plane_down() {
    assert!(in_microvm(), "set TINDRA_TEST_ISOLATION=firecracker");
    let agent = format!("idle_timeout = '{}'\nmetrics_listen = '127.0.0.1:0'", scaled_flag(1000));
    let mut cluster = Plan { agent, ..Plan::default() }.start();
    let created =
        cluster.api("POST", "/v1/sites").body(json!({ "name": "shop" }).to_string()).send();
    let settings = cluster.api("PUT", "/v1/sites/shop/settings");
    let set = settings.body(json!({ "server_timing": true }).to_string()).send();
    assert!(created.status < 300 && set.status < 300, "{} {}", created.text(), set.text());

    cluster.deploy(&site("one"), "shop");
    assert_eq!(cluster.get("shop", "/hello").ok(), "one shop");
    let processes = cluster.agents[0].descendants();
    assert!(
        processes.iter().any(|process| process.name.starts_with("firecracker")),
        "{processes:?}"
    );
    assert!(processes.iter().all(|process| process.name != "deno"), "{processes:?}");

    cluster.controls[0].kill();
    cluster.edges[0].restart();
    let metrics = cluster.agents[0].address_of("metrics");
    let restored = wait_for("a restored instance", || {
        let text = crate::harness::Request::new(metrics, "GET", "/metrics").send().ok();
        let idle = text.lines().any(|line| line.ends_with(r#"{of="instances"} 0"#));
        idle.then(|| cluster.get("shop", "/hello")).filter(|reply| reply.start_kind() == "restored")
    });
    assert_eq!(restored.ok(), "one shop");
}
