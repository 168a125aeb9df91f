//! The cluster of one run. Each process has a disk, a port and a user group to itself, so that a fault can
//! single it out. The ports are fixed, as nothing else is in the network namespace.

use std::{
    fs,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU16, Ordering::SeqCst},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, umount2},
    sys::signal::Signal,
};
use serde_json::json;

use super::{
    history::History,
    ports::{API_PORT, HTTP_PORT, address},
    sandbox,
    schedule::{EDGES, Role},
    wait::wait_until,
};
use crate::cluster::{Api, Member};

/// The control plane's. Each other process has the next, for calls from the cluster.
const FIRST_PORT: u16 = 7000;
/// Generic instances that each agent keeps.
pub(super) const POOL: u64 = 1;
const STOP_TIMEOUT: Duration = Duration::from_secs(90);

/// Times are short, so that faults of a few seconds pass them.
const CONTROL: &str = "
[timing]
heartbeat = '500ms'
tick = '100ms'
node_timeout = '3s'
edge_timeout = '3s'
lease = '2s'
load = '30s'
confirm = '15s'
[rollout]
steps = [25, 100]
hold = '1s'
start_timeout = '60s'
confirm_timeout = '15s'
drain_timeout = '15s'
";
/// A site's large file is too large for this edge's memory, and is read from the disk each time. The edge
/// never confirms a deploy for having tried long enough to fetch it.
const EDGE: &str = "
hot_file_size = '256KiB'
invoke_timeout = '30s'
fetch_patience = '1h'
shutdown_grace = '2s'
";
const PLACEMENT: &str = "
[placement]
give_up_after = '3s'
ramp = '3s'
";
const AGENT: &str = "
isolation = 'process'
allow_egress = ['127.0.0.1/32']
idle_timeout = '2s'
load_timeout = '30s'
response_timeout = '20s'
drain_timeout = '10s'
";

/// The agent of `up` does not count requests, so that its workers take loans.
const LONE_AGENT: &str = "
max_requests = 100
leave_delay = '200ms'
";

pub(super) struct ClusterNode {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) fleet: String,
    /// Also the ID of its user group, by which the firewall knows its packets.
    pub(super) port: u16,
    pub(super) disk: PathBuf,
    /// A fault holds this until the process serves again.
    pub(super) member: Mutex<Member>,
}

pub(super) struct Cluster {
    pub(super) dir: PathBuf,
    /// Set by a signal.
    pub(super) stop: Arc<AtomicBool>,
    tindra: PathBuf,
    token: String,
    agent_token: String,
    /// Those that serve, in the order that they started.
    nodes: Mutex<Vec<Arc<ClusterNode>>>,
    next_port: AtomicU16,
    history: Mutex<History>,
    began: Instant,
}

