//! Time to the first byte when nothing runs for the site: Tindra at zero instances, beside a fresh Deno.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Programs, client,
    peers::{self, Server},
    report::{self, Bound, Samples},
    workloads::Workload,
};

const IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// Before each measurement, for the instance to stop and the pool to refill.
const REST: Duration = Duration::from_millis(700);
/// How late a fresh Deno's port may be noticed.
const RETRY: Duration = Duration::from_micros(200);
const DENO_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn run(programs: &Programs, workload: &Workload, count: u16) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let tindra = peers::tindra(programs, workload, scratch.path(), IDLE_TIMEOUT)?;
    let deno_dir = scratch.path().join("fresh");
    fs::create_dir(&deno_dir)?;
    // Fills Deno's caches, as Tindra's are.
    fresh_deno(programs, workload, &deno_dir)?;

    eprintln!("{}: {count} starts from nothing", workload.name);
    let [mut ours, mut theirs]: [Samples; 2] = Default::default();
    let mut kinds = std::collections::BTreeMap::<String, u16>::new();
    for _ in 0..count {
        thread::sleep(REST);
        let began = Instant::now();
        let answer = client::get(tindra.address, workload)?;
        ours.push(millis(answer.first_byte - began));
        *kinds.entry(cold_start_kind(&answer.head)?.into()).or_default() += 1;
        thread::sleep(REST);
        theirs.push(millis(fresh_deno(programs, workload, &deno_dir)?));
    }

    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    println!("\n{}, from nothing: {count} starts of each\n", workload.name);
    println!("| | To the first byte, ms |\n|---|---|");
    println!("| Tindra, from zero instances ({}) | {ours:.2} |", kinds.join(", "));
    println!("| A fresh Deno | {theirs:.2} |\n");
    report::ratio("Waking against a fresh Deno", &ours, &theirs, Bound::AtMost(0.25));
    Ok(())
}

fn fresh_deno(programs: &Programs, workload: &Workload, dir: &Path) -> Result<Duration> {
    let mut server = Server::new()?;
    let mut command = peers::deno_on_port(programs, workload, dir, server.address)?;
    let began = Instant::now();
    server.spawn(&mut command, dir)?;
    while began.elapsed() < DENO_TIMEOUT {
        match TcpStream::connect(server.address) {
            Ok(stream) => return Ok(client::get_on(stream, workload)?.first_byte - began),
            Err(_) => thread::sleep(RETRY),
        }
    }
    bail!("Deno did not start:\n{}", fs::read_to_string(dir.join("log"))?)
}

fn cold_start_kind(head: &str) -> Result<&str> {
    let rest = head.split_once("start;desc=").context("the response has no start kind")?.1;
    let kind =
        rest.split(|character: char| !character.is_alphabetic()).find(|word| !word.is_empty());
    let kind = kind.unwrap_or_default();
    ensure!(
        ["pooled", "restored", "booted"].contains(&kind),
        "the site was not at zero: it was {kind}"
    );
    Ok(kind)
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_was_still_there_is_not_a_wake() {
        assert_eq!(
            cold_start_kind("server-timing: start;desc=pooled;dur=2\r\n").unwrap(),
            "pooled"
        );
        for head in ["server-timing: start;desc=warm\r\n", "start;desc=\"thawed\"", ""] {
            assert!(cold_start_kind(head).is_err(), "{head}");
        }
    }
}
