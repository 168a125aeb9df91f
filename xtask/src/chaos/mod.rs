//! `cargo xtask chaos`: a real cluster under load, deploys and rollouts, struck by seeded faults.
//!
//! `trial` gives the course of a run. It only records a `history`, and `check` judges that.

mod check;
mod cluster;
mod faults;
mod flags;
mod history;
mod neighbours;
mod operator;
mod ports;
mod report;
mod sandbox;
mod schedule;
mod site;
mod traffic;
mod trial;
mod wait;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use self::cluster::Cluster;
pub(crate) use self::{flags::Flags, sandbox::unavailable};
use crate::shell;

/// For all that comes before and after the faults. Past it, the run is killed.
const OVERTIME: Duration = Duration::from_mins(15);

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if let Some(dir) = &flags.inside {
        return run_inside(flags, dir);
    }
    if let Some(why) = unavailable() {
        bail!("chaos cannot run here: {why}");
    }
    let (tindra, stop) = (flags.program.build()?, shell::stop_flag()?);
    let dir = tempfile::Builder::new().prefix("tindra-chaos-").tempdir()?;
    // There is no network inside, so this gets Deno and the bundler into the cache.
    site::write(dir.path(), site::SITES[0], 0)?;
    shell::output(Command::new(&tindra).args(["explain", "/", "--dir"]).arg(dir.path()))?;

    let Flags { seed, seconds, nodes, rate, .. } = flags;
    let numbers = format!("chaos --seed {seed} --seconds {seconds} --nodes {nodes} --rate {rate}");
    let mut words: Vec<_> = numbers.split(' ').map(String::from).collect();
    words.extend(flags.keep_logs.then(|| "--keep-logs".into()));
    words.extend(flags.up.then(|| "--up".into()));
    words.push(format!("--tindra={}", tindra.display()));
    words.push(format!("--inside={}", dir.path().display()));
    sandbox::run(&words, &stop, Duration::from_secs(*seconds) + OVERTIME)
}

fn run_inside(flags: &Flags, dir: &Path) -> Result<()> {
    let stop = shell::stop_flag()?;
    sandbox::enter(dir)?;
    let faults = schedule::draw(flags.seed, Duration::from_secs(flags.seconds));
    println!("Seed {}, from when the cluster is ready:", flags.seed);
    faults.iter().for_each(|fault| println!("{:6.1}s  {fault}", fault.at.as_secs_f64()));
    println!();

    let mut cluster = Cluster::new(&flags.program.build()?, dir, stop);
    let started = cluster.start(flags.nodes.into(), flags.up);
    let cluster = Arc::new(cluster);
    let ran = started
        .and_then(|()| traffic::start_witness(&cluster))
        .and_then(|()| trial::run(&cluster, flags, &faults));
    cluster.retire_all();
    ensure!(!cluster.is_stopped(), "interrupted");

    let judged = ran.and_then(|()| {
        ensure!(report::print(&cluster.history()), "seed {} broke a promise", flags.seed);
        Ok(())
    });
    if judged.is_err() || flags.keep_logs {
        eprintln!("The nodes' logs are in {}", keep_logs(dir, flags.seed)?.display());
    }
    judged
}

fn keep_logs(dir: &Path, seed: u64) -> Result<PathBuf> {
    let kept = shell::target_dir("chaos")?.join(seed.to_string());
    _ = fs::remove_dir_all(&kept);
    fs::create_dir_all(&kept)?;
    for entry in fs::read_dir(dir)?.flatten() {
        if entry.path().extension().is_some_and(|ending| ending == "log") {
            fs::copy(entry.path(), kept.join(entry.file_name()))?;
        }
    }
    Ok(kept)
}
