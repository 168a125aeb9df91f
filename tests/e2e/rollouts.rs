//! Replacing a fleet of real processes while it serves.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Stdio,
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Load, Plan, Process, Request, Site, isolation, scaled_flag, tindra, wait_for,
    wait_until,
};

/// It reports often, and takes no node on a busy machine for a dead one.
const EDGE: &str = "poll_wait = '200ms'\n[placement]\nprobe_timeout = '60s'";
const HELLO: &str = r#"export default () => new Response("hello");"#;
/// A response that never ends.
const STREAM: &str = r#"export default () => new Response(new ReadableStream({
  start: (stream) => stream.enqueue(new TextEncoder().encode("open")),
}));"#;

/// A cluster whose agents all belong to the local provider.
struct Rig {
    // First, so that the agents stop while the control plane can hear them.
    nodes: Nodes,
    cluster: Cluster,
}

struct Nodes(Site);

impl Nodes {
    fn dir(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    /// Writes `agent.toml` in `folder`.
    fn settings(&self, folder: &str, more: &str) {
        let (isolation, timeout) = (isolation(), scaled_flag(60_000));
        let mut settings: toml::Table = format!(
            "isolation = '{isolation}'\npool_size = 0\nleave_delay = '200ms'\n\
             busy_timeout = '{timeout}'\nload_timeout = '{timeout}'\nno_shedding = true"
        )
        .parse()
        .unwrap();
        settings.extend(more.parse::<toml::Table>().unwrap());
        self.0.write(&format!("{folder}/agent.toml"), settings.to_string());
    }

    fn agents(&self, fleet: &str) -> Vec<Process> {
        let folder = format!("\0agent\0{}", self.dir().display());
        let fleet = format!("\0--fleet\0{fleet}\0");
        let ours = |process: &Process| {
            let line =
                fs::read_to_string(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
            line.contains(&folder) && line.contains(&fleet)
        };
        let all: Vec<_> = Process::all().into_iter().filter(ours).collect();
        // A child looks like its parent until it runs its own program.
        all.iter()
            .filter(|child| all.iter().all(|other| other.pid != child.parent))
            .cloned()
            .collect()
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        _ = tindra().args(["fleet", "local", "--stop-all"]).arg(self.dir()).status();
    }
}

impl Rig {
    fn start(agents: usize, edges: usize, rollout: &str) -> Self {
        let nodes = Nodes(Site::new());
        nodes.settings(".", "");
        let provider = json!([tindra().get_program().to_str(), "fleet", "local", nodes.dir()]);
        let control = format!(
            "[timing]\nlease = '{}'\n[rollout]\nprovider = {provider}\nsteps = [50, 100]\nhold = '500ms'\n{rollout}",
            scaled_flag(4000),
        );
        let edge = EDGE.into();
        let mut cluster = Plan { agents: 0, edges: 0, control, edge, ..Plan::default() }.start();

        let mut blue = tindra();
        blue.args(["fleet", "local"]).arg(nodes.dir()).args(["blue", "local", &agents.to_string()]);
        blue.env("TINDRA_JOIN_TOKEN", cluster.join_token("agent"));
        assert!(
            blue.env("TINDRA_CONTROL", cluster.controls[0].printed("internal"))
                .status()
                .unwrap()
                .success()
        );
        wait_until("blue to register", || {
            cluster.status()["nodes"].as_array().unwrap().len() == agents
        });
        for number in 0..edges {
            cluster.add_edge(&format!("edge-{number}"), "");
        }
        cluster.settle();
        Self { nodes, cluster }
    }

    fn serving(self, source: &str) -> Self {
        self.cluster.deploy(&Site::new().function("all", "/*", source), "shop");
        self
    }

    /// A command's exit code, and the JSON that it printed.
    fn fleet(&self, words: &str) -> (i32, Value) {
        let mut command = self.cluster.tindra(&["fleet"]);
        let output = command.args(words.split(' ')).arg("--json").output().unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    fn wait_for_watching(&self) {
        wait_until("green to get its share", || {
            let rollout = &self.cluster.api("GET", "/v1/fleets").send().json()["rollout"];
            assert!(rollout["failure"].is_null(), "{rollout}");
            rollout["phase"] == "watching"
        });
    }

    /// Only this fleet has traffic, nodes or processes.
    #[track_caller]
    fn assert_alone(&self, fleet: &str, count: usize, gone: &str) {
        let status = self.fleet("status").1;
        assert_eq!(status["shares"], json!({ fleet: 100 }));
        let nodes = status["nodes"].as_array().unwrap();
        let ready = |node: &&Value| node["fleet"] == fleet && node["state"] == "ready";
        assert_eq!(nodes.iter().filter(ready).count(), count, "{status}");
        assert_eq!((self.nodes.agents(fleet).len(), self.nodes.agents(gone).len()), (count, 0));
    }

    #[track_caller]
    fn assert_undone(&self, words: &str, reason: &str) -> Value {
        let (code, rollout) = self.fleet(words);
        let rollout = rollout.get("rollout").unwrap_or(&rollout).clone();
        assert!(code == 1 && rollout["phase"] == "rolled_back", "{rollout}");
        assert!(rollout["failure"].as_str().unwrap().contains(reason), "{rollout}");
        self.assert_alone("blue", 1, rollout["to"].as_str().unwrap());
        rollout
    }
}

/// The failure of a client command.
fn refusal(cluster: &Cluster, words: &str) -> String {
    let output = cluster.tindra(&words.split(' ').collect::<Vec<_>>()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "tindra {words}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_roll_replaces_every_node_and_the_runtime_image_and_loses_no_request() {
    let rig = Rig::start(2, 2, "slow_above = '1m'").serving(HELLO);
    let addresses = [0, 1].map(|edge| rig.cluster.edge_address(edge));
    // POSTs, which no retry could save.
    let load = Load::start(2, Duration::from_millis(20), move |number| {
        Request::new(addresses[number % 2], "POST", "/").header("host", "shop.localhost").body("x")
    });
    load.wait_for_more(50);

    // One more byte makes it another Deno, and so another runtime image.
    let (deno, given) = (rig.nodes.dir().join("deno"), std::env::var_os("TINDRA_DENO"));
    fs::copy(tindra_images::deno(given.as_deref().map(AsRef::as_ref)).unwrap(), &deno).unwrap();
    fs::File::options().append(true).open(&deno).unwrap().write_all(&[0]).unwrap();
    // With a cache of its own, which goes when the test does.
    let (cache, program) = (rig.nodes.dir().join("cache"), tindra().get_program().to_owned());
    let script = format!(
        "#!/bin/sh\nexport TINDRA_CACHE_DIR={cache:?}\nexec {program:?} \"$@\" --deno {deno:?}\n"
    );
    rig.nodes.0.write("releases/next/tindra", script);
    let executable = fs::Permissions::from_mode(0o755);
    fs::set_permissions(rig.nodes.dir().join("releases/next/tindra"), executable).unwrap();
    let runtime = || rig.cluster.status()["nodes"][0]["runtime"].clone();
    let before = runtime();

    let (code, rollout) = rig.fleet("roll --wait --release next");
    assert!(code == 0 && rollout["phase"] == "done", "{rollout}");
    for event in
        ["answered an invocation of shop", "Hot services loaded on fleet-1: 1", "Sending 50%"]
    {
        assert!(rollout["events"].to_string().contains(event), "{rollout}");
    }
    rig.assert_alone("fleet-1", 2, "blue");
    assert_ne!(runtime(), before);
    load.wait_for_more(20);
    load.finish().assert_clean();

    assert!(refusal(&rig.cluster, "fleet abort").contains("already retired blue"));
    assert!(refusal(&rig.cluster, "fleet roll --to fleet-1").contains("is the fleet that serves"));
    assert!(rig.cluster.run(&["fleet", "status"]).contains("fleet-1  100%     fleet-1-local-0"));
}

#[test]
fn a_green_fleet_that_cannot_start_or_run_a_function_never_gets_a_request() {
    let rig = Rig::start(1, 1, "").serving(HELLO);
    let load = rig.cluster.load("shop", "/");
    rig.nodes.settings("releases/misspelt", "pool_sise = 1");
    rig.assert_undone("roll --wait --release misspelt", "pool_sise");
    rig.nodes.settings("releases/hasty", "load_timeout = '1ms'\nstart_timeout = '1ms'");
    let rollout = rig.assert_undone("roll --wait --release hasty", "failed its check");
    assert!(!rollout["events"].to_string().contains("Sending"), "{rollout}");
    load.finish().assert_clean();
}

#[test]
fn a_green_fleet_that_is_slow_or_dies_or_is_aborted_is_undone_and_loses_no_request() {
    // Only the release `slow` may reach this server, which makes it the slow one.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
        }
    });
    let source = format!(
        r#"let reached: Promise<boolean>;
        export default async () => {{
          reached ??= fetch("http://{address}/").then((response) => response.status === 204, () => false);
          if (await reached) await new Promise((resolve) => setTimeout(resolve, 2100));
          return new Response("hello");
        }};"#
    );
    let rig = Rig::start(1, 1, "slow_above = '2s'").serving(&source);
    let edge = rig.cluster.edge_address(0);
    let load = Load::start(8, Duration::from_millis(100), move |_| {
        Request::new(edge, "GET", "/").header("host", "shop.localhost")
    });
    load.wait_for_more(100);

    rig.nodes.settings("releases/slow", "allow_egress = ['127.0.0.1/32']");
    rig.assert_undone("roll --wait --release slow --hold 5s", "took over 2000 ms on green");

    assert_eq!(rig.fleet("roll --hold 1h").0, 0);
    rig.wait_for_watching();
    load.wait_for_more(20);
    assert!(refusal(&rig.cluster, "fleet roll").contains("rollout 2 is still watching"));
    assert_eq!(rig.fleet("abort").1["share"], 0);
    rig.assert_undone("status --wait", "aborted by first admin");

    assert_eq!(rig.fleet("roll --hold 1h").0, 0);
    rig.wait_for_watching();
    load.wait_for_more(20);
    rig.nodes.agents("fleet-3")[0].signal(Signal::SIGKILL);
    rig.assert_undone("status --wait", "green");
    load.wait_for_more(20);
    load.finish().assert_clean();
}

#[test]
fn a_roll_resumes_each_time_the_control_plane_is_killed() {
    let mut rig = Rig::start(1, 1, "slow_above = '1m'").serving(HELLO);
    let load = rig.cluster.load("shop", "/");
    let mut roll =
        rig.cluster.tindra(&["fleet", "roll", "--wait", "--hold", "2s", "--retry-for", "10m"]);
    let mut roll = roll.stdout(Stdio::null()).spawn().unwrap();

    // First while green starts, and then while it has a share.
    let green = wait_for("green's process", || rig.nodes.agents("fleet-1").pop());
    rig.cluster.controls[0].crash();
    rig.cluster.controls[0].restart();
    rig.wait_for_watching();
    rig.cluster.controls[0].crash();
    load.wait_for_more(50);
    rig.cluster.controls[0].restart();

    assert!(roll.wait().unwrap().success());
    rig.assert_alone("fleet-1", 1, "blue");
    assert_eq!(rig.nodes.agents("fleet-1")[0].pid, green.pid);
    load.wait_for_more(20);
    load.finish().assert_clean();
}

#[test]
fn an_operators_command_gets_plain_arguments_and_blue_outlasts_its_streams() {
    let folder = Site::new().file(
        "scale",
        "#!/bin/sh\nprintf '[%s]' \"$@\" \"${TINDRA_JOIN_TOKEN:+token}\" >>\"$0.log\"\n",
    );
    let (script, log) = (folder.path().join("scale"), folder.path().join("scale.log"));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let control = format!(
        "[rollout]\nprovider = {}\nsteps = [100]\nhold = '200ms'",
        json!([script, "two words"])
    );
    let mut cluster = Plan { control, edge: EDGE.into(), ..Plan::default() }.start();
    cluster.deploy(&Site::new().function("all", "/*", STREAM), "shop");
    let mut stream = cluster.request(0, "GET", "shop", "/").stream();
    stream.read_until("open");

    for (flags, problem) in [
        ("--steps 50,20", "rise to 100"),
        ("--nodes 0", "from 1 to 1000"),
        ("--release=-x", "hyphen"),
        ("--to Green", "cannot name a fleet"),
    ] {
        assert!(refusal(&cluster, &format!("fleet roll {flags}")).contains(problem), "{flags}");
    }
    cluster.run(&["fleet", "roll", "--to", "green", "--release", "image $(v2); *"]);
    let started = "[two words][green][local][1][image $(v2); *][token]";
    wait_until("the provider to run", || {
        fs::read_to_string(&log).is_ok_and(|text| text == started)
    });
    cluster.add_agent("new", "fleet = 'green'", &[]);

    let rollout = |cluster: &Cluster| cluster.api("GET", "/v1/rollouts/1").send().json();
    wait_until("blue to drain", || rollout(&cluster)["phase"] == "draining");
    let heard = |cluster: &Cluster| cluster.status()["nodes"][0]["seen_at"].as_u64().unwrap();
    for _ in 0..3 {
        let last = heard(&cluster);
        wait_until("a heartbeat", || heard(&cluster) > last);
    }
    assert!(rollout(&cluster)["phase"] == "draining" && rollout(&cluster)["share"] == 100);
    drop(stream);
    cluster.run(&["fleet", "status", "--wait"]);
    assert_eq!(
        fs::read_to_string(&log).unwrap(),
        format!("{started}[two words][default][local][0][]")
    );
}

#[test]
fn a_roll_outlasts_an_edge_that_leaves_and_an_agent_added_afterwards_serves() {
    let control = "[rollout]\nprovider = ['true']\nsteps = [50, 100]\nhold = '1s'\nconfirm_timeout = '5s'\nslow_above = '1m'".into();
    let mut cluster = Plan { edges: 2, control, edge: EDGE.into(), ..Plan::default() }.start();
    cluster.deploy(&Site::new().function("all", "/*", HELLO), "shop");
    cluster.run(&["fleet", "roll", "--to", "green"]);
    cluster.add_agent("new", "fleet = 'green'", &[]);
    let rollout = |cluster: &Cluster| cluster.api("GET", "/v1/rollouts/1").send().json();
    wait_until("green to get its share", || rollout(&cluster)["phase"] == "watching");
    cluster.edges[1].stop();

    // The provider did not start blue, and so has not stopped it.
    let status = cluster.run(&["fleet", "status", "--wait"]);
    assert!(
        status.contains("stop them yourself: agent-0") && !status.contains("has stopped"),
        "{status}"
    );

    cluster.add_agent("later", "", &[]);
    cluster.add_agent("stray", "fleet = 'default'", &[]);
    cluster.settle();
    let status = cluster.run(&["fleet", "status"]);
    assert!(status.lines().any(|row| row.contains("stray") && row.contains("standby")), "{status}");
    cluster.run(&["node", "drain", "new", "--wait"]);
    assert_eq!(cluster.get("shop", "/").ok(), "hello");
}

#[test]
fn a_drained_node_gets_nothing_new_until_it_is_resumed() {
    let mut cluster = Cluster::start(1);
    cluster.deploy(&Site::new().function("all", "/*", HELLO), "shop");
    assert!(refusal(&cluster, "node drain agent-0").contains("the only node that serves"));
    assert!(refusal(&cluster, "node drain agent-9").contains("no node \"agent-9\""));
    assert!(refusal(&cluster, "fleet roll").contains("has no provider"));
    cluster.add_agent("agent-1", "", &[]);
    cluster.settle();

    let load = cluster.load("shop", "/");
    assert_eq!(cluster.run(&["node", "drain", "agent-0", "--wait"]).trim(), "agent-0 is drained");
    load.wait_for_more(20);
    load.finish().assert_clean();
    cluster.run(&["node", "drain", "agent-1", "--force"]);
    assert_eq!(cluster.get("shop", "/").error(), Some("no_node"));
    cluster.run(&["node", "resume", "agent-0"]);
    assert_eq!(cluster.get("shop", "/").ok(), "hello");
}
