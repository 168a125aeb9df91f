//! What the kernel has counted of a node's microVMs.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};

/// What a Firecracker has used so far. The faults that KVM takes for its guest count as its own.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) faults: u32,
    /// CPU time of the threads that load the snapshot and run the devices.
    pub(super) monitor_ms: f64,
    /// CPU time of the threads that run the guest, with KVM's work for it.
    pub(super) guest_ms: f64,
}

/// Of the node whose data is under `dir`, by process ID.
pub(super) fn firecrackers(dir: &Path) -> Result<HashMap<u32, Usage>> {
    let jails = fs::read_dir(dir.join("data/agent/run/firecracker"))?.flatten();
    let pids = jails.filter_map(|jail| number_in(&jail.path().join("root/firecracker.pid")));
    Ok(pids.filter_map(|pid| Some((pid, usage(pid)?))).collect())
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

/// The second-level faults that all guests take during `work`, by their cause.
pub(super) fn trace_faults(
    work: impl FnOnce() -> Result<()>,
) -> Result<HashMap<&'static str, u32>> {
    /// Where Firecracker puts persistent memory.
    const IMAGES: u64 = 512 << 30;
    const WRITE: u64 = 2;
    let tracer = Path::new("/sys/kernel/debug/tracing/instances/tindra-bench");
    fs::create_dir_all(tracer)?;
    fs::write(tracer.join("buffer_size_kb"), "4096")?;
    fs::write(tracer.join("events/kvm/kvm_page_fault/enable"), "1")?;
    let (done, trace) = (work(), fs::read_to_string(tracer.join("trace")));
    fs::remove_dir(tracer)?;
    done?;

    let (mut causes, mut seen) = (HashMap::new(), HashSet::new());
    for line in trace?.lines() {
        let field = |name| {
            let digits = line.split_once(name)?.1.split(' ').next()?;
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
        };
        let Some((address, code)) = field("address ").zip(field("error_code ")) else { continue };
        let cause = match (seen.insert(address >> 12), code & WRITE != 0) {
            _ if address >= IMAGES => "image-reads",
            (_, false) => "reads",
            (true, true) => "writes",
            (false, true) => "second-writes",
        };
        *causes.entry(cause).or_default() += 1;
    }
    Ok(causes)
}

/// The pages of its snapshot that a Firecracker has copied, for its guest to write to.
pub(super) fn copied_kib(pid: u32) -> Result<u32> {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
    let copied = |mapping: &str| {
        let line = mapping.lines().find_map(|line| line.strip_prefix("Anonymous:"))?;
        line.split_whitespace().next()?.parse::<u32>().ok()
    };
    Ok(maps.split("/memory\n").skip(1).filter_map(copied).sum())
}
