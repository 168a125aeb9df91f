//! What an operator does about a lost token, node or backup, typed as the manual gives it.

use std::{fs, process::Stdio, time::Duration};

use nix::sys::signal::Signal;
use serde_json::Value;
use tindra_net::{Credentials, Endpoint, Pool, body};
use tindra_protocol::{
    fleet::{self, Role},
    link,
};

use crate::{
    cluster::{credentials, site},
    harness::{Cluster, Daemon, Load, Plan, Request, Site, tindra, wait_until},
    operations::up::succeed,
    passwords::as_user,
};

const PAGE: &str = include_str!("../../docs/incidents.md");

/// Runs the commands under one heading, with `value` for the placeholder. It gives what they print.
fn follow(cluster: &Cluster, heading: &str, [placeholder, value]: [&str; 2]) -> String {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let commands = section.lines().filter_map(|line| line.strip_prefix("tindra "));
    let run = |line: &str| {
        let words = line.split(' ').map(|word| if word == placeholder { value } else { word });
        cluster.run(&words.collect::<Vec<_>>())
    };
    commands.map(run).collect()
}

/// A thief with a node's files, who keeps a connection open.
struct Caller {
    runtime: tokio::runtime::Runtime,
    pool: Pool<Endpoint>,
}

impl Caller {
    fn new(stolen: &Credentials, target: &Daemon, role: Role) -> Self {
        let endpoint = Endpoint::from(target.address_of("internal")).secured(stolen, role);
        let pool = Pool::new(endpoint.with_connect_timeout(Duration::from_secs(60)));
        Self { runtime: tokio::runtime::Runtime::new().unwrap(), pool }
    }

    /// Whether the call gets past the check of who is calling.
    fn is_heard(&self, method: &str, path: &str) -> bool {
        let request = http::Request::builder().method(method).uri(path).header("host", "test");
        let response = self.runtime.block_on(self.pool.send(request.body(body::empty()).unwrap()));
        response.is_ok_and(|response| !matches!(response.status().as_u16(), 401 | 403))
    }
}

/// POSTs through the first edge, which no retry could save. Each calls back to the edge.
fn posts(cluster: &Cluster) -> Load {
    let edge = cluster.edge_address(0);
    let post = move |_| Request::new(edge, "POST", "/hello").header("host", "shop.localhost");
    let load = Load::start(2, Duration::from_millis(5), move |number| post(number).body("x"));
    load.wait_for_more(10);
    load
}

fn serving(plan: Plan) -> Cluster {
    // A loaded machine must not look like a node that has hung.
    let cluster = Plan { edge: "[placement]\nprobe_timeout = '60s'".into(), ..plan }.start();
    cluster.deploy(&site("one"), "shop");
    cluster.run(&["env", "set", "SECRET=first", "--site", "shop"]);
    cluster
}

fn master_key(cluster: &Cluster) -> String {
    fs::read_to_string(cluster.controls[0].data_dir().join("master.key")).unwrap()
}

