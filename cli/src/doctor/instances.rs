//! The checks that lead up to a real instance of each isolation.

use std::{path::Path, time::Instant};

use anyhow::{Result, anyhow, ensure};
use nix::{
    sys::statvfs::{FsFlags, statvfs},
    unistd::geteuid,
};
use tempfile::TempDir;

use super::{
    Flags,
    check::{Check, Status},
    hardware::has_cpu_flag,
    host,
    trial::{Isolation, Trials},
};
use crate::server_flags::IsolationFlags;

/// Deno and the bundler, which every trial needs.
pub(super) fn tools(flags: &Flags, data: Option<TempDir>) -> (Option<Trials>, [Check; 2]) {
    let deno = match tindra_images::deno(flags.deno.as_deref()) {
        Ok(deno) => deno,
        Err(error) => {
            let version = tindra_images::DENO_VERSION;
            let fix = format!("put Deno {version} on PATH, or name its binary with --deno");
            return (None, [Check::of("deno", Err(error.into()), &fix), Check::skipped("bundler")]);
        }
    };
    let found = Check::ok("deno", deno.display().to_string());
    let fix = "let this host reach an npm registry once; NPM_CONFIG_REGISTRY names a mirror";
    match data.map(|data| Trials::prepare(flags, &deno, data)) {
        Some(Ok(trials)) => (Some(trials), [found, Check::ok("bundler", "a function was built")]),
        Some(Err(error)) => (None, [found, Check::of("bundler", Err(error), fix)]),
        None => (None, [found, Check::skipped("bundler")]),
    }
}

/// All pass only if a function has answered under process isolation.
pub(super) fn sandbox(trials: Option<&Trials>) -> Vec<Check> {
    let fix = "follow that advice, or use --isolation firecracker";
    let mut checks = vec![host::linux()];
    checks.push(start("user namespaces", Isolation::Process, trials, &checks, fix));
    checks
}

/// All pass only if a function has answered from a microVM.
pub(super) fn microvm(flags: &IsolationFlags, trials: Option<&Trials>) -> Vec<Check> {
    let mut checks = vec![virtualisation(), guest_kernel(flags.kernel.as_deref())];
    // It is downloaded only for a host that can use it.
    let find = if passed(&checks) {
        tindra_images::firecracker
    } else {
        tindra_images::installed_firecracker
    };
    let found = find(flags.firecracker.as_deref()).map(|found| {
        format!("{} with its jailer, at {}", found.version, found.firecracker.display())
    });
    let fix = "put its official release and jailer on PATH; once all else is ready, Tindra downloads them";
    checks.push(Check::of("firecracker", found.map_err(Into::into), fix));

    let no_devices = |trials: &Trials| {
        statvfs(trials.data_dir()).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NODEV))
    };
    let fix = if trials.is_some_and(no_devices) {
        "give --data-dir on a disk without nodev, since each jail has its own /dev/kvm"
    } else {
        "follow any advice above; on a slow or nested host raise --start-timeout, and look in dmesg"
    };
    checks.push(start("microvm boot", Isolation::Firecracker, trials, &checks, fix));
    checks
}

fn virtualisation() -> Check {
    let flag = ["vmx", "svm"].into_iter().find(|flag| has_cpu_flag(flag));
    let fix = match flag {
        None if has_cpu_flag("hypervisor") => "turn on nested virtualisation, or use bare metal",
        None => "turn on VT-x or AMD-V in the firmware's settings",
        Some(_) if !geteuid().is_root() => "run this, and the server, as root",
        Some("vmx") => "modprobe kvm_intel; a container needs --device /dev/kvm",
        Some(_) => "modprobe kvm_amd; a container needs --device /dev/kvm",
    };
    let found = tindra_agent::hardware_virtualisation()
        .map(|()| format!("the CPU has {}, and /dev/kvm opens", flag.unwrap_or_default()));
    Check::of("virtualisation", found.map_err(|why| anyhow!(why)), fix)
}

fn guest_kernel(configured: Option<&Path>) -> Check {
    let found = || {
        let path = tindra_images::kernel(configured)?;
        Ok(format!("{}, at {}", tindra_images::kernel_version(&path)?, path.display()))
    };
    Check::of(
        "guest kernel",
        found(),
        "install Tindra's package, or run `tindra kernel` to build one",
    )
}

pub(super) fn passed(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status == Status::Ok)
}

fn start(
    name: &'static str,
    isolation: Isolation,
    trials: Option<&Trials>,
    needs: &[Check],
    fix: &str,
) -> Check {
    let Some(trials) = trials.filter(|_| passed(needs)) else { return Check::skipped(name) };
    let answer = || -> Result<String> {
        tracing::info!("Starting a function under {isolation} isolation");
        let began = Instant::now();
        let kind = trials.start(isolation, &[])?.request()?.kind;
        // Under Firecracker the pool is a snapshot, and a boot stands in when that does not work.
        ensure!(
            kind != "booted" || isolation == Isolation::Process,
            "no snapshot could be restored"
        );
        let what = match isolation {
            Isolation::Process => "a sandbox started",
            Isolation::Firecracker => "a microVM booted, its snapshot was restored",
        };
        Ok(format!(
            "{what}, and a function answered; {:.1} s in all",
            began.elapsed().as_secs_f64()
        ))
    };
    Check::of(name, answer(), fix)
}
