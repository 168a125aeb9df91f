//! Init under process isolation: it forks into new namespaces and makes the runtime image their root.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{SigSet, Signal, kill},
        wait::waitpid,
    },
    unistd::{Pid, chdir, getegid, geteuid, pivot_root, setsid},
};
use tindra_protocol::{
    Digest,
    guest::{self, FUNCTION_DIR, PLATFORM_DIR, SANDBOX_VARIABLE},
};
use tindra_sys::DetachedMount;

use crate::{
    channel::{Channel, SOCKET_DIR},
    machine::{FUNCTION_ID, Machine, link_descriptors, mount_new, mount_scratch},
    seccomp,
};

const NONE: Option<&str> = None;

const NO_NAMESPACES: &str = "\
process isolation needs user namespaces, and this host forbids them. As root, run whichever applies:
  sysctl -w user.max_user_namespaces=65536
  sysctl -w kernel.unprivileged_userns_clone=1                 (older Debian)
  sysctl -w kernel.apparmor_restrict_unprivileged_userns=0     (Ubuntu 23.10 and later)
In Docker, add --security-opt seccomp=unconfined --security-opt systempaths=unconfined.
The kernel said";

pub(crate) enum Launched {
    /// This process is the instance's PID 1.
    Inside(Sandbox),
    /// This process stayed outside, and the instance has ended.
    Ended(ExitCode),
}

pub(crate) struct Sandbox {
    plan: guest::Sandbox,
    /// A mount namespace with the host's files, and the instance's own. Closed before tenant code runs.
    namespaces: Option<(File, File)>,
}

pub(crate) fn launch() -> Result<Launched> {
    let plan = std::env::var(SANDBOX_VARIABLE).context(SANDBOX_VARIABLE)?;
    let plan: guest::Sandbox = serde_json::from_str(&plan)?;
    fs::write("/proc/self/oom_score_adj", guest::OOM_SCORE)?;
    for file in &plan.cgroups {
        fs::write(file, "0").with_context(|| format!("cannot join {}", file.display()))?;
    }

    let namespaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD]);
    signals.thread_block()?;
    let (mut mapped, mut announce) = io::pipe()?;
    if let Some(child) = tindra_sys::fork_into_namespaces(namespaces).context(NO_NAMESPACES)? {
        map_users(child, plan.uid)?;
        announce.write_all(&[1])?;
        // The agent asks with SIGTERM. PID 1 is reaped last, so this process outlives the whole instance.
        signals.wait()?;
        kill(child, Signal::SIGKILL)?;
        waitpid(child, None)?;
        return Ok(Launched::Ended(ExitCode::SUCCESS));
    }

    signals.thread_unblock()?;
    drop(announce);
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if mapped.read_exact(&mut [0]).is_err() {
        // The parent has said why.
        return Ok(Launched::Ended(ExitCode::FAILURE));
    }
    Sandbox::enter(plan).map(Launched::Inside)
}

/// Under a root agent init stays root and the runtime gets a user of its own. Otherwise both are the agent's user.
fn map_users(child: Pid, uid: Option<u32>) -> Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{child}/{file}"), text);
    match uid {
        Some(uid) => {
            let map = |own: u32| format!("0 {own} 1\n{FUNCTION_ID} {uid} 1");
            let (users, groups) = (map(0), map(getegid().as_raw()));
            write("uid_map", &users).and_then(|()| write("gid_map", &groups)).with_context(|| {
                format!("cannot run an instance as user {uid}: set the first uid to one that exists here")
            })
        }
        None => write("setgroups", "deny")
            .and_then(|()| write("uid_map", &format!("{FUNCTION_ID} {} 1", geteuid())))
            .and_then(|()| write("gid_map", &format!("{FUNCTION_ID} {} 1", getegid())))
            .context(NO_NAMESPACES),
    }
}

impl Sandbox {
    fn enter(plan: guest::Sandbox) -> Result<Self> {
        setsid()?;
        // The first call that needs a capability. Ubuntu allows the namespace and then denies those.
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
            .context(NO_NAMESPACES)?;
        let outer = File::open("/proc/self/ns/mnt")?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        let inner = File::open("/proc/self/ns/mnt")?;

        let root = plan.images.join(plan.base.runtime.to_string());
        bind_read_only(&root, &root)?;
        chdir(&root)?;
        bind_read_only(&plan.images.join(plan.base.platform.to_string()), inside(PLATFORM_DIR))?;
        let locked = MsFlags::MS_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY;
        mount_new("proc", "proc", locked, "hidepid=2").context(NO_NAMESPACES)?;
        mount_scratch(plan.memory_mib)?;
        fs::create_dir(inside(SOCKET_DIR))?;
        DetachedMount::of(&plan.channel)?.attach(inside(SOCKET_DIR))?;
        mount_devices()?;

        pivot_root(".", ".").context("cannot make the runtime image the root")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        chdir("/")?;
        prctl::set_dumpable(false)?;
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        Ok(Self { plan, namespaces: Some((outer, inner)) })
    }
}

impl Machine for Sandbox {
    const CHANNEL: Channel = Channel::Unix;

    fn memory_mib(&self) -> u32 {
        self.plan.memory_mib
    }

    fn confine(&self, runtime: &mut Command) -> Result<()> {
        if self.plan.uid.is_some() {
            runtime.uid(FUNCTION_ID).gid(FUNCTION_ID);
        }
        // For hosts with no pids cgroup. Before Linux 5.14 this counts all of a user's tasks on the host.
        if self.plan.uid.is_some() || counts_tasks_by_namespace() {
            let tasks = self.plan.max_tasks.into();
            setrlimit(Resource::RLIMIT_NPROC, tasks, tasks)?;
        }
        tindra_sys::confine_child(runtime, vec![seccomp::filter()?]);
        Ok(())
    }

    /// The runtime had to make its socket in the host's folder, and under an ordinary user it owns init's folders
    /// too. Tenant code may change none of them.
    fn seal(&self) -> Result<()> {
        for dir in ["/run", "/dev"] {
            let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
            mount(NONE, dir, NONE, flags | MsFlags::MS_NOSUID | MsFlags::MS_NODEV, NONE)?;
        }
        bind_read_only(Path::new(SOCKET_DIR), Path::new(SOCKET_DIR))
    }

    fn mount_function(&mut self, image: &Digest) -> Result<()> {
        let (outer, inner) = self.namespaces.take().context("the functions are already mounted")?;
        setns(outer, CloneFlags::CLONE_NEWNS)?;
        let tree = DetachedMount::of(&self.plan.images.join(image.to_string()));
        setns(inner, CloneFlags::CLONE_NEWNS)?;
        tree?.read_only()?.attach(Path::new(FUNCTION_DIR)).context("cannot mount the functions")
    }
}

fn counts_tasks_by_namespace() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(14))
}

/// An absolute path of the instance, relative to its root.
fn inside(path: &str) -> &Path {
    Path::new(path.trim_start_matches('/'))
}

fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    DetachedMount::of(source)
        .and_then(DetachedMount::read_only)
        .and_then(|tree| tree.attach(target))
        .with_context(|| format!("cannot mount {} (this needs Linux 5.12)", source.display()))
}

fn mount_devices() -> Result<()> {
    mount_new("tmpfs", "dev", MsFlags::MS_NOEXEC, "mode=755,size=64k")?;
    for name in ["null", "zero", "random", "urandom"] {
        let target = Path::new("dev").join(name);
        File::create(&target)?;
        DetachedMount::of(&Path::new("/dev").join(name))?.attach(&target)?;
    }
    link_descriptors()
}
