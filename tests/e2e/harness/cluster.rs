//! A control plane, edges and agents, each a real process on loopback.
//!
//! ```ignore
//! let mut cluster = Cluster::start(3);
//! cluster.deploy(&site, "shop");
//! let load = cluster.load("shop", "/hello");
//! cluster.agents[0].kill();
//! load.wait_for_more(50);
//! load.finish().assert_clean();
//! ```

use std::{fs, net::SocketAddr, process::Command, time::Duration};

use serde_json::{Value, json};

use super::{
    Daemon, Load, Reply, Request, Site, in_microvm, isolation, scaled_flag, tindra, wait_until,
};

/// What to start. The TOML overrides the harness's own settings, for every process of that role.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) edges: usize,
    pub(crate) agents: usize,
    pub(crate) control: String,
    pub(crate) edge: String,
    pub(crate) agent: String,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            edges: 1,
            agents: 1,
            control: String::new(),
            edge: String::new(),
            agent: String::new(),
        }
    }
}

impl Plan {
    /// The agents are `agent-0`, `agent-1` and so on, and the edges likewise.
    #[track_caller]
    pub(crate) fn start(self) -> Cluster {
        let mut cluster = Cluster {
            edges: Vec::new(),
            agents: Vec::new(),
            controls: Vec::new(),
            token: String::new(),
            plan: self,
        };
        let token = cluster.add_control("").data_dir().join("admin.token");
        cluster.token = fs::read_to_string(token).unwrap().trim().into();
        for number in 0..cluster.plan.agents {
            cluster.agents.push(cluster.spawn_agent(&format!("agent-{number}"), "", &[]));
        }
        cluster.agents.iter_mut().for_each(Daemon::ready);
        cluster.settle();
        for number in 0..cluster.plan.edges {
            cluster.add_edge(&format!("edge-{number}"), "");
        }
        cluster.settle();
        cluster
    }
}

/// Dropping it stops each process that still runs, in this order.
pub(crate) struct Cluster {
    pub(crate) edges: Vec<Daemon>,
    pub(crate) agents: Vec<Daemon>,
    pub(crate) controls: Vec<Daemon>,
    /// The admin's.
    pub(crate) token: String,
    plan: Plan,
}

impl Cluster {
    /// With one edge.
    #[track_caller]
    pub(crate) fn start(agents: usize) -> Self {
        Plan { agents, ..Plan::default() }.start()
    }

    /// Only nodes that are added later know its address.
    #[track_caller]
    pub(crate) fn add_control(&mut self, toml: &str) -> &mut Daemon {
        // A loaded machine must not look like one that has lost its nodes.
        let timeout = scaled_flag(30_000);
        let own = format!(
            "api_listen = '127.0.0.1:0'\nlisten = '127.0.0.1:0'\n\
             [timing]\nheartbeat = '{}'\ntick = '{}'\nnode_timeout = '{timeout}'",
            scaled_flag(300),
            scaled_flag(100),
        );
        let name = format!("control-{}", self.controls.len());
        let daemon = Daemon::spawn("control", &name, &[], &[&own, &self.plan.control, toml]);
        add(&mut self.controls, daemon)
    }

    #[track_caller]
    pub(crate) fn add_edge(&mut self, name: &str, toml: &str) -> &mut Daemon {
        let mut own =
            self.joining("edge", name) + "listen = '127.0.0.1:0'\nshutdown_grace = '2s'\n";
        if in_microvm() {
            own += "invoke_timeout = '900s'\nprepare_timeout = '900s'";
        }
        let daemon = Daemon::spawn("edge", name, &[], &[&own, &self.plan.edge, toml]);
        add(&mut self.edges, daemon)
    }

    /// `prefix` is a command to run it under, such as `ip netns exec NAME`.
    #[track_caller]
    pub(crate) fn add_agent(&mut self, name: &str, toml: &str, prefix: &[&str]) -> &mut Daemon {
        let daemon = self.spawn_agent(name, toml, prefix);
        add(&mut self.agents, daemon)
    }

    /// Does not wait for it, and leaves it to the caller.
    pub(crate) fn spawn_agent(&self, name: &str, toml: &str, prefix: &[&str]) -> Daemon {
        let mut own = self.joining("agent", name);
        own += &format!("isolation = '{}'\npool_size = 0\nleave_delay = '200ms'\n", isolation());
        own += &format!("busy_timeout = '{}'\n", scaled_flag(30_000));
        own += &format!("load_timeout = '{}'\n", scaled_flag(60_000));
        if in_microvm() {
            own += "start_timeout = '300s'\n\
                    response_timeout = '300s'\nqueue_timeout = '300s'\ndrain_timeout = '300s'";
        }
        Daemon::spawn("agent", name, prefix, &[&own, &self.plan.agent, toml])
    }

    fn joining(&self, role: &str, name: &str) -> String {
        let control: Vec<_> = self
            .controls
            .iter()
            .map(|control| control.settings["listen"].as_str().unwrap())
            .collect();
        format!(
            "name = '{name}'\ncontrol = {control:?}\njoin_token = '{}'\n",
            self.join_token(role)
        )
    }

    pub(crate) fn join_token(&self, role: &str) -> String {
        let request = self.api("POST", "/v1/join-tokens");
        let reply = request.body(json!({ "role": role }).to_string()).send();
        let created: Value = serde_json::from_slice(&reply.body).unwrap();
        created["token"].as_str().unwrap_or_else(|| panic!("{created}")).into()
    }

