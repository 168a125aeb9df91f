//! Starts Firecracker under its jailer: in a chroot, as a user of its own, in its own cgroup.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tindra_protocol::{Digest, guest::OOM_SCORE};
use tokio::{process::Command, task::spawn_blocking, time::timeout};

use super::{
    api::{self, Api, Controls, Logger},
    runtimes::Runtimes,
    seccomp::{self, PROGRAM},
    vmm::Vmm,
};
use crate::{
    FirecrackerConfig,
    instance::Channel,
    isolation::machine::Machines,
    state::AgentState,
    store::{Pinned, Store},
};

/// Firecracker prints this once its API socket takes calls, and that thread has its seccomp filter.
const API_READY: &str = "API server started";

pub(super) struct Jailer {
    machines: Arc<Machines>,
    jailer: PathBuf,
    /// Holds a copy of Firecracker, so that an upgrade on the host cannot change it under our snapshots.
    program_dir: Pinned,
    needs_seccomp: bool,
    timeout: Duration,
    pub(super) runtimes: Option<Arc<Runtimes>>,
}

impl Jailer {
    pub(super) fn new(
        node: &AgentState,
        machines: Arc<Machines>,
        programs: &FirecrackerConfig,
        firecracker: Digest,
        runtimes: Option<Arc<Runtimes>>,
    ) -> Result<Self> {
        let name = format!("{firecracker}.firecracker");
        Ok(Self {
            machines,
            runtimes,
            jailer: programs.jailer.clone(),
            program_dir: store_program(&node.store, &programs.firecracker, &name)?,
            needs_seccomp: !programs.allow_without_seccomp,
            timeout: node.config.timeouts.start,
        })
    }

    /// Fails if the jailer does not work here, or this Firecracker would run unconfined.
    pub(super) async fn check(&self) -> Result<()> {
        let probe = self.spawn().await?.machine;
        let pid = probe.pid;
        if self.needs_seccomp {
            spawn_blocking(move || seccomp::check_build(pid)).await??;
        }
        probe.stop().await;
        Ok(())
    }

    /// A jailed Firecracker that has been told of no guest yet.
    pub(super) async fn spawn(&self) -> Result<Vmm> {
        let slot = self.machines.slot()?;
        let uid = slot.uid.context("the jailer needs root")?;
        let root = slot.dir.join("root");
        fs::create_dir(&root)?;
        let (channel, listeners) = Channel::open(&root, true)?;

        let mut command = Command::new(&self.jailer);
        command.env_clear().args([
            "--id",
            &slot.name,
            "--uid",
            &uid.to_string(),
            "--gid",
            &uid.to_string(),
        ]);
        command.arg("--exec-file").arg(self.program_dir.join(PROGRAM));
        command
            .arg("--chroot-base-dir")
            .arg(self.machines.dir.parent().context("no folder for jails")?);
        // Told of cgroups, the jailer may join one of its own choice. The process is added to ours below.
        command.args(["--", "--api-sock", api::SOCKET]);
        let spawn = |command: &mut Command| match &self.runtimes {
            Some(runtimes) => runtimes.show_to(&root, || command.spawn()),
            None => command.spawn(),
        };
        let machine = self.machines.launch(slot, command, Signal::SIGKILL, channel, spawn)?;

        if timeout(self.timeout, machine.output.wait_for(API_READY)).await != Ok(true) {
            return Err(machine.output.explain(anyhow::anyhow!("Firecracker did not start")).await);
        }
        let (cgroup, pid) = (machine.cgroup.clone(), machine.pid);
        spawn_blocking(move || cgroup.add(pid))
            .await?
            .context("cannot put Firecracker in its cgroup")?;
        fs::write(format!("/proc/{pid}/oom_score_adj"), OOM_SCORE)?;
        let api = Api::connect(machine.channel.dir.clone(), self.timeout).await?;
        // A restore would print nine lines. And it is the first call that pages in the API's code.
        api.put("/logger", &Logger { level: "Warning" }).await?;
        Ok(Vmm {
            machine,
            listeners,
            controls: Controls { api, root, uid, device_sizes: [0; 3] },
            runtimes: self.runtimes.clone(),
            needs_seccomp: self.needs_seccomp,
        })
    }
}

/// Copies a program into the store, from where it can be linked into jails. The entry is a folder that
/// holds it under the extension of `name`.
pub(super) fn store_program(store: &Store, source: &Path, name: &str) -> Result<Pinned> {
    if let Some(stored) = store.get(name) {
        return Ok(stored);
    }
    let scratch = store.scratch()?;
    let copy =
        scratch.path().join(Path::new(name).extension().context("the name has no extension")?);
    fs::copy(source, &copy).with_context(|| format!("cannot copy {}", source.display()))?;
    fs::set_permissions(&copy, Permissions::from_mode(0o555))?;
    Ok(store.publish(name, scratch.path())?)
}

/// Stands in for the function image while a generic snapshot is made.
pub(super) fn blank_device(dir: &Path, bytes: u64) -> Result<Pinned> {
    let path = dir.join("blank");
    let file = File::create(&path)?;
    file.set_len(bytes)?;
    file.set_permissions(Permissions::from_mode(0o444))?;
    Ok(Arc::new(path))
}
