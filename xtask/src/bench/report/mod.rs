//! From samples to tables, ratios and charts.

mod capacity;
mod chart;
mod figures;
mod results;
mod sections;
mod targets;

use std::{fs, process::Command, thread};

use anyhow::Result;

pub(crate) use self::results::{REGION_END, REGION_START, rewrite_region};
pub(super) use self::{
    figures::{Figures, Samples},
    results::Results,
    targets::{Bound, row as target_row},
};
use super::{Programs, tools};

pub(super) fn machine(programs: &Programs) -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let line =
            text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
        Ok(line.map_or("unknown", |(_, value)| value.trim()).to_owned())
    };
    let memory_kib: u64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let nginx = Command::new(&programs.nginx).arg("-v").output()?.stderr;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{}, {} cores, {} GiB, Linux {}; load average {} beforehand.\n\
         Deno {}, nginx {}, workerd {}, Hono {}.",
        field("/proc/cpuinfo", "model name")?,
        thread::available_parallelism()?,
        memory_kib.div_ceil(1 << 20),
        kernel.trim().split('-').next().unwrap_or_default(),
        fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default(),
        tindra_images::DENO_VERSION,
        String::from_utf8_lossy(&nginx).trim().trim_start_matches("nginx version: nginx/"),
        tools::WORKERD.version,
        tools::HONO.version,
    ))
}
