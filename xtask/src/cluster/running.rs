//! A cluster that a task starts, drives and disturbs.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Member};
use crate::shell;

/// The local provider's folder.
const NODES: &str = "nodes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Control,
    Edge,
    /// From 0.
    Agent(usize),
}

pub(crate) struct Plan {
    pub(crate) tindra: PathBuf,
    pub(crate) agents: usize,
    pub(crate) isolation: String,
    pub(crate) agent_flags: Vec<String>,
    pub(crate) edge_flags: Vec<String>,
    /// Whether the members' output goes to standard error as well as to their logs.
    pub(crate) echo: bool,
    /// Setting it ends any wait for a member.
    pub(crate) stop: Arc<AtomicBool>,
}

impl Plan {
    /// One agent under process isolation, with default settings.
    pub(crate) fn new(tindra: &Path) -> Self {
        Self {
            tindra: tindra.into(),
            agents: 1,
            isolation: "process".into(),
            agent_flags: Vec::new(),
            edge_flags: Vec::new(),
            echo: false,
            stop: Arc::default(),
        }
    }
}

/// Its addresses hold across restarts. Dropping it stops every process and removes all data.
pub(crate) struct Cluster {
    /// Plain HTTP, with sites at `NAME.localhost`.
    pub(crate) edge: SocketAddr,
    pub(crate) api: SocketAddr,
    /// Where nodes reach the control plane.
    pub(crate) internal: SocketAddr,
    pub(crate) token: String,
    plan: Plan,
    /// The control plane first.
    members: Vec<(Role, Member)>,
    dir: Arc<TempDir>,
}

impl Cluster {
    /// The edge starts last, so that its first view has every agent.
    pub(crate) fn start(plan: Plan) -> Result<Self> {
        // In the cache, so that release images are linked in and not copied.
        let cache = tindra_images::cache_dir();
        fs::create_dir_all(&cache)?;
        let dir = tempfile::Builder::new().prefix("cluster-").tempdir_in(cache)?;
        let reserve = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (edge, api, internal) = (reserve()?, reserve()?, reserve()?);
        let mut cluster = Self {
            edge: edge.local_addr()?,
            api: api.local_addr()?,
            internal: internal.local_addr()?,
            token: String::new(),
            plan,
            members: Vec::new(),
            dir: dir.into(),
        };

        drop((api, internal));
        cluster.start_control()?;
        let agents = (0..cluster.plan.agents).map(|_| cluster.spawn_agent());
        for agent in agents.collect::<Result<Vec<_>>>()? {
            cluster.wait_for(agent, Some("Registered as"))?;
        }
        let mut command = cluster.node("edge", "edge", "edge")?;
        command.args(["--listen", &cluster.edge.to_string(), "--shutdown-grace", "2s"]);
        command.args(&cluster.plan.edge_flags);
        drop(edge);
        cluster.spawn(Role::Edge, "edge", "edge", command)?;
        cluster.wait_for(Role::Edge, None)?;
        Ok(cluster)
    }

    /// A folder for the task's own files, which goes with the cluster.
    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The data is not removed until this is dropped too.
    pub(crate) fn hold_data(&self) -> Arc<TempDir> {
        self.dir.clone()
    }

    pub(crate) fn data_dir(&self, role: Role) -> &Path {
        &self.member(role).data_dir
    }

    /// The JSON line with a member's name and addresses.
    pub(crate) fn ready_line(&self, role: Role) -> &Value {
        &self.member(role).ready
    }

    pub(crate) fn pid(&self, role: Role) -> Result<u32> {
        self.member(role).pid().with_context(|| format!("{role:?} is not running"))
    }

    /// The members that have ended, by themselves or not, and have not been started again.
    pub(crate) fn ended(&mut self) -> Vec<Role> {
        let members = self.members.iter_mut();
        members.filter_map(|(role, member)| (!member.is_running()).then_some(*role)).collect()
    }

    /// Returns when it has ended.
    pub(crate) fn stop(&mut self, role: Role, signal: Signal) {
        let member = self.member_mut(role);
        member.ask_to_end(signal);
        member.wait();
    }

    /// For its next start. They override the flags that it had.
    pub(crate) fn add_flags(&mut self, role: Role, flags: &str) {
        self.member_mut(role).command.args(flags.split_whitespace());
    }

    /// With the same flags and data. Returns when it serves, which needs no control plane.
    pub(crate) fn start_again(&mut self, role: Role) -> Result<()> {
        let echo = self.plan.echo;
        self.member_mut(role).spawn(echo)?;
        self.wait_for(role, None)
    }

    /// `tindra`, as an admin of this cluster.
    pub(crate) fn client(&self) -> Command {
        self.admin().client(&self.plan.tindra)
    }

