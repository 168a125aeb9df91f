//! `cargo xtask bench`: Tindra beside its peers, in one run.
//!
//! Peers take turns within each round, and the order rotates, so that a machine whose speed drifts treats
//! them alike. To measure more, add a row to [`workloads::ALL`] or [`peers::ALL`].

mod client;
mod node;
mod peers;
mod report;
pub(crate) mod restore;
mod wake;
mod workloads;
mod wrk;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use self::{
    peers::{Peer, Server},
    report::{Bound, Samples},
    workloads::Workload,
};
use crate::{packages, shell};

const PACKAGES: [(&str, &str); 2] = [("nginx", "nginx-light"), ("wrk", "wrk")];
const CONNECTIONS: usize = 32;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Measurements of each peer
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    seconds: u16,
    /// Measurements of a start from nothing
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    wakes: u16,
    /// Measure one node under recycling, overload and a shortage of memory instead
    #[arg(long)]
    node: bool,
    /// Use the debug build, to check the benchmark itself
    #[arg(long)]
    debug: bool,
}

struct Programs {
    tindra: PathBuf,
    deno: PathBuf,
    nginx: PathBuf,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    packages::ensure(&PACKAGES)?;
    let mut build = shell::cargo();
    shell::run(
        build.args(["build", "--package", "tindra"]).args((!flags.debug).then_some("--release")),
    )?;
    let programs = Programs {
        tindra: shell::target_dir(if flags.debug { "debug" } else { "release" })?.join("tindra"),
        deno: tindra_images::deno(None)?,
        nginx: shell::find("nginx").context("nginx is not installed")?,
    };

    println!("{}", report::machine(&programs)?);
    if flags.debug {
        println!("This is a DEBUG build, so the figures say nothing about Tindra's speed.");
    }
    if flags.node {
        return node::run(&programs);
    }
    println!("Each figure is a median, with the least and the most in brackets.");
    for workload in workloads::ALL {
        warm(flags, &programs, workload)?;
    }
    wake::run(&programs, &workloads::HELLO, flags.wakes)
}

struct Measured<'a> {
    peer: &'a Peer,
    server: Server,
    p50: Samples,
    p99: Samples,
    rate: Samples,
}

fn warm(flags: &Flags, programs: &Programs, workload: &Workload) -> Result<()> {
    let time = Duration::from_secs(flags.seconds.into());
    let scratch = tempfile::tempdir()?;
    let mut all = Vec::new();
    for (index, peer) in peers::ALL.iter().enumerate() {
        let dir = scratch.path().join(index.to_string());
        fs::create_dir(&dir)?;
        let server = (peer.start)(programs, workload, &dir).context(peer.name)?;
        // Lets the JIT compile and the pools fill.
        wrk::run(server.address, workload, CONNECTIONS, time).context(peer.name)?;
        let [p50, p99, rate] = Default::default();
        all.push(Measured { peer, server, p50, p99, rate });
    }
    for round in 0..usize::from(flags.rounds) {
        eprintln!("{}: round {} of {}", workload.name, round + 1, flags.rounds);
        for turn in 0..all.len() {
            let Measured { peer, server, p50, p99, rate } =
                &mut all[(round + turn) % peers::ALL.len()];
            let load = |connections| {
                wrk::run(server.address, workload, connections, time).context(peer.name)
            };
            let alone = load(1)?;
            p50.push(alone.p50_micros);
            p99.push(alone.p99_micros);
            rate.push(load(CONNECTIONS)?.per_second);
        }
    }

    println!("\n{}, warm: {} rounds of {} s by wrk\n", workload.name, flags.rounds, flags.seconds);
    println!(
        "| | p50, 1 connection, µs | p99, 1 connection, µs | Requests/s, {CONNECTIONS} connections |"
    );
    println!("|---|---|---|---|");
    for Measured { peer, p50, p99, rate, .. } in &all {
        println!("| {} | {p50:.0} | {p99:.0} | {rate:.0} |", peer.name);
    }
    let of =
        |peer: &Peer| all.iter().find(|one| one.peer.name == peer.name).context("no such peer");
    let (ours, chain) = (of(&peers::TINDRA)?, of(&peers::NGINX_CHAIN)?);
    println!();
    report::ratio("p50 against the nginx chain", &ours.p50, &chain.p50, Bound::AtMost(1.5));
    report::ratio("p99 against the nginx chain", &ours.p99, &chain.p99, Bound::None);
    report::ratio("Requests/s against the nginx chain", &ours.rate, &chain.rate, Bound::None);
    Ok(())
}
