//! The network, mount and PID namespaces that a run has to itself.
//!
//! The task runs itself again as PID 1 of them. When that ends, however it ends, the kernel takes every
//! process, mount, file and firewall rule with it. The host's own are never touched.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};

use super::wait::TICK;
use crate::shell;

const NONE: Option<&str> = None;
const OWN: CloneFlags = CloneFlags::CLONE_NEWNS.union(CloneFlags::CLONE_NEWNET);

/// Why a run is not possible here.
pub(crate) fn unavailable() -> Option<String> {
    if let Some(tool) = ["ip", "nft"].into_iter().find(|tool| shell::find(tool).is_none()) {
        return Some(format!("it needs `{tool}`: install iproute2 and nftables"));
    }
    let tried = thread::spawn(|| unshare(OWN | CloneFlags::CLONE_NEWPID)).join().ok()?;
    tried.err().map(|error| format!("it makes namespaces, which needs root ({error})"))
}

/// Runs this program with `words` as PID 1 of a new namespace, passes `stop` on, and kills it after `limit`.
/// No process can be started from this thread afterwards.
pub(super) fn run(words: &[String], stop: &AtomicBool, limit: Duration) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    // In a group of its own, the cluster does not hear the terminal's Ctrl-C, and is stopped in order.
    command.args(words).process_group(0);
    unshare(CloneFlags::CLONE_NEWPID).context("cannot make a PID namespace")?;
    let (mut child, began) = (command.spawn()?, Instant::now());
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the run failed");
            return Ok(());
        }
        if stop.load(SeqCst) {
            kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM)?;
        }
        if began.elapsed() > limit {
            child.kill()?;
            child.wait()?;
            bail!("the run did not end in {limit:?}");
        }
        thread::sleep(TICK);
    }
}

/// Makes the other namespaces, with a folder in memory at `dir`. No thread may have been started yet.
pub(super) fn enter(dir: &Path) -> Result<()> {
    ensure!(process::id() == 1, "--inside is only for the task's own use");
    set_pdeathsig(Signal::SIGKILL)?;
    unshare(OWN).context("cannot make namespaces")?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), NONE)?;
    mount_disk(dir)?;
    tool("ip", "link set lo up")
}

/// A folder in memory, which takes only what it holds.
pub(super) fn mount_disk(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    mount(Some("tmpfs"), dir, Some("tmpfs"), MsFlags::empty(), Some("size=2g,mode=755"))
        .with_context(|| format!("cannot mount a tmpfs at {}", dir.display()))
}

/// To a size that is no less than it holds, or with `None` to its first size.
pub(super) fn resize_disk(dir: &Path, bytes: Option<u64>) -> nix::Result<()> {
    let size = bytes.map_or("size=2g".into(), |bytes| format!("size={bytes}"));
    mount(NONE, dir, NONE, MsFlags::MS_REMOUNT, Some(&*size))
}

pub(super) fn tool(name: &str, line: &str) -> Result<()> {
    let program = shell::find(name).with_context(|| format!("cannot find `{name}`"))?;
    shell::output(Command::new(program).args(line.split_whitespace())).map(drop)
}
