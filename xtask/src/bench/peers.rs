//! The servers that are compared.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};

use super::{Programs, client, workloads::Workload};

/// The first start of Tindra may download its bundler.
const START_TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct Peer {
    pub(super) name: &'static str,
    /// Serves the workload from an empty folder, and returns once it answers correctly.
    pub(super) start: fn(&Programs, &Workload, &Path) -> Result<Server>,
}

pub(super) const ALL: &[Peer] = &[TINDRA, NGINX_CHAIN, DENO];

pub(super) const TINDRA: Peer = Peer {
    name: "Tindra",
    start: |programs, workload, dir| tindra(programs, workload, dir, Duration::from_hours(1)),
};
pub(super) const NGINX_CHAIN: Peer = Peer { name: "nginx → nginx → Deno", start: nginx_chain };
const DENO: Peer = Peer {
    name: "Deno alone",
    start: |programs, workload, dir| {
        let mut server = Server::new()?;
        server.spawn(&mut deno_on_port(programs, workload, dir, server.address)?, dir)?;
        server.ready(workload, dir)
    },
};

/// Dropping it stops its processes.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    processes: Vec<Child>,
}

impl Server {
    /// Picks a free port, since nginx cannot say which one it took.
    pub(super) fn new() -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        Ok(Self { address, processes: Vec::new() })
    }

    pub(super) fn spawn(&mut self, command: &mut Command, dir: &Path) -> Result<()> {
        let log = File::options().create(true).append(true).open(dir.join("log"))?;
        command.current_dir(dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.processes.push(command.spawn()?);
        Ok(())
    }

    /// Waits until a server that was spawned in `dir` has printed `text`.
    pub(super) fn wait_for_log(dir: &Path, text: &str) -> Result<()> {
        let began = Instant::now();
        loop {
            let log = fs::read_to_string(dir.join("log"))?;
            if log.contains(text) {
                return Ok(());
            }
            if log.contains("error: ") || began.elapsed() > START_TIMEOUT {
                bail!("Tindra did not start:\n{log}");
            }
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn ready(mut self, workload: &Workload, dir: &Path) -> Result<Self> {
        let began = Instant::now();
        while let Err(error) = client::get(self.address, workload) {
            let ended =
                self.processes.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None)));
            if ended || began.elapsed() > START_TIMEOUT {
                bail!("it did not start: {error:#}\n{}", fs::read_to_string(dir.join("log"))?);
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(self)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for child in self.processes.iter_mut().rev() {
            if let Ok(None) = child.try_wait() {
                _ = kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM);
                _ = child.wait();
            }
        }
    }
}

pub(super) fn tindra(
    programs: &Programs,
    workload: &Workload,
    dir: &Path,
    idle: Duration,
) -> Result<Server> {
    workload.write_site(&dir.join("site"))?;
    let mut server = Server::new()?;
    let mut command = Command::new(&programs.tindra);
    command.args(["dev", "site", "--data-dir", "data", "--isolation", "process"]);
    command.arg(format!("--listen={}", server.address));
    command.arg(format!("--idle-timeout={}ms", idle.as_millis()));
    server.spawn(command.arg("--deno").arg(&programs.deno), dir)?;
    server.ready(workload, dir)
}

pub(super) fn deno_on_port(
    programs: &Programs,
    workload: &Workload,
    dir: &Path,
    address: SocketAddr,
) -> Result<Command> {
    deno(
        programs,
        workload,
        dir,
        &format!("hostname: '{}', port: {}", address.ip(), address.port()),
    )
}

fn deno(programs: &Programs, workload: &Workload, dir: &Path, listen: &str) -> Result<Command> {
    let script = format!("Deno.serve({{ {listen}, onListen() {{}} }}, {});", workload.handler);
    fs::write(dir.join("server.js"), script)?;
    let mut command = Command::new(&programs.deno);
    command.args(["run", "--allow-all", "--no-config", "--no-lock", "server.js"]);
    command.env("DENO_DIR", dir.join("deno")).env("DENO_NO_UPDATE_CHECK", "1");
    Ok(command)
}

/// Tindra's hops with no logic: TCP to the first proxy, then kept-alive Unix sockets, and no access log.
fn nginx_chain(programs: &Programs, workload: &Workload, dir: &Path) -> Result<Server> {
    let mut server = Server::new()?;
    server.spawn(&mut deno(programs, workload, dir, "path: 'deno.sock'")?, dir)?;
    let user = if geteuid().is_root() { "user root;" } else { "" };
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let outer = server.address.to_string();
    for (name, listen, next) in [("inner", "unix:inner.sock", "deno"), ("outer", &outer, "inner")] {
        let config = format!(
            "{user} daemon off; worker_processes auto; pid {name}.pid; error_log stderr;
             events {{ worker_connections 1024; }}
             http {{
                 {temporary} access_log off; keepalive_requests 1000000000;
                 upstream next {{ server unix:{next}.sock; keepalive 256; keepalive_requests 1000000000; }}
                 server {{
                     listen {listen};
                     location / {{
                         proxy_pass http://next; proxy_http_version 1.1; proxy_set_header Connection '';
                     }}
                 }}
             }}"
        );
        let file = dir.join(format!("{name}.conf"));
        fs::write(&file, config)?;
        server.spawn(Command::new(&programs.nginx).arg("-p").arg(dir).arg("-c").arg(file), dir)?;
    }
    server.ready(workload, dir)
}