    /// Waits until every running agent is registered, and every running edge serves the newest view.
    #[track_caller]
    pub(crate) fn settle(&self) {
        for agent in self.agents.iter().filter(|agent| agent.is_running()) {
            agent.wait_for_log("Registered as");
        }
        wait_until("the cluster to settle", || {
            let status = self.status();
            let entry = |list: &str, daemon: &Daemon| {
                status[list].as_array().unwrap().iter().find(|entry| entry["id"] == *daemon.name)
            };
            let current = |edge| {
                entry("edges", edge).is_some_and(|edge| edge["applied"] == status["version"])
            };
            self.agents.iter().all(|agent| !agent.is_running() || entry("nodes", agent).is_some())
                && self.edges.iter().all(|edge| !edge.is_running() || current(edge))
        });
    }

    /// `GET /v1/cluster`.
    #[track_caller]
    pub(crate) fn status(&self) -> Value {
        self.api("GET", "/v1/cluster").send().json()
    }

    /// Of the first control plane that runs.
    #[track_caller]
    pub(crate) fn api_address(&self) -> SocketAddr {
        let control = self.controls.iter().find(|control| control.is_running());
        control.expect("no control plane runs").address_of("api")
    }

    /// As the admin, and ready for a JSON body.
    #[track_caller]
    pub(crate) fn api(&self, method: &str, path: &str) -> Request {
        Request::new(self.api_address(), method, path)
            .header("authorization", &format!("Bearer {}", self.token))
            .header("content-type", "application/json")
    }

    /// A client command, as the admin.
    pub(crate) fn tindra(&self, words: &[&str]) -> Command {
        let mut command = tindra();
        command.args(words).env("TINDRA_TOKEN", &self.token);
        command.env("TINDRA_API", format!("http://{}", self.api_address()));
        command
    }

    /// The standard output of a client command, which must succeed.
    #[track_caller]
    pub(crate) fn run(&self, words: &[&str]) -> String {
        let output = self.tindra(words).output().unwrap();
        assert!(
            output.status.success(),
            "tindra {words:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a client command says on standard error as it exits with 1.
    #[track_caller]
    pub(crate) fn refuse(&self, words: &[&str]) -> String {
        let output = self.tindra(words).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(1), "tindra {words:?}: {said}");
        said
    }

    /// What `tindra deploy --json` prints, with `more` flags.
    #[track_caller]
    pub(crate) fn deploy_with(&self, site: &Site, name: &str, more: &[&str]) -> Value {
        let path = site.path();
        let words = [&["deploy", path.to_str().unwrap(), "--site", name, "--json"], more].concat();
        serde_json::from_str(&self.run(&words)).unwrap()
    }

    /// At the preview URL of what [`Self::deploy_with`] gave.
    #[track_caller]
    pub(crate) fn preview(&self, deploy: &Value, path: &str) -> Reply {
        let host = deploy["preview_url"].as_str().unwrap().trim_start_matches("http://");
        Request::new(self.edge_address(0), "GET", path).header("host", host).send()
    }

    /// What `tindra deploy --prod --json` prints.
    #[track_caller]
    pub(crate) fn deploy(&self, site: &Site, name: &str) -> Value {
        self.deploy_with(site, name, &["--prod"])
    }

    /// The messages that a site's log holds now, a line each.
    pub(crate) fn site_log(&self, site: &str) -> String {
        let (mut text, mut cursor) = (String::new(), "start".to_owned());
        loop {
            let path = format!("/v1/sites/{site}/logs?limit=1000&after={cursor}");
            let page = self.api("GET", &path).send().json();
            for entry in page["entries"].as_array().unwrap() {
                text += &format!("{}\n", entry["message"].as_str().unwrap());
            }
            if page["more"] == false {
                return text;
            }
            cursor = page["cursor"].as_str().unwrap().into();
        }
    }

    /// How many invocations each agent has been sent. The agents need `metrics_listen`.
    pub(crate) fn invocations(&self) -> Vec<u64> {
        let count = |agent: &Daemon| {
            let metrics = Request::new(agent.address_of("metrics"), "GET", "/metrics").send().ok();
            let counters = metrics.lines().filter(|line| {
                line.starts_with("tindra_agent_requests_total")
                    || line.starts_with("tindra_agent_errors_total")
            });
            counters.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
        };
        self.agents.iter().map(count).collect()
    }

    /// The agents that were sent an invocation while `work` ran.
    pub(crate) fn agents_used<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<usize>) {
        let (before, done, after) = (self.invocations(), work(), self.invocations());
        (done, (0..before.len()).filter(|&agent| after[agent] > before[agent]).collect())
    }

    /// Its plain HTTP port, which stays the same when it restarts.
    pub(crate) fn edge_address(&self, edge: usize) -> SocketAddr {
        self.edges[edge].settings["listen"].as_str().unwrap().parse().unwrap()
    }

    pub(crate) fn request(&self, edge: usize, method: &str, site: &str, path: &str) -> Request {
        Request::new(self.edge_address(edge), method, path)
            .header("host", &format!("{site}.localhost"))
    }

    /// Through the first edge.
    #[track_caller]
    pub(crate) fn get(&self, site: &str, path: &str) -> Reply {
        self.request(0, "GET", site, path).send()
    }

    /// A steady stream of GETs through the first edge, which is flowing when this returns.
    #[track_caller]
    pub(crate) fn load(&self, site: &str, path: &str) -> Load {
        let (edge, host, path) =
            (self.edge_address(0), format!("{site}.localhost"), path.to_owned());
        let request = move |_| Request::new(edge, "GET", &path).header("host", &host);
        let load = Load::start(2, Duration::from_millis(20), request);
        load.wait_for_more(2);
        load
    }
}

#[track_caller]
fn add(list: &mut Vec<Daemon>, mut daemon: Daemon) -> &mut Daemon {
    daemon.ready();
    list.push(daemon);
    list.last_mut().unwrap()
}
