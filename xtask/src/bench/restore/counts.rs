//! One site under `tindra dev`, and what the kernel has counted of its microVMs.

use std::{
    collections::HashMap,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::http::Connection;

pub(super) const GREETING: &str = "Hello, world!";
const TIMEOUT: Duration = Duration::from_mins(15);
const FLAGS: &str = "dev --data-dir data --idle-timeout 3s --freeze-after none \
    --busy-timeout 60s --load-timeout 300s";

pub(super) struct DevServer {
    process: Child,
    address: SocketAddr,
    metrics: SocketAddr,
    dir: tempfile::TempDir,
}

pub(super) struct Timing {
    pub(super) first_byte_ms: f64,
    header: String,
}

impl Timing {
    /// A stage of `Server-Timing`, in milliseconds.
    pub(super) fn stage(&self, name: &str) -> Result<f64> {
        let mut stages = self.header.split(',').filter_map(|stage| stage.split_once(";dur="));
        let (_, millis) =
            stages.find(|(stage, _)| stage.trim() == name).context("no such stage")?;
        Ok(millis.trim().parse()?)
    }
}

/// What a Firecracker has used so far. The faults that KVM takes for its guest count as its own.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) faults: u32,
    /// CPU time of the threads that load the snapshot and run the devices.
    pub(super) monitor_ms: f64,
    /// CPU time of the threads that run the guest, with KVM's work for it.
    pub(super) guest_ms: f64,
}

impl DevServer {
    pub(super) fn start(tindra: &Path, flags: &str, function: &str) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let functions = dir.path().join("site/netlify/edge-functions");
        fs::create_dir_all(&functions)?;
        let config = "export const config = { path: '/' };";
        fs::write(functions.join("hello.js"), format!("{function}\n{config}"))?;
        Self::serve(tindra, flags, &dir.path().join("site"), dir)
    }

    pub(super) fn serve(
        tindra: &Path,
        flags: &str,
        site: &Path,
        dir: tempfile::TempDir,
    ) -> Result<Self> {
        let port = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (address, metrics) = (port()?.local_addr()?, port()?.local_addr()?);
        let log = File::create(dir.path().join("log"))?;
        let mut command = Command::new(tindra);
        command.args(FLAGS.split_whitespace()).args(flags.split_whitespace()).arg(site);
        command.args([format!("--listen={address}"), format!("--metrics-listen={metrics}")]);
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let node = Self { process: command.spawn()?, address, metrics, dir };
        node.wait("the site", |log| log.contains("Ready in"))?;
        Ok(node)
    }

    /// A request, on a new connection, that must find its instance in this way.
    pub(super) fn request(&self, kind: &str) -> Result<Timing> {
        let began = Instant::now();
        let response = Connection::open(self.address)?.get("localhost", "/")?;
        let header = response.header("server-timing").unwrap_or_default().to_owned();
        ensure!(
            response.text().contains(GREETING) && header.contains(&format!("start;desc={kind}")),
            "this is not a {kind} start's greeting:\n{}{:.200}",
            response.head,
            response.text()
        );
        Ok(Timing { first_byte_ms: (response.first_byte - began).as_secs_f64() * 1e3, header })
    }

    pub(super) fn wait_for_metric(&self, line: &str) -> Result<()> {
        let metrics = || Connection::open(self.metrics)?.get("localhost", "/metrics");
        self.wait(line, |_| metrics().is_ok_and(|response| response.text().contains(line)))
    }

    fn wait(&self, what: &str, done: impl Fn(&str) -> bool) -> Result<()> {
        let began = Instant::now();
        loop {
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            if done(&log) {
                return Ok(());
            }
            let failed = log.contains("error: ") || began.elapsed() > TIMEOUT;
            ensure!(!failed, "gave up waiting for {what}:\n{log}");
            sleep(Duration::from_millis(500));
        }
    }

    /// The page faults so far of the process that is both edge and agent.
    pub(super) fn own_faults(&self) -> Result<u32> {
        faults(self.process.id()).context("Tindra has ended")
    }

    /// By process ID.
    pub(super) fn firecrackers(&self) -> Result<HashMap<u32, Usage>> {
        let jails = fs::read_dir(self.dir.path().join("data/agent/run/firecracker"))?.flatten();
        let pids = jails.filter_map(|jail| number_in(&jail.path().join("root/firecracker.pid")));
        Ok(pids.filter_map(|pid| Some((pid, usage(pid)?))).collect())
    }
}

impl Drop for DevServer {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGTERM);
        _ = self.process.wait();
    }
}

fn number_in(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn usage(pid: u32) -> Option<Usage> {
    let mut usage = Usage { faults: faults(pid)?, monitor_ms: 0.0, guest_ms: 0.0 };
    for thread in fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten() {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        let nanos: f64 = read("schedstat")?.split(' ').next()?.parse().ok()?;
        let runs_guest = read("comm")?.starts_with("fc_vcpu");
        *(if runs_guest { &mut usage.guest_ms } else { &mut usage.monitor_ms }) += nanos / 1e6;
    }
    Some(usage)
}

fn faults(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (minor, major) = (fields[7].parse::<u32>().ok()?, fields[9].parse::<u32>().ok()?);
    Some(minor + major)
}

/// How often the guest has left for KVM over a missing page, even one that the host had mapped already.
pub(super) fn second_level_faults(pid: u32) -> Result<u32> {
    let machines = fs::read_dir("/sys/kernel/debug/kvm").context("debugfs is not mounted")?;
    let prefix = format!("{pid}-");
    let own = machines.flatten().find(|it| it.file_name().to_string_lossy().starts_with(&prefix));
    own.and_then(|own| number_in(&own.path().join("pf_taken"))).context("KVM has no such count")
}

/// Pages that the process has written. The rest are the page cache's, shared by every clone.
pub(super) fn private_mib(pid: u32) -> Result<f64> {
    Ok(crate::usage::private_kib(pid)? as f64 / 1024.0)
}
