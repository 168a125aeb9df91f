//! The checks that start no instance.

use std::{
    fs,
    path::{self, Path},
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{Resource, getrlimit},
    statvfs::{FsFlags, statvfs},
};
use tempfile::TempDir;
use tindra_edge::Sizes;
use tindra_net::SocketDir;

use super::{check::Check, hardware::setting};

/// The release's images, their unpacked copies and a few snapshots.
const LEAST_FREE_MIB: u64 = 1024;
/// The kernel's limit on a Unix socket's path.
const SOCKET_PATH_BYTES: usize = 107;
/// It brought the mount calls that process isolation uses.
const OLDEST_LINUX: [u32; 2] = [5, 12];

/// Also gives a temporary folder there, if instances could run from it.
pub(super) fn data_folder(given: Option<&Path>) -> (Option<TempDir>, Check) {
    const NAME: &str = "data folder";
    let fix = "give --data-dir, here and to the server, on a writable disk without noexec";
    match scratch_in(given) {
        Ok((scratch, found, free_mib)) if free_mib >= LEAST_FREE_MIB => {
            (Some(scratch), Check::ok(NAME, found))
        }
        Ok((scratch, found, _)) => {
            let fix = "free 1 GiB or more, or give --data-dir on a larger disk";
            (Some(scratch), Check::warning(NAME, found, fix))
        }
        Err(error) => (None, Check::of(NAME, Err(error), fix)),
    }
}

fn scratch_in(given: Option<&Path>) -> Result<(TempDir, String, u64)> {
    let dir = given.map_or_else(|| Ok(tindra_images::cache_dir()), path::absolute)?;
    if given.is_none() {
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    }
    // A folder that a server has yet to make is not made here, as the wrong user might then own it.
    let nearest = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
    let shown = nearest.display();
    let scratch = tempfile::Builder::new().prefix("tindra-doctor-").tempdir_in(nearest);
    let scratch = scratch.map_err(|error| std::io::Error::from(error.kind()));
    let scratch = scratch.with_context(|| format!("cannot write in {shown}"))?;
    let disk = statvfs(nearest)?;
    ensure!(!disk.flags().contains(FsFlags::ST_NOEXEC), "{shown} is mounted with noexec");
    let free_mib = (disk.blocks_available() * disk.fragment_size()) >> 20;
    Ok((scratch, format!("{shown} has {:.1} GiB free", free_mib as f64 / 1024.0), free_mib))
}

/// Binds a socket whose path is too long, in the way that servers do.
pub(super) fn socket_path(scratch: &Path) -> Check {
    let deep = scratch.join("s".repeat(SOCKET_PATH_BYTES));
    let bind = || {
        fs::create_dir(&deep)?;
        SocketDir::open(&deep)?.bind("s").context("cannot bind a socket through /proc/self/fd")?;
        let length = deep.join("s").as_os_str().len();
        Ok(format!("one of {length} bytes works, so no data folder is too deep"))
    };
    Check::of("socket path", bind(), "mount /proc, and keep the data folder on a local disk")
}

/// Servers raise their soft limit to the hard one. A visitor in a function holds two descriptors.
pub(super) fn open_files() -> Check {
    const NAME: &str = "open files";
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let visitors = Sizes::default().connections as u64;
    if most >= 2 * visitors {
        return Check::ok(NAME, format!("up to {most}"));
    }
    let found = format!("up to {most}, enough for about {} of {visitors} visitors", most / 2);
    let fix = "set LimitNOFILE=1048576 in the unit, or `* hard nofile 1048576` in /etc/security/limits.conf";
    Check::warning(NAME, found, fix)
}

pub(super) fn cgroups() -> Check {
    const NAME: &str = "cgroups";
    let weaker = tindra_agent::cgroup_shortfalls();
    if weaker.is_empty() {
        return Check::ok(NAME, "CPU, memory and processes are limited, and idle instances frozen");
    }
    let fix = if nix::unistd::geteuid().is_root() {
        "boot with systemd.unified_cgroup_hierarchy=1; a container needs a writable /sys/fs/cgroup"
    } else {
        "run as root, or under `systemd-run --user --scope -p Delegate=yes` on a cgroup v2 host"
    };
    Check::warning(NAME, weaker.join("\n"), fix)
}

pub(super) fn linux() -> Check {
    let release = setting("/proc/sys/kernel/osrelease");
    if is_recent(&release) {
        return Check::ok("linux", release);
    }
    let [major, minor] = OLDEST_LINUX;
    let fix = format!("upgrade to Linux {major}.{minor} or newer");
    Check::failed("linux", format!("{release} is too old for process isolation"), &fix)
}

fn is_recent(release: &str) -> bool {
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(OLDEST_LINUX)
}

/// What lets one microVM watch another.
pub(super) fn shared_hardware() -> Check {
    const NAME: &str = "side channels";
    let mut on = vec![
        (
            "SMT",
            "/sys/devices/system/cpu/smt/active",
            "echo off >/sys/devices/system/cpu/smt/control",
        ),
        ("KSM", "/sys/kernel/mm/ksm/run", "echo 2 >/sys/kernel/mm/ksm/run"),
    ];
    on.retain(|(_, state, _)| setting(state) == "1");
    if on.is_empty() {
        return Check::ok(NAME, "SMT and KSM are off");
    }
    let (names, fixes): (Vec<_>, Vec<_>) = on.iter().map(|&(name, _, fix)| (name, fix)).unzip();
    let found = format!("{} on, which matters if strangers deploy here", names.join(" and "));
    Check::warning(NAME, found, &fixes.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_compare_as_numbers() {
        for release in ["5.12", "5.12.0-rc1", "5.100.1", "6.1.0-28-amd64", "10.0"] {
            assert!(is_recent(release), "{release}");
        }
        for release in ["5.11.22", "5.4.0-200-generic", "4.19", ""] {
            assert!(!is_recent(release), "{release}");
        }
    }
}
