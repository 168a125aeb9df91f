//! Runs one target under libFuzzer, shut inside the current folder. `cargo xtask fuzz` starts it.

#![no_main]

use std::{env, fs, sync::OnceLock, time::Duration};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::signal::{Signal, raise},
    time::{ClockId, clock_gettime},
    unistd::{chroot, getegid, geteuid},
};
use tindra_fuzz::{TARGETS, Target};

/// Times are in CPU time, so that a busy host neither shortens a run nor makes an input look slow.
const MAX_TIME_PER_INPUT: Duration = Duration::from_secs(2);

struct Run {
    target: Target,
    time: Duration,
    names_in_root: usize,
}

static RUN: OnceLock<Run> = OnceLock::new();

libfuzzer_sys::fuzz_target!(init: assert!(RUN.set(Run::begin()).is_ok()), |input: &[u8]| {
    RUN.get().expect("libFuzzer calls `init` first").check(input);
});

impl Run {
    fn begin() -> Self {
        let setting = |name| env::var(name).expect("start this with `cargo xtask fuzz`");
        let name = setting("TINDRA_FUZZ_TARGET");
        let (_, target) = TARGETS.into_iter().find(|it| it.0 == name).expect("no such target");
        let time = Duration::from_secs(setting("TINDRA_FUZZ_SECONDS").parse().unwrap());
        confine().expect("fuzzing needs user namespaces");
        Self { target, time, names_in_root: names_in_root() }
    }

    fn check(&self, input: &[u8]) {
        let began = cpu_time();
        (self.target)(input);
        let ended = cpu_time();
        assert!(ended - began < MAX_TIME_PER_INPUT, "one input took {:?}", ended - began);
        assert_eq!(names_in_root(), self.names_in_root, "an absolute path was written to");
        if ended > self.time {
            // libFuzzer then prints its figures and exits with 0.
            raise(Signal::SIGUSR1).unwrap();
        }
    }
}

/// Makes the current folder the root, with `/tmp` in memory. An unpacker at fault then harms nothing.
fn confine() -> std::io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
    fs::create_dir_all("tmp")?;
    mount(Some("tmpfs"), "tmp", Some("tmpfs"), MsFlags::empty(), Some("size=256m"))?;
    Ok(chroot(".")?)
}

fn names_in_root() -> usize {
    fs::read_dir("/").unwrap().count()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap().into()
}
