//! The host's share of an instance: a process, a folder, a cgroup and a user. They go away together.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};
use parking_lot::Mutex;
use tindra_sys::Lifeline;
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    sync::SetOnce,
    task::spawn_blocking,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    cgroup::{Cgroup, Cgroups, Freezer},
    output::Output,
};
use crate::{
    Config,
    instance::Channel,
    store::{Pinned, empty_dir},
};

/// Machines on one node, and so the users numbered from the first uid.
const MAX_MACHINES: u32 = 1 << 16;

#[derive(Default)]
struct Numbers {
    next: u32,
    free: Vec<u32>,
}

pub(super) struct Machines {
    /// Each machine's folder is in here, where the jailer would make it.
    pub(super) dir: PathBuf,
    cgroups: Arc<Cgroups>,
    first_uid: Option<u32>,
    numbers: Arc<Mutex<Numbers>>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Machines {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let dir = config.data_dir.join("run/firecracker");
        empty_dir(&dir).with_context(|| format!("cannot clear {}", dir.display()))?;
        let first_uid = config.first_uid;
        ensure!(
            first_uid > 0 && first_uid.checked_add(MAX_MACHINES).is_some(),
            "{first_uid} cannot be the first uid"
        );
        Ok(Self {
            dir,
            cgroups: Arc::new(Cgroups::claim()),
            first_uid: may_become(first_uid).then_some(first_uid),
            numbers: Arc::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        })
    }

    pub(super) fn slot(&self) -> Result<Slot> {
        ensure!(!self.stopping.is_cancelled(), "the node is stopping");
        let name = format!("{:016x}", fastrand::u64(..));
        let cgroup = Arc::new(self.cgroups.create(&name).context("cannot make a cgroup")?);
        let number = {
            let mut numbers = self.numbers.lock();
            ensure!(numbers.next < MAX_MACHINES || !numbers.free.is_empty(), "too many instances");
            numbers.free.pop().unwrap_or_else(|| {
                numbers.next += 1;
                numbers.next - 1
            })
        };
        let slot = Slot {
            dir: self.dir.join(&name),
            name,
            cgroup,
            uid: self.first_uid.map(|first| first + number),
            number,
            numbers: self.numbers.clone(),
        };
        DirBuilder::new()
            .mode(0o700)
            .create(&slot.dir)
            .context("cannot make an instance's folder")?;
        Ok(slot)
    }

    /// Runs `command` in `slot`, by way of `spawn`. The process is sent `stop` to end it, and is killed if the agent dies.
    pub(super) fn launch(
        &self,
        slot: Slot,
        mut command: Command,
        stop: Signal,
        channel: Channel,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> Result<Machine> {
        let (lifeline, stdin) = Lifeline::new()?;
        let (printed, printing) = io::pipe()?;
        // In a group of its own, Ctrl-C does not reach it before the agent has drained.
        command.stdin(stdin).stdout(printing.try_clone()?).stderr(printing).process_group(0);
        let program = command.as_std().get_program().to_owned();
        let mut child =
            spawn(&mut command).with_context(|| format!("cannot run {}", program.display()))?;
        drop(command);
        let pid = child.id().context("the process has no ID")?;
        lifeline.attach(pid)?;

        let output = Output::default();
        tokio::spawn(output.clone().read(pipe::Receiver::from_owned_fd(printed.into())?));
        let (unwanted, released) = (self.stopping.child_token(), CancellationToken::new());
        let exited = Arc::new(SetOnce::new());
        let machine = Machine {
            name: slot.name.clone(),
            pid,
            channel,
            output,
            cgroup: slot.cgroup.clone(),
            pins: Vec::new(),
            unwanted: unwanted.clone().drop_guard(),
            exited: exited.clone(),
            released: released.clone(),
        };
        self.tasks.spawn(async move {
            if unwanted.run_until_cancelled(child.wait()).await.is_none() {
                _ = kill(Pid::from_raw(pid.cast_signed()), stop);
                slot.cgroup.freezer().map(|freezer| freezer.set(false));
                _ = child.wait().await;
            }
            _ = exited.set(if slot.cgroup.ran_out_of_memory() {
                Exit::OutOfMemory
            } else {
                Exit::Other
            });
            drop(lifeline);
            _ = spawn_blocking(|| drop(slot)).await;
            released.cancel();
        });
        Ok(machine)
    }

    /// Runs `work` until it ends or the node stops.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Ends every machine, and returns once nothing of them is left.
    pub(super) async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.cgroups.release();
    }
}

/// Root in a rootless container has too few users to give away, and counts as an ordinary user.
fn may_become(first_uid: u32) -> bool {
    if !geteuid().is_root() {
        return false;
    }
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let numbers: Vec<u64> = map.split_whitespace().flat_map(str::parse).collect();
    let mut ranges = numbers.chunks_exact(3).map(|line| line[0]..line[0] + line[2]);
    let exists = ranges.any(|range| range.contains(&first_uid.into()));
    if !exists {
        tracing::warn!(
            "user {first_uid} does not exist here, so instances share this one; see --first-uid"
        );
    }
    exists
}

/// What a machine is given. Dropping it takes all of that back.
pub(super) struct Slot {
    pub(super) name: String,
    pub(super) dir: PathBuf,
    pub(super) cgroup: Arc<Cgroup>,
    /// Only root can give each machine a user.
    pub(super) uid: Option<u32>,
    number: u32,
    numbers: Arc<Mutex<Numbers>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.cgroup.remove();
        _ = fs::remove_dir_all(&self.dir);
        self.numbers.lock().free.push(self.number);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    OutOfMemory,
    Other,
}

/// A running sandbox or Firecracker process. Dropping it ends it.
pub(crate) struct Machine {
    pub(crate) name: String,
    pub(crate) channel: Channel,
    pub(crate) output: Output,
    pub(crate) pid: u32,
    pub(super) cgroup: Arc<Cgroup>,
    pins: Vec<Pinned>,
    unwanted: DropGuard,
    exited: Arc<SetOnce<Exit>>,
    released: CancellationToken,
}

impl Machine {
    /// Keeps a stored image or snapshot for as long as this runs.
    pub(super) fn pin(&mut self, stored: Pinned) {
        self.pins.push(stored);
    }

    pub(crate) fn freezer(&self) -> Option<Freezer> {
        self.cgroup.freezer()
    }

    pub(crate) fn memory_share(&self) -> Option<f64> {
        self.cgroup.memory_share()
    }

    pub(super) fn is_running(&self) -> bool {
        !self.exited.initialized()
    }

    pub(crate) async fn exited(&self) -> Exit {
        *self.exited.wait().await
    }

    /// Returns once nothing of it is left.
    pub(crate) async fn stop(self) {
        drop(self.unwanted);
        self.released.cancelled().await;
    }
}
