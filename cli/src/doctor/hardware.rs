//! What a reader of this host's figures needs to know about it. Nothing here names the host.

use std::{fmt, fs, thread};

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Hardware {
    cpu: String,
    /// That this process may use.
    cpu_threads: usize,
    memory_mib: u64,
    virtual_machine: bool,
    linux: String,
    /// The last minute's average. Figures from a busy host say little.
    load: f64,
}

impl Hardware {
    pub(super) fn read() -> Self {
        let memory = field("/proc/meminfo", "MemTotal");
        let load = setting("/proc/loadavg").split(' ').next().and_then(|it| it.parse().ok());
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            cpu_threads: thread::available_parallelism().map_or(1, usize::from),
            memory_mib: memory.trim_end_matches(" kB").parse().unwrap_or(0) / 1024,
            virtual_machine: has_cpu_flag("hypervisor"),
            linux: setting("/proc/sys/kernel/osrelease"),
            load: load.unwrap_or_default(),
        }
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { cpu, cpu_threads, linux, load, .. } = self;
        let kind = if self.virtual_machine { "a virtual machine" } else { "bare metal" };
        let gib = self.memory_mib as f64 / 1024.0;
        write!(out, "{cpu_threads} × {cpu}, {gib:.1} GiB, {kind}, Linux {linux}, load {load}")
    }
}

pub(super) fn has_cpu_flag(flag: &str) -> bool {
    field("/proc/cpuinfo", "flags").split(' ').any(|has| has == flag)
}

/// A one-line file of the kernel's, or nothing if this kernel lacks it.
pub(super) fn setting(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn field(path: &str, name: &str) -> String {
    let text = setting(path);
    let mut lines = text.lines().filter_map(|line| line.split_once(':'));
    lines.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim()).to_owned()
}
