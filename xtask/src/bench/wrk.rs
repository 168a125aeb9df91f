//! Load from `wrk`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::SocketAddr,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::workloads::Workload;

/// For the tests of throughput.
pub(super) const CONNECTIONS: usize = 32;

const SUMMARY: &str = r#"
function done(summary, latency)
  local e = summary.errors
  print("summary", summary.requests, summary.duration, summary.bytes,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50))
end

local requests, turn = {}, 0
function init()
  for i, host in ipairs(hosts) do requests[i] = wrk.format(nil, nil, { Host = host }) end
  print("started")
  io.flush()
end

-- wrk calls into Lua for each request only if this function exists.
if #hosts > 1 then
  function request()
    turn = turn % #requests + 1
    return requests[turn]
  end
else
  wrk.headers.Host = hosts[1]
end
"#;

pub(super) struct Load {
    pub(super) requests: f64,
    pub(super) p50_micros: f64,
    pub(super) per_second: f64,
}

/// Asks `hosts` in turn. Fails on any socket error or error status, and on too few bytes. Reading every
/// body in `wrk` would take CPU from the servers, so the caller checks one afterwards.
pub(super) fn run(
    address: SocketAddr,
    hosts: &[String],
    workload: &Workload,
    connections: usize,
    time: Duration,
) -> Result<Load> {
    run_at(address, hosts, workload.path, (workload.expected)().len(), connections, time)
}

/// Each answer must have at least `length` bytes.
pub(super) fn run_at(
    address: SocketAddr,
    hosts: &[String],
    path: &str,
    length: usize,
    connections: usize,
    time: Duration,
) -> Result<Load> {
    let mut script = tempfile::NamedTempFile::new()?;
    let names: String = hosts.iter().map(|host| format!("{host:?},\n")).collect();
    write!(script, "local hosts = {{{names}}}{SUMMARY}")?;
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "--timeout=30s", &format!("-c{connections}")]);
    wrk.arg(format!("-d{}s", time.as_secs() + 1)).arg("-s").arg(script.path());
    wrk.arg(format!("http://{address}{path}"));
    let mut wrk = wrk.stdout(Stdio::piped()).spawn().context("cannot run wrk")?;

    // Its own limit is in whole seconds, but it also sums up when it is interrupted.
    let mut output = BufReader::new(wrk.stdout.take().context("wrk has no output")?);
    let mut printed = String::new();
    output.read_line(&mut printed)?;
    thread::sleep(time);
    _ = kill(Pid::from_raw(wrk.id().cast_signed()), Signal::SIGINT);
    output.read_to_string(&mut printed)?;
    wrk.wait()?;

    parse(&printed, length)
}

fn parse(printed: &str, body_bytes: usize) -> Result<Load> {
    let line = printed.lines().find_map(|line| line.strip_prefix("summary"));
    let numbers = line.context("wrk printed no summary")?.split_whitespace().map(str::parse);
    let numbers: Vec<f64> = numbers.collect::<Result<_, _>>()?;
    let [requests, micros, bytes, errors, p50_micros] = numbers[..] else {
        bail!("wrk's summary is malformed:\n{printed}");
    };
    ensure!(requests > 0.0 && errors == 0.0, "requests failed:\n{printed}");
    ensure!(bytes >= requests * body_bytes as f64, "responses were short:\n{printed}");
    // Streams that were cut off at the end count in part. Beside such a body a head is nothing.
    let requests = if body_bytes > 1 << 20 { bytes / body_bytes as f64 } else { requests };
    Ok(Load { requests, p50_micros, per_second: requests / micros * 1e6 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_without_failures_gives_figures() {
        let load = parse("Running\nsummary\t500\t2000000\t5000\t0\t40\n", 10).unwrap();
        assert_eq!((load.per_second, load.p50_micros), (250.0, 40.0));
        for failed in ["summary 500 1 5000 1 40", "summary 500 1 4999 0 40", "summary 0 1 0 0 0"] {
            assert!(parse(failed, 10).is_err(), "{failed}");
        }
    }
}
