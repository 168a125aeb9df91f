//! `cargo xtask cluster`: a control plane, an edge and some agents, each a process on loopback.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::shell;

/// How often a wait looks for a signal.
const TICK: Duration = Duration::from_millis(50);
/// The local provider's folder.
const NODES: &str = "nodes";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// How many agents to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    /// What the agents run functions in
    #[arg(long, default_value = "process", value_parser = ["process", "firecracker"])]
    isolation: String,
    /// Use the debug build
    #[arg(long)]
    debug: bool,
    /// More flags for each agent
    #[arg(last = true)]
    agent_flags: Vec<String>,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let mut build = shell::cargo();
    shell::run(
        build.args(["build", "--package", "tindra"]).args((!flags.debug).then_some("--release")),
    )?;

    // In the cache, so that release images are linked in and not copied.
    let cache = tindra_images::cache_dir();
    fs::create_dir_all(&cache)?;
    let mut cluster = Cluster {
        tindra: shell::target_dir(if flags.debug { "debug" } else { "release" })?.join("tindra"),
        stop: Arc::default(),
        members: Vec::new(),
        dir: tempfile::Builder::new().prefix("cluster-").tempdir_in(cache)?,
    };
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, cluster.stop.clone())?;
    }
    match cluster.start(flags) {
        Ok(line) => println!("{line}"),
        Err(_) if cluster.stop.load(SeqCst) => {}
        Err(error) => return Err(error),
    }
    // A member that ends is not replaced: ending one is how a failure is tried out.
    while !cluster.stop.load(SeqCst) {
        thread::sleep(TICK);
        for member in &mut cluster.members {
            member.child.try_wait()?;
        }
    }
    Ok(())
}

struct Member {
    name: String,
    child: Child,
    /// What it prints, until the cluster is ready.
    lines: Receiver<String>,
}

struct Cluster {
    tindra: PathBuf,
    stop: Arc<AtomicBool>,
    /// In the order that they started.
    members: Vec<Member>,
    dir: TempDir,
}

impl Cluster {
    /// The edge starts last, so that its first view has every agent.
    fn start(&mut self, flags: &Flags) -> Result<Value> {
        // The control plane puts this port into sites' URLs, so it must be known first.
        let reserved = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let edge_address = reserved.local_addr()?;
        let file = self.dir.path().join("control.toml");
        let (port, provider) = (edge_address.port(), self.provider(flags)?);
        let rollout = format!("[rollout]\nprovider = {provider}\nhold = \"3s\"\n");
        fs::write(&file, format!("data_dir = \"control\"\n[sites]\nport = {port}\n{rollout}"))?;
        let control = self.spawn("control", Command::new(&self.tindra).arg("control").arg(file))?;
        let control: Value = serde_json::from_str(&self.wait_for(control, "{")?)?;
        let field = |name| control[name].as_str().context("the control plane gave no address");
        let (api, internal) = (field("api")?, field("internal")?);
        let token = fs::read_to_string(self.dir.path().join("control/admin.token"))?;

        let (tindra, dir) = (self.tindra.clone(), self.dir.path().to_owned());
        let node = |role: &str, name: &str, data: &str| {
            let mut ask = Command::new(&tindra);
            ask.args(["join-token", role]).env("TINDRA_API", api).env("TINDRA_TOKEN", token.trim());
            let mut command = Command::new(&tindra);
            command
                .args([role, "--control", internal, "--name", name, "--data-dir"])
                .arg(dir.join(data));
            command.env("TINDRA_JOIN_TOKEN", shell::output(&mut ask)?.trim());
            anyhow::Ok(command)
        };
        let mut agents = Vec::new();
        for number in 1..=flags.nodes {
            // Where the provider would have put it, so that a rollout can stop it.
            let (name, data) =
                (format!("agent-{number}"), format!("{NODES}/fleets/default/local/{number}"));
            let mut command = node("agent", &name, &data)?;
            agents.push(self.spawn(
                &name,
                command.args(["--isolation", &flags.isolation]).args(&flags.agent_flags),
            )?);
        }
        for &agent in &agents {
            self.wait_for(agent, "Registered as")?;
        }
        let mut command = node("edge", "edge", "edge")?;
        command.args(["--listen", &edge_address.to_string(), "--shutdown-grace", "2s"]);
        drop(reserved);
        let edge = self.spawn("edge", &mut command)?;
        self.wait_for(edge, "{")?;

        for member in &mut self.members {
            member.lines = mpsc::channel().1;
        }
        let agents = agents.iter().map(|&agent| json!({ "pid": self.members[agent].child.id() }));
        let (edge, agents) = (format!("http://{edge_address}"), agents.collect::<Vec<_>>());
        Ok(json!({ "edge": edge, "api": api, "token": token.trim(), "agents": agents }))
    }

    /// The command that starts a rollout's agents like the first ones, as a TOML array.
    fn provider(&self, flags: &Flags) -> Result<Value> {
        let nodes = self.dir.path().join(NODES);
        fs::create_dir(&nodes)?;
        fs::write(nodes.join("agent.toml"), format!("isolation = {}\n", json!(flags.isolation)))?;
        let words = [json!(self.tindra), json!("fleet"), json!("local"), json!(nodes)];
        let more = flags.agent_flags.iter().map(|word| json!(format!("--agent-flag={word}")));
        Ok(words.into_iter().chain(more).collect())
    }

    /// Its place in `members`. All that it prints goes to standard error, after its name.
    fn spawn(&mut self, name: &str, command: &mut Command) -> Result<usize> {
        let (output, input) = io::pipe()?;
        let child = command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn();
        // The command holds the pipe open until it is given other outputs.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, lines) = mpsc::channel();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        self.members.push(Member { name: name.into(), child, lines });
        let name = name.to_owned();
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                eprintln!("{name}: {line}");
                _ = sender.send(line);
            }
        });
        Ok(self.members.len() - 1)
    }

    /// The next line of a member's that begins with `start`.
    fn wait_for(&self, member: usize, start: &str) -> Result<String> {
        let Member { name, lines, .. } = &self.members[member];
        while !self.stop.load(SeqCst) {
            match lines.recv_timeout(TICK) {
                Ok(line) if line.starts_with(start) => return Ok(line),
                Err(RecvTimeoutError::Disconnected) => bail!("{name} ended before it was ready"),
                _ => {}
            }
        }
        bail!("stopped")
    }
}

impl Drop for Cluster {
    /// The edge and the agents go first, while the control plane can still hear them.
    fn drop(&mut self) {
        let Some((control, nodes)) = self.members.split_first_mut() else { return };
        for group in [nodes, std::slice::from_mut(control)] {
            for Member { child, .. } in &mut *group {
                if matches!(child.try_wait(), Ok(None)) {
                    // One that was paused would never act on the first.
                    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
                        _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
                    }
                }
            }
            group.iter_mut().for_each(|member| _ = member.child.wait());
            // Those that a rollout started. It may start more until the control plane has gone.
            let mut stop = Command::new(&self.tindra);
            _ = stop
                .args(["fleet", "local", "--stop-all"])
                .arg(self.dir.path().join(NODES))
                .status();
        }
    }
}
