//! Processes that serve on one port.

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
    unistd::Pid,
};

use super::{client, workloads::Workload};

/// The first start of Tindra may download its bundler, and in the lab it takes minutes.
const START_TIMEOUT: Duration = Duration::from_mins(10);
const PEER_TIMEOUT: Duration = Duration::from_secs(15);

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

    pub(super) fn spawn(&mut self, command: &mut Command, dir: &Path) -> Result<u32> {
        let log = File::options().create(true).append(true).open(dir.join("log"))?;
        command.current_dir(dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn()?;
        let pid = child.id();
        self.processes.push(child);
        Ok(pid)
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

    /// Waits until it answers correctly.
    pub(super) fn wait_for(&mut self, workload: &Workload, dir: &Path) -> Result<()> {
        let began = Instant::now();
        while let Err(error) = client::get(self.address, workload) {
            let ended =
                self.processes.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None)));
            if ended || began.elapsed() > PEER_TIMEOUT {
                bail!("it did not start: {error:#}\n{}", fs::read_to_string(dir.join("log"))?);
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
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
