//! Facts about the machine that the agent runs on.

use std::{fs, time::Duration};

/// Whether microVMs can run here, or why not.
///
/// An openable `/dev/kvm` is not enough: some hosts back it with software, on which a guest crawls and dies.
pub fn hardware_virtualisation() -> Result<(), String> {
    let flags = cpu_fact("flags").unwrap_or_default();
    if !flags.split(' ').any(|flag| flag == "vmx" || flag == "svm") {
        return Err("the CPU offers no hardware virtualisation (no vmx or svm flag)".into());
    }
    if !nix::unistd::geteuid().is_root() {
        return Err("Firecracker's jailer needs root".into());
    }
    let kvm = fs::OpenOptions::new().read(true).write(true).open("/dev/kvm");
    kvm.map(drop).map_err(|error| format!("cannot open /dev/kvm: {error}"))
}

/// What a snapshot needs to be the same when it is restored.
pub(crate) fn hardware_identity() -> String {
    let cpu = ["vendor_id", "cpu family", "model", "stepping", "microcode", "flags"].map(cpu_fact);
    format!("{cpu:?} {}", read("/proc/sys/kernel/osrelease"))
}

/// How long the threads of a process and its descendants have run, or waited for a core.
pub(crate) fn runnable_time(pid: u32) -> Option<Duration> {
    /// A runtime has a dozen.
    const MAX_THREADS: usize = 64;
    let (mut processes, mut nanos, mut threads) = (vec![pid.to_string()], 0, 0);
    while let Some(pid) = processes.pop() {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten() {
            threads += 1;
            let counts = fs::read_to_string(thread.path().join("schedstat"))
                .ok()
                .filter(|_| threads <= MAX_THREADS)?;
            nanos += counts.split(' ').take(2).flat_map(str::parse::<u64>).sum::<u64>();
            let children = fs::read_to_string(thread.path().join("children")).ok()?;
            processes.extend(children.split_whitespace().map(String::from));
        }
    }
    Some(Duration::from_nanos(nanos)).filter(|time| !time.is_zero())
}

pub(crate) fn physical_address_bits() -> Option<u32> {
    cpu_fact("address sizes")?.split(' ').next()?.parse().ok()
}

pub(crate) fn boot_id() -> String {
    read("/proc/sys/kernel/random/boot_id")
}

/// Whether any interface has a global IPv6 address.
pub(crate) fn has_ipv6() -> bool {
    read("/proc/net/if_inet6").lines().any(|line| line.starts_with(['2', '3']))
}

pub(crate) struct Memory {
    pub(crate) total_mib: u64,
    pub(crate) available_mib: u64,
}

pub(crate) fn memory() -> Option<Memory> {
    let text = read("/proc/meminfo");
    let mib = |name| Some(field(&text, name)?.trim_end_matches(" kB").parse::<u64>().ok()? / 1024);
    Some(Memory { total_mib: mib("MemTotal")?, available_mib: mib("MemAvailable")? })
}

/// Clock ticks since boot, over all cores. Guests are counted as busy.
#[derive(Clone, Copy, Default)]
pub(crate) struct CpuTime {
    idle: u64,
    total: u64,
}

impl CpuTime {
    pub(crate) fn now() -> Self {
        let text = read("/proc/stat");
        let ticks: Vec<u64> =
            text.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        Self { idle: ticks.iter().skip(3).take(2).sum(), total: ticks.iter().sum() }
    }

    pub(crate) fn busy_per_mille_since(self, earlier: Self) -> u32 {
        let total = self.total.saturating_sub(earlier.total);
        let busy = total.saturating_sub(self.idle.saturating_sub(earlier.idle));
        u32::try_from(busy * 1000 / total.max(1)).unwrap_or(1000)
    }
}

/// The value on the first `name: value` line of a file in `/proc`.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = text.lines().filter_map(|line| line.split_once(':'));
    lines.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn cpu_fact(name: &str) -> Option<String> {
    field(&read("/proc/cpuinfo"), name).map(str::to_owned)
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
