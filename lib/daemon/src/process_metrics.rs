//! The metrics of the process itself.

use std::fs;

use nix::sys::{
    resource::{Resource, UsageWho, getrlimit, getrusage},
    time::TimeValLike,
};

use crate::{
    log,
    metrics::{Metrics, seconds},
};

/// It blocks, for longer the more descriptors are open.
pub(crate) fn collect(metrics: &mut Metrics, started_at: u64) {
    metrics
        .family("tindra_build_info", "The release that runs")
        .by("version", [(env!("CARGO_PKG_VERSION"), true)]);
    metrics
        .family("tindra_output_dropped_total", "Messages lost to a slow reader of the output")
        .is(log::dropped());
    metrics
        .family("process_start_time_seconds", "When the process started")
        .is(seconds(started_at));
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let millis = (usage.user_time() + usage.system_time()).num_milliseconds();
        metrics
            .family("process_cpu_seconds_total", "CPU time, without that of instances")
            .is(seconds(millis.cast_unsigned()));
    }
    if let Some(bytes) = resident_bytes() {
        metrics
            .family("process_resident_memory_bytes", "Memory, without that of instances")
            .is(bytes);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        metrics.family("process_open_fds", "Open file descriptors").is(open.count());
    }
    if let Ok((most, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        metrics.family("process_max_fds", "The limit on open file descriptors").is(most);
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
