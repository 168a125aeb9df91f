//! A cluster of real processes: joining, roles, renewal, leaving, and life without the control plane.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use tindra_net::{Credentials, Endpoint, Pool, body};
use tindra_protocol::{
    fleet::{self, Role},
    link,
};

use crate::harness::{Cluster, Daemon, Load, Plan, Request, Site, scaled_flag, tindra, wait_until};

/// Its function needs the edge for its image, its variables and the page.
pub(crate) fn site(page: &str) -> Site {
    let source = r#"export default async (_, context) => {
        const page = await context.next(new Request(new URL("/page.txt", context.url)));
        return new Response(`${await page.text()} ${Netlify.env.get("SECRET") ?? context.site.name}`);
    };"#;
    Site::new().file("public/page.txt", page).function("hello", "/hello", source)
}

/// A node's stored certificate and key.
fn key_file(node: &Daemon, role: Role) -> Value {
    serde_json::from_slice(&fs::read(node.data_dir().join(format!("keys/{role}.json"))).unwrap())
        .unwrap()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn with_the_control_plane_down_traffic_goes_on_even_across_restarts() {
    const SECRET: &str = "correct-horse-battery";
    let mut cluster = Cluster::start(1);
    cluster.deploy(&site("one"), "shop");
    let set = cluster.api("PATCH", "/v1/sites/shop/variables");
    assert!(set.body(json!({ "SECRET": SECRET }).to_string()).send().status < 300);
    cluster.deploy(&site("two"), "shop");
    let expected = format!("two {SECRET}");

    let load = cluster.load("shop", "/hello");
    cluster.controls[0].kill();
    cluster.edges[0].wait_for_log("cannot follow the view");
    cluster.agents[0].wait_for_log("cannot send a heartbeat");
    load.wait_for_more(20);
    let tally = load.finish();
    tally.assert_clean();
    assert!(tally.replies.iter().all(|sample| sample.reply.text() == expected));

    cluster.edges[0].kill();
    cluster.edges[0].restart();
    assert_eq!(cluster.get("shop", "/page.txt").ok(), "two");
    assert_eq!(cluster.get("shop", "/hello").ok(), expected);
    for file in files_under(&cluster.edges[0].data_dir()) {
        let bytes = if file.metadata().unwrap().len() < 1 << 20 {
            fs::read(&file).unwrap()
        } else {
            Vec::new()
        };
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{file:?} holds a variable");
    }

    // With its images gone too, the agent must get all of the service from the restarted edge.
    cluster.agents[0].stop();
    fs::remove_dir_all(cluster.agents[0].data_dir().join("agent")).unwrap();
    cluster.agents[0].restart();
    assert_eq!(cluster.get("shop", "/hello").ok(), expected);

    cluster.controls[0].restart();
    cluster.settle();
    cluster.deploy(&site("three"), "shop");
    assert_eq!(cluster.get("shop", "/hello").ok(), format!("three {SECRET}"));
}

/// What a thief gets from a node's disk. They ignore what the node was told of removals.
pub(crate) fn credentials(node: &Daemon, role: Role) -> Credentials {
    let key_file = key_file(node, role);
    let pem = |path| key_file.pointer(path).unwrap().as_str().unwrap();
    let (ca, certificate) = (pem("/issued/ca"), pem("/issued/certificate"));
    Credentials::from_pem(ca, certificate, pem("/key"), &fleet::Trust::default()).unwrap()
}

#[test]
fn each_port_answers_only_the_roles_that_may_call_it() {
    let cluster = Cluster::start(1);
    let (edge, agent) =
        (credentials(&cluster.edges[0], Role::Edge), credentials(&cluster.agents[0], Role::Agent));
    let address = |role| match role {
        Role::Control => cluster.controls[0].address_of("internal"),
        Role::Edge => cluster.edges[0].address_of("internal"),
        Role::Agent => cluster.agents[0].address_of("internal"),
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // `None` if the connection is refused.
    let status = |endpoint: Endpoint, method: &str, path: &str| {
        let request = http::Request::builder().method(method).uri(path).header("host", "test");
        let pool = Pool::new(endpoint.with_connect_timeout(Duration::from_secs(60)));
        let response = runtime.block_on(pool.send(request.body(body::empty()).unwrap()));
        response.ok().map(|response| response.status().as_u16())
    };
    let to = |role, from| Endpoint::from(address(role)).secured(from, role);

    assert_eq!(status(to(Role::Agent, &edge), "GET", link::HEALTH_PATH), Some(204));
    assert_eq!(status(to(Role::Agent, &agent), "GET", link::HEALTH_PATH), None);

    let platform = cluster.status()["nodes"][0]["platform"].as_str().unwrap().to_owned();
    let image = format!("{}{platform}", link::IMAGES_PATH);
    assert_eq!(status(to(Role::Edge, &agent), "GET", &image), Some(200));
    assert_eq!(status(to(Role::Edge, &edge), "GET", &image), None);
    assert_eq!(status(to(Role::Edge, &agent), "POST", fleet::LOAD_PATH), Some(404));

    assert_eq!(status(to(Role::Control, &agent), "POST", fleet::VIEW_PATH), Some(403));
    assert_eq!(status(to(Role::Control, &edge), "POST", fleet::HEARTBEAT_PATH), Some(403));
    let stranger = Endpoint::from(address(Role::Control)).pinned(edge.ca_digest());
    assert_eq!(status(stranger, "POST", fleet::VIEW_PATH), Some(403));

    let agent_as_control = Endpoint::from(address(Role::Agent)).secured(&edge, Role::Control);
    assert_eq!(status(agent_as_control, "GET", link::HEALTH_PATH), None);
    for role in [Role::Control, Role::Edge, Role::Agent] {
        assert!(
            Request::new(address(role), "GET", link::HEALTH_PATH).try_stream().is_err(),
            "{role}"
        );
    }
}

#[test]
fn certificates_renew_themselves_while_traffic_flows() {
    let control = format!("[timing]\ncertificate = '{}'", scaled_flag(21_000));
    let mut cluster = Plan { control, ..Plan::default() }.start();
    let both = |cluster: &Cluster| {
        [key_file(&cluster.edges[0], Role::Edge), key_file(&cluster.agents[0], Role::Agent)]
    };
    let first = both(&cluster);
    cluster.deploy(&site("one"), "shop");

    let load = cluster.load("shop", "/hello");
    let expiry = first
        .iter()
        .map(|key_file| key_file["issued"]["expires_at"].as_u64().unwrap())
        .max()
        .unwrap();
    wait_until("the first certificates to expire", || tindra_net::unix_millis() > expiry + 1000);
    load.finish().assert_clean();
    assert!(first.iter().zip(both(&cluster)).all(|(first, now)| first["key"] != now["key"]));

    // Every link needs a new handshake: with the edge's stored certificate, and the others' live ones.
    cluster.edges[0].settings.remove("join_token");
    cluster.edges[0].restart();
    cluster.deploy(&site("two"), "shop");
    assert_eq!(cluster.get("shop", "/hello").ok(), "two shop");
}

#[test]
fn an_agent_that_is_told_to_stop_leaves_the_view_and_loses_no_request() {
    // A loaded machine must not look like a node that has hung.
    let edge = "[placement]\nprobe_timeout = '60s'".into();
    let agent = "metrics_listen = '127.0.0.1:0'".into();
    let mut cluster = Plan { agents: 2, edge, agent, ..Plan::default() }.start();
    let source = r#"export default async (request) => {
        console.log("ran " + await request.text());
        await new Promise((resolve) => setTimeout(resolve, 100));
        return new Response(Netlify.env.get("DENO_REGION"));
    };"#;
    cluster.deploy(&Site::new().function("order", "/order", source), "shop");
    let edge = cluster.edge_address(0);
    let order = move |number: usize| {
        Request::new(edge, "POST", "/order")
            .header("host", "shop.localhost")
            .body(format!("{number}."))
    };
    let load = Load::start(3, Duration::from_millis(5), order);
    let busy = crate::harness::wait_for("an agent to run the function", || {
        cluster.invocations().iter().position(|&count| count > 0)
    });

    cluster.agents[busy].stop();
    assert_eq!(cluster.status()["nodes"].as_array().unwrap().len(), 1);
    load.wait_for_more(10);
    let tally = load.finish();
    tally.assert_clean();
    cluster.agents[1 - busy].stop();
    let logs = cluster.site_log("shop");
    for sample in &tally.replies {
        assert_eq!(sample.reply.text(), "local");
        assert_eq!(logs.matches(&format!("ran {}.", sample.number)).count(), 1, "{logs}");
    }
}

#[test]
fn a_machine_joins_with_one_command_and_only_with_a_good_token() {
    let cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    let (machine, control) = (Site::bare(), cluster.controls[0].printed("internal"));
    let command = |words: &[&str]| {
        let mut command = tindra();
        command.args(words).arg("--data-dir").arg(machine.data_dir());
        command
    };
    let refusal = |verb, token: &str| {
        let words = [verb, "--control", &control, "--join-timeout", "0s", "--join-token", token];
        machine.run(command(&words)).wait().only_error().to_owned()
    };
    let token = cluster.run(&["join-token", "edge"]);
    let expiring: Value =
        serde_json::from_str(&cluster.run(&["join-token", "edge", "--ttl", "1s", "--json"]))
            .unwrap();
    let good: fleet::JoinToken = token.parse().unwrap();
    let altered = |change: fn(&mut fleet::JoinToken)| {
        let mut token = good.clone();
        change(&mut token);
        token.to_string()
    };

    assert!(machine.run(command(&["edge"])).wait().only_error().contains("--join-token"));
    assert!(refusal("agent", &token).contains("is for an edge"));
    assert!(refusal("join", &altered(|token| token.secret.push('x'))).contains("refused"));
    assert!(refusal("join", &altered(|token| token.role = Role::Agent)).contains("refused"));
    let other_ca = altered(|token| token.ca = tindra_protocol::Digest::of("another"));
    assert!(refusal("join", &other_ca).contains("UnknownIssuer"));
    wait_until("the token to expire", || {
        Some(tindra_net::unix_millis()) > expiring["expires_at"].as_u64()
    });
    assert!(refusal("join", expiring["token"].as_str().unwrap()).contains("refused"));

    let joined =
        machine.run(command(&["join", "--control", &control, "--join-token", &token])).wait();
    assert!(joined.status.success(), "{}", joined.log);
    let mode =
        fs::metadata(machine.data_dir().join("keys/edge.json")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
    let edge = machine.run(command(&["edge", "--listen", "0"]));
    let line: Value = serde_json::from_str(&edge.wait_for_log("\"internal\"")).unwrap();
    wait_until("the edge to be listed", || cluster.status()["edges"][0]["id"] == line["name"]);
}

#[test]
fn an_agent_stops_at_a_bad_setting_and_never_falls_back_to_another_isolation() {
    let cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    let failure = |toml| cluster.spawn_agent("agent", toml, &[]).wait().only_error().to_owned();
    let error = failure("isolation = 'firecracker'\nkernel = 'no-such-kernel'");
    assert!(error.contains("cannot use Firecracker isolation"), "{error}");
    let error = failure("isolation = 'auto'");
    assert!(error.contains("agent.toml:") && error.contains("firecracker, process"), "{error}");
    assert_eq!(cluster.status()["nodes"], json!([]));
}