#[test]
fn stolen_nodes_are_removed_and_every_key_is_rotated_under_load_with_no_failed_request() {
    let mut cluster = serving(Plan { edges: 2, agents: 2, ..Plan::default() });
    cluster.run(&["node", "drain", "agent-1", "--wait"]);
    let preview = cluster.deploy_with(&site("next"), "shop", &["--alias", "next"]);
    let password = cluster.api("PUT", "/v1/sites/shop/preview-password");
    assert_eq!(password.body(r#"{"password":"open"}"#).send().status, 204);
    let admitted = as_user(cluster.request(0, "GET", "next--shop", "/page.txt"), "any:open");
    let cookie = admitted.header("set-cookie").unwrap().split(';').next().unwrap();
    let (load, old_key) = (posts(&cluster), master_key(&cluster));
    let running = cluster.agents[0].descendants();

    let (edge, agent) =
        (credentials(&cluster.edges[1], Role::Edge), credentials(&cluster.agents[1], Role::Agent));
    let calls = [
        (Caller::new(&edge, &cluster.controls[0], Role::Control), "POST", fleet::VIEW_PATH),
        (Caller::new(&edge, &cluster.agents[0], Role::Agent), "GET", link::HEALTH_PATH),
        (Caller::new(&agent, &cluster.controls[0], Role::Control), "POST", fleet::HEARTBEAT_PATH),
        (Caller::new(&agent, &cluster.edges[0], Role::Edge), "GET", link::IMAGES_PATH),
    ];
    let heard =
        || calls.iter().filter(|(caller, method, path)| caller.is_heard(method, path)).count();
    assert_eq!(heard(), 4);
    assert!(cluster.refuse(&["node", "remove", "edge-9"]).contains("no node \"edge-9\""));
    cluster.run(&["node", "remove", "agent-1"]);
    wait_until("everyone to refuse the agent", || heard() == 2);

    // It was not removed, but its key is of the old CA.
    let outdated = credentials(&cluster.edges[0], Role::Edge);
    let said = follow(&cluster, "A node", ["NODE", "edge-1"]);
    assert!(said.contains("Rotated the master key, the CA, the cluster key"), "{said}");
    assert_eq!(heard(), 0);
    let outdated = Caller::new(&outdated, &cluster.agents[0], Role::Agent);
    assert!(!outdated.is_heard("GET", link::HEALTH_PATH));
    assert_ne!(master_key(&cluster), old_key);
    let with_cookie = cluster.request(0, "GET", "next--shop", "/page.txt").header("cookie", cookie);
    assert_eq!(with_cookie.send().status, 401, "{preview}");
    assert!(!running.is_empty() && running.iter().all(|instance| instance.is_alive()));

    cluster.run(&["env", "set", "SECRET=second", "--site", "shop"]);
    load.wait_for_more(20);
    load.finish().assert_clean();
    assert_eq!(cluster.get("shop", "/hello").ok(), "one second");
    assert!(!cluster.request(1, "GET", "shop", "/hello").send().text().contains("second"));
    let status = cluster.run(&["fleet", "status"]);
    assert!(!status.contains("edge-1") && !status.contains("agent-1"), "{status}");

    // Their settings still hold join tokens of the old CA.
    cluster.controls[0].restart();
    cluster.agents[0].restart();
    cluster.edges[0].restart();
    cluster.edges.pop();
    cluster.agents.pop();
    cluster.add_edge("edge-1", "");
    cluster.settle();
    for edge in 0..2 {
        assert_eq!(cluster.request(edge, "GET", "shop", "/hello").send().ok(), "one second");
    }
}

#[test]
fn a_rotation_waits_for_a_node_that_is_stopped_and_resumes_after_a_crash() {
    let mut cluster = serving(Plan { edges: 2, ..Plan::default() });
    let load = posts(&cluster);
    let rotation = |cluster: &Cluster| cluster.api("GET", "/v1/rotation").send().json();
    let ca = |cluster: &Cluster| credentials(&cluster.agents[0], Role::Agent).ca_digest();
    let old_ca = ca(&cluster);

    cluster.edges[1].process().signal(Signal::SIGSTOP);
    let mut command = cluster.tindra(&["rotate", "ca"]);
    let mut watcher = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("only the stopped edge to be awaited", || {
        let waiting = &rotation(&cluster)["waiting_for"];
        waiting[0].as_str().is_some_and(|first| first.contains("edge-1")) && waiting[1].is_null()
    });
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    cluster.controls[0].kill();
    load.wait_for_more(20);
    cluster.controls[0].restart();
    assert_eq!(rotation(&cluster)["step"], "distributing");

    cluster.edges[1].process().signal(Signal::SIGCONT);
    wait_until("it to end by itself", || rotation(&cluster).is_null());
    assert_ne!(ca(&cluster), old_ca);
    let old_key = master_key(&cluster);
    follow(&cluster, "A backup", ["", ""]);
    assert_ne!(master_key(&cluster), old_key);
    load.wait_for_more(20);
    load.finish().assert_clean();
    assert_eq!(cluster.request(1, "GET", "shop", "/hello").send().ok(), "one first");
}

#[test]
fn a_restore_does_not_bring_back_a_node_that_was_removed_after_the_backup() {
    let mut cluster = serving(Plan { edges: 2, ..Plan::default() });
    let (shelf, data_dir) = (Site::bare(), cluster.controls[0].data_dir());
    shelf.write("control.toml", cluster.controls[0].settings.to_string());
    let on_store = |words: &str| {
        let mut command = tindra();
        succeed(
            command
                .args(words.split(' '))
                .args(["--config", "control.toml"])
                .current_dir(shelf.path()),
        )
    };
    on_store("backup monday.tar --include-key");
    let stolen = credentials(&cluster.edges[1], Role::Edge);
    cluster.run(&["node", "remove", "edge-1"]);
    assert!(cluster.refuse(&["node", "admit", "edge-1"]).contains("only a restore"));

    let load = posts(&cluster);
    cluster.controls[0].kill();
    fs::remove_dir_all(&data_dir).unwrap();
    assert!(on_store("restore monday.tar").contains("tindra node admit"));
    cluster.controls[0].restart();
    cluster.token = fs::read_to_string(data_dir.join("admin.token")).unwrap().trim().into();
    let calls = [
        (Caller::new(&stolen, &cluster.controls[0], Role::Control), "POST", fleet::RENEW_PATH),
        (Caller::new(&stolen, &cluster.agents[0], Role::Agent), "GET", link::HEALTH_PATH),
    ];
    let is_refused = || !calls.iter().any(|(caller, method, path)| caller.is_heard(method, path));
    assert!(is_refused());
    wait_until("all three to be listed", || {
        cluster.run(&["node", "admit"]).contains("tindra node admit agent-0 edge-0 edge-1")
    });

    let stamp = |cluster: &Cluster| cluster.agents[0].log().matches("Renewed this").count();
    let before = stamp(&cluster);
    let said = cluster.run(&["node", "admit", "agent-0", "edge-0"]);
    assert!(said.ends_with("tindra node admit edge-1\n"), "{said}");
    wait_until("the agent to take the restored trust", || stamp(&cluster) > before);
    wait_until("the change to be served", || {
        _ = cluster.tindra(&["env", "set", "SECRET=second", "--site", "shop"]).output();
        cluster.get("shop", "/hello").ok() == "one second"
    });
    load.finish().assert_clean();
    assert!(is_refused());
    assert!(!cluster.request(1, "GET", "shop", "/hello").send().text().contains("second"));
    cluster.run(&["node", "remove", "edge-1"]);
    assert_eq!(cluster.run(&["node", "admit"]), "No node is waiting\n");
}

#[test]
fn a_join_token_comes_from_a_file_and_cannot_take_a_running_nodes_name() {
    let cluster = Plan { agents: 0, ..Plan::default() }.start();
    let machine = Site::bare().file("token", format!("\u{feff}{}\r\n", cluster.join_token("edge")));
    let join = |name| {
        let mut command = tindra();
        command.args([
            "join",
            "--name",
            name,
            "--control",
            &cluster.controls[0].printed("internal"),
        ]);
        command.arg("--join-token-file").arg(machine.path().join("token"));
        command.arg("--data-dir").arg(machine.data_dir());
        machine.run(command).wait()
    };
    assert!(join("edge-0").only_error().contains("a running edge is named edge-0"));
    assert!(join("spare").status.success());

    // Removing it revokes the token.
    cluster.run(&["node", "remove", "spare"]);
    fs::remove_dir_all(machine.data_dir()).unwrap();
    assert!(join("other").only_error().contains("refused"));
}

#[test]
fn cis_token_publishes_and_prints_no_secret_and_logins_add_up() {
    let cluster = serving(Plan::default());
    for name in ["blog", "wiki"] {
        cluster.run(&["sites", "create", name]);
    }
    let create = |flags: &str| -> Value {
        let words = format!("tokens create ci --json {flags}");
        serde_json::from_str(&cluster.run(&words.split(' ').collect::<Vec<_>>())).unwrap()
    };
    let (ci, reader) =
        (create("--site shop --site blog --scope publish"), create("--site wiki --scope read"));
    let (home, project) = (Site::bare(), site("two"));
    let as_user = |words: &str| {
        let mut command = tindra();
        command.args(words.split(' ')).env("XDG_CONFIG_HOME", home.path());
        let output = command.current_dir(project.path()).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!said.contains("first"), "{said}");
        output.status.success()
    };
    for token in [&ci, &reader] {
        let (api, secret) = (cluster.api_address(), token["secret"].as_str().unwrap());
        assert!(as_user(&format!("login http://{api} --token {secret}")));
    }
    for (words, is_allowed) in [
        ("deploy --prod --site shop", true),
        ("deploy --prod --site blog", true),
        ("deploys --site wiki", true),
        ("deploy --site wiki", false),
        ("env list --site shop", true),
        ("env get SECRET --site shop", false),
        ("env list --json --site shop", false),
        ("env set A=b --site shop", false),
    ] {
        assert_eq!(as_user(words), is_allowed, "{words}");
    }
    assert_eq!(cluster.get("shop", "/hello").ok(), "two first");

    let id = ci["token"]["id"].as_str().unwrap();
    let said = follow(&cluster, "A token", ["TOKEN_ID", id]);
    assert!(
        said.lines().any(|line| line.contains(id) && line.contains("deploy.publish")),
        "{said}"
    );
    assert!(!as_user("deploys --site shop") && as_user("deploys --site wiki"));
}
