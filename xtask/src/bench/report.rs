//! Figures, and the machine that they come from.

use std::{fmt, fs, process::Command, thread};

use anyhow::Result;

use super::Programs;

/// Kept in order. Shown as the median, then the least and the most.
#[derive(Default)]
pub(super) struct Samples(Vec<f64>);

impl Samples {
    pub(super) fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$} ({least:.digits$}–{most:.digits$})", self.median())
    }
}

/// The target for a ratio.
#[derive(Clone, Copy)]
pub(super) enum Bound {
    None,
    AtMost(f64),
}

pub(super) fn ratio(what: &str, ours: &Samples, theirs: &Samples, bound: Bound) {
    let ratio = ours.median() / theirs.median();
    let verdict = match bound {
        Bound::None => String::new(),
        Bound::AtMost(most) => {
            format!(" (target: at most {most}×, {})", if ratio <= most { "met" } else { "MISSED" })
        }
    };
    println!("- {what}: {ratio:.2}×{verdict}");
}

pub(super) fn machine(programs: &Programs) -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let line =
            text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
        Ok(line.map_or("unknown", |(_, value)| value.trim()).to_owned())
    };
    let memory_kib: u64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let nginx = Command::new(&programs.nginx).arg("-v").output()?.stderr;
    Ok(format!(
        "{}, {} cores, {} GiB, Linux {}, load average {}\nDeno {}, {}; process isolation",
        field("/proc/cpuinfo", "model name")?,
        thread::available_parallelism()?,
        memory_kib.div_ceil(1 << 20),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default(),
        tindra_images::DENO_VERSION,
        String::from_utf8_lossy(&nginx).trim().trim_start_matches("nginx version: "),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_show_their_median_and_spread() {
        let mut samples = Samples::default();
        [9.0, 1.0, 2.0].into_iter().for_each(|value| samples.push(value));
        assert_eq!(format!("{samples:.0}"), "2 (1–9)");
        samples.push(3.0);
        assert_eq!(format!("{samples:.1}"), "2.5 (1.0–9.0)");
    }
}