    /// Publishes a folder as `site`. Returns what `tindra deploy --json` prints, once it is served.
    pub(crate) fn deploy(&self, dir: &Path, site: &str) -> Result<Value> {
        self.deploy_with(dir, site, &[])
    }

    pub(crate) fn deploy_with(&self, dir: &Path, site: &str, flags: &[&str]) -> Result<Value> {
        let mut deploy = self.client();
        deploy.arg("deploy").arg(dir).args(["--site", site, "--prod", "--json"]).args(flags);
        Ok(serde_json::from_str(&shell::output(&mut deploy)?)?)
    }

    pub(crate) fn admin(&self) -> Api {
        Api { address: self.api, token: self.token.clone() }
    }

    fn start_control(&mut self) -> Result<()> {
        let Self { api, internal, .. } = self;
        let text = format!(
            "data_dir = \"control\"\napi_listen = \"{api}\"\nlisten = \"{internal}\"\n\
             [sites]\nport = {}\n[rollout]\nprovider = {}\nhold = \"3s\"\n",
            self.edge.port(),
            provider(&self.plan, &self.dir.path().join(NODES))?,
        );
        let file = self.dir().join("control.toml");
        fs::write(&file, text)?;
        let mut command = Command::new(&self.plan.tindra);
        command.arg("control").arg(file);
        self.spawn(Role::Control, "control", "control", command)?;
        self.wait_for(Role::Control, None)?;
        let token = fs::read_to_string(self.data_dir(Role::Control).join("admin.token"))?;
        self.token = token.trim().into();
        Ok(())
    }

    fn spawn_agent(&mut self) -> Result<Role> {
        let number = self.members.len();
        // Where the provider would have put it, so that a rollout can stop it.
        let (name, data) =
            (format!("agent-{number}"), format!("{NODES}/fleets/default/local/{number}"));
        let mut command = self.node("agent", &name, &data)?;
        command.args(["--isolation", &self.plan.isolation]).args(&self.plan.agent_flags);
        let role = Role::Agent(number - 1);
        self.spawn(role, &name, &data, command)?;
        Ok(role)
    }

    fn node(&self, role: &str, name: &str, data: &str) -> Result<Command> {
        let token = shell::output(self.client().args(["join-token", role]))?;
        let mut command = Command::new(&self.plan.tindra);
        command.args([role, "--control", &self.internal.to_string(), "--name", name]);
        command.arg("--data-dir").arg(self.dir().join(data));
        command.env("TINDRA_JOIN_TOKEN", token.trim());
        Ok(command)
    }

    fn spawn(&mut self, role: Role, name: &str, data: &str, command: Command) -> Result<()> {
        let log = self.dir().join(format!("{name}.log"));
        let mut member = Member::new(name.into(), command, self.dir().join(data), log);
        member.spawn(self.plan.echo)?;
        self.members.push((role, member));
        Ok(())
    }

    fn wait_for(&mut self, role: Role, also: Option<&str>) -> Result<()> {
        let stop = self.plan.stop.clone();
        self.member_mut(role).wait_for(also, &stop)
    }

    fn member(&self, role: Role) -> &Member {
        &self.members[self.place(role)].1
    }

    fn member_mut(&mut self, role: Role) -> &mut Member {
        let place = self.place(role);
        &mut self.members[place].1
    }

    fn place(&self, role: Role) -> usize {
        self.members.iter().position(|member| member.0 == role).expect("the plan has this member")
    }
}

/// The command that starts a rollout's agents like the first ones, as a TOML array.
fn provider(plan: &Plan, nodes: &Path) -> Result<Value> {
    fs::create_dir(nodes)?;
    fs::write(nodes.join("agent.toml"), format!("isolation = {}\n", json!(plan.isolation)))?;
    let words = [json!(plan.tindra), json!("fleet"), json!("local"), json!(nodes)];
    let more = plan.agent_flags.iter().map(|word| json!(format!("--agent-flag={word}")));
    Ok(words.into_iter().chain(more).collect())
}

impl Drop for Cluster {
    /// The edge and the agents go first, while the control plane can still hear them.
    fn drop(&mut self) {
        let Some((control, nodes)) = self.members.split_first_mut() else { return };
        for group in [nodes, std::slice::from_mut(control)] {
            group.iter().for_each(|(_, member)| member.ask_to_end(Signal::SIGTERM));
            group.iter_mut().for_each(|(_, member)| member.wait());
            // Those that a rollout started. It may start more until the control plane has gone.
            let mut stop = Command::new(&self.plan.tindra);
            stop.args(["fleet", "local", "--stop-all"]).arg(self.dir.path().join(NODES));
            _ = shell::output(&mut stop);
        }
    }
}
