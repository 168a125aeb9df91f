//! Load from `wrk`.

use std::{io::Write, net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::{client, workloads::Workload};
use crate::shell;

const SUMMARY: &str = r#"
function done(summary, latency)
  local e = summary.errors
  print("summary", summary.requests, summary.duration, summary.bytes,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99))
end
"#;

pub(super) struct Load {
    pub(super) p50_micros: f64,
    pub(super) p99_micros: f64,
    pub(super) per_second: f64,
}

/// Fails on any socket error or error status, on too few bytes, and if the body is wrong afterwards.
/// Reading every body in `wrk` would take CPU from the servers.
pub(super) fn run(
    address: SocketAddr,
    workload: &Workload,
    connections: usize,
    time: Duration,
) -> Result<Load> {
    let mut script = tempfile::NamedTempFile::new()?;
    script.write_all(SUMMARY.as_bytes())?;
    let mut wrk = Command::new("wrk");
    wrk.args([
        "-t1",
        &format!("-c{connections}"),
        &format!("-d{}s", time.as_secs()),
        "--timeout=30s",
    ]);
    wrk.arg("-s").arg(script.path()).arg(format!("http://{address}{}", workload.path));
    let load = parse(&shell::output(&mut wrk)?, (workload.expected)().len())?;
    client::get(address, workload)?;
    Ok(load)
}

fn parse(printed: &str, body_bytes: usize) -> Result<Load> {
    let line = printed.lines().find_map(|line| line.strip_prefix("summary"));
    let numbers = line.context("wrk printed no summary")?.split_whitespace().map(str::parse);
    let numbers: Vec<f64> = numbers.collect::<Result<_, _>>()?;
    let [requests, micros, bytes, errors, p50_micros, p99_micros] = numbers[..] else {
        bail!("wrk's summary is malformed:\n{printed}");
    };
    ensure!(requests > 0.0 && errors == 0.0, "requests failed:\n{printed}");
    ensure!(bytes >= requests * body_bytes as f64, "responses were short:\n{printed}");
    Ok(Load { p50_micros, p99_micros, per_second: requests / micros * 1e6 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_without_failures_gives_figures() {
        let load = parse("Running\nsummary\t500\t2000000\t5000\t0\t40\t90\n", 10).unwrap();
        assert_eq!((load.per_second, load.p50_micros, load.p99_micros), (250.0, 40.0, 90.0));
        for failed in
            ["summary 500 1 5000 1 40 90", "summary 500 1 4999 0 40 90", "summary 0 1 0 0 0 0"]
        {
            assert!(parse(failed, 10).is_err(), "{failed}");
        }
    }
}