/// A thread's panic ends the run, and the cluster must still be stopped.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    /// With nothing running.
    pub(super) fn new(tindra: &Path, dir: &Path, stop: Arc<AtomicBool>) -> Self {
        Self {
            dir: dir.into(),
            stop,
            tindra: tindra.into(),
            token: String::new(),
            agent_token: String::new(),
            nodes: Mutex::default(),
            next_port: FIRST_PORT.into(),
            history: Mutex::default(),
            began: Instant::now(),
        }
    }

    pub(super) fn start(&mut self, agents: usize, up: bool) -> Result<()> {
        let (api, http) = (address(API_PORT), address(HTTP_PORT));
        let control = if up {
            self.spawn(Role::Up, "up", "default", |own| {
                format!("cluster_listen = '{own}'\napi_listen = '{api}'\nlisten = '{http}'\npool_size = {POOL}\n{EDGE}{AGENT}")
            })
        } else {
            self.spawn(Role::Control, "control", "", |own| {
                format!("listen = '{own}'\napi_listen = '{api}'\n{CONTROL}")
            })
        }?;
        let token = control.disk.join("admin.token");
        self.admit(control)?;
        self.token = fs::read_to_string(token)?.trim().into();
        self.agent_token = self.join_token("agent")?;
        self.start_fleet("default", agents - usize::from(up))?;

        let token = self.join_token("edge")?;
        let edge = |(number, port)| {
            let name = format!("edge-{number}");
            let (joining, http) = (joining(&name, &token), address(port));
            self.spawn(Role::Edge, &name, "", |own| {
                format!("{joining}internal_listen = '{own}'\nlisten = '{http}'\n{EDGE}{PLACEMENT}")
            })
        };
        let edges =
            (0..EDGES).zip(HTTP_PORT..).skip(up.into()).map(edge).collect::<Result<Vec<_>>>()?;
        edges.into_iter().try_for_each(|edge| self.admit(edge))
    }

    pub(super) fn start_fleet(&self, fleet: &str, agents: usize) -> Result<()> {
        let agent = |number| {
            let name = format!("{fleet}-{number}");
            let joining = joining(&name, &self.agent_token);
            self.spawn(Role::Agent, &name, fleet, |own| {
                format!("{joining}listen = '{own}'\nfleet = '{fleet}'\npool_size = {POOL}\n{AGENT}{LONE_AGENT}")
            })
        };
        let agents = (0..agents).map(agent).collect::<Result<Vec<_>>>()?;
        // Each is admitted, even after another has failed, so that each is stopped.
        let admitted: Vec<_> = agents.into_iter().map(|agent| self.admit(agent)).collect();
        admitted.into_iter().collect()
    }

    fn spawn(
        &self,
        role: Role,
        name: &str,
        fleet: &str,
        settings: impl FnOnce(SocketAddr) -> String,
    ) -> Result<ClusterNode> {
        let (port, disk) = (self.next_port.fetch_add(1, SeqCst), self.dir.join(name));
        sandbox::mount_disk(&disk)?;
        let file = disk.with_extension("toml");
        fs::write(&file, format!("data_dir = '{name}'\n{}", settings(address(port))))?;
        let mut command = Command::new(&self.tindra);
        command.arg(format!("{role:?}").to_lowercase()).arg(file).gid(port.into());
        // Those logs have times.
        command.env("TINDRA_LOG_FORMAT", "json");
        let mut member =
            Member::new(name.into(), command, disk.clone(), disk.with_extension("log"));
        member.spawn(false)?;
        Ok(ClusterNode {
            name: name.into(),
            role,
            fleet: fleet.into(),
            port,
            disk,
            member: member.into(),
        })
    }

    /// Faults may strike it once it serves.
    fn admit(&self, node: ClusterNode) -> Result<()> {
        let ready = lock(&node.member).wait_for(None, &self.stop);
        lock(&self.nodes).push(Arc::new(node));
        ready
    }

    pub(super) fn nodes(&self) -> Vec<Arc<ClusterNode>> {
        lock(&self.nodes).clone()
    }

    /// Stops the nodes that are `chosen` as an operator would, once their faults are over.
    pub(super) fn retire(&self, chosen: impl Fn(&ClusterNode) -> bool) {
        let nodes: Vec<_> = lock(&self.nodes).extract_if(.., |node| chosen(node)).collect();
        for node in &nodes {
            let mut member = lock(&node.member);
            if !member.is_running() {
                self.history().mishaps.push(format!("{} ended by itself", node.name));
            }
            member.ask_to_end(Signal::SIGTERM);
        }
        for node in &nodes {
            let mut member = lock(&node.member);
            if !wait_until(STOP_TIMEOUT, || !member.is_running()) {
                self.history().mishaps.push(format!("{} did not end on SIGTERM", node.name));
                member.ask_to_end(Signal::SIGKILL);
                member.wait();
            }
            let log = fs::read_to_string(node.disk.with_extension("log")).unwrap_or_default();
            if let Some(line) = log.lines().find(|line| line.contains("panicked at")) {
                self.history().mishaps.push(format!("{}: {line}", node.name));
            }
            _ = umount2(&node.disk, MntFlags::MNT_DETACH);
        }
    }

    /// The edges and the agents go first, while the control plane can still hear them.
    pub(super) fn retire_all(&self) {
        self.retire(|node| !matches!(node.role, Role::Control | Role::Up));
        self.retire(|_| true);
    }

    /// `tindra`, as an admin of this cluster.
    pub(super) fn client(&self) -> Command {
        self.admin().client(&self.tindra)
    }

    pub(super) fn admin(&self) -> Api {
        Api { address: address(API_PORT), token: self.token.clone() }
    }

    fn join_token(&self, role: &str) -> Result<String> {
        let made = self.admin().call("POST", "/v1/join-tokens", &json!({ "role": role }))?;
        Ok(made["token"].as_str().context("the API gave no join token")?.into())
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    /// The run's clock.
    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(SeqCst)
    }

    /// With the time in UTC, as the nodes' logs have it, and by the run's clock.
    pub(super) fn say(&self, text: &str) {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
        eprintln!("{hour:02}:{minute:02}:{second:02} {:6.1}s  {text}", self.now().as_secs_f64());
    }
}

impl Drop for Cluster {
    /// The kernel would end them anyway, but only an agent removes its cgroups.
    fn drop(&mut self) {
        self.retire_all();
    }
}

fn joining(name: &str, token: &str) -> String {
    format!("name = '{name}'\ncontrol = ['{}']\njoin_token = '{token}'\n", address(FIRST_PORT))
}
