//! `cargo xtask bench`: Tindra beside its peers, in one run.
//!
//! Each part adds samples to the [`Figures`]. Every table, ratio and chart is then worked out from those
//! alone, by [`report`]. To measure more, add a row to [`workloads::ALL`].

mod client;
mod copies;
mod nginx;
mod node;
mod paced;
mod peers;
mod report;
pub(crate) mod restore;
mod scale;
mod server;
mod stream;
mod tools;
mod usage;
mod wake;
mod warm;
mod workloads;
mod wrk;

use std::{
    cell::RefCell,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::{builder::PossibleValuesParser, value_parser};

use self::{
    peers::Peer,
    report::{Figures, Results},
    tools::Programs,
};
use crate::{
    cluster::{Cluster, Plan},
    shell,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Throughput, latency and CPU time of each workload
    Warm,
    /// A wake, a first request and a burst, beside fresh Denos
    Starts,
    /// Memory while streaming to a slow reader
    SlowReader,
    /// Many sites, nodes and sleeping services
    Scale,
    /// Nothing, to write the report again with --keep
    None,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "warm,starts,slow-reader,scale")]
    parts: Vec<Part>,
    /// The workloads of the warm part [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::ALL.map(|one| one.id)))]
    workloads: Vec<String>,
    /// The peers of the warm part
    #[arg(long, value_delimiter = ',', default_value = "tindra,chain,workerd,deno,nginx")]
    peers: Vec<Peer>,
    /// Measurements of each peer; half as many for bursts, and for workloads with no target
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement
    #[arg(long, default_value = "0.8", value_parser = seconds)]
    seconds: Duration,
    /// Measurements of a start from nothing
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u16).range(1..=100))]
    wakes: u16,
    /// Sites in the large cluster
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u16).range(100..))]
    sites: u16,
    /// Nodes in the large cluster
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..))]
    nodes: u16,
    /// Run every site's function once before weighing its sleeping service, which takes minutes
    #[arg(long)]
    run_services: bool,
    /// Where to write results.json, results.md and the charts [default: target/bench]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Keep that folder's earlier results for whatever is not measured now
    #[arg(long)]
    keep: bool,
    /// Put the tables and charts into docs/performance.md too
    #[arg(long)]
    docs: bool,
    /// Measure one node under recycling, overload and a shortage of memory instead
    #[arg(long)]
    node: bool,
    #[command(flatten)]
    program: shell::Program,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.parse().ok().filter(|number| (0.1..=3600.0).contains(number));
    number.map(Duration::from_secs_f64).ok_or_else(|| "give a number from 0.1 to 3600".into())
}

/// What every part needs.
struct Bench<'a> {
    flags: &'a Flags,
    programs: Programs,
    stop: Arc<AtomicBool>,
    /// Folders that take long to remove, which can wait until the results are out.
    leftovers: RefCell<Vec<Arc<tempfile::TempDir>>>,
}

impl Bench<'_> {
    /// A control plane, an edge and an agent as they are shipped, with metrics on.
    fn cluster(&self, agent_flags: &str) -> Result<Cluster> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        Cluster::start(Plan {
            agent_flags: words(&format!("--metrics-listen 0 --leave-delay 0s {agent_flags}")),
            edge_flags: words("--metrics-listen 0"),
            stop: self.stop.clone(),
            ..Plan::new(&self.programs.tindra)
        })
    }

    fn check_stop(&self) -> Result<()> {
        ensure!(!self.stop.load(SeqCst), "stopped by a signal");
        Ok(())
    }
}

/// Its name, with which the keys of its figures begin, and the measuring.
type Job<'a> = (&'a str, Box<dyn Fn(&Bench, &mut Figures) -> Result<()>>);

fn jobs(flags: &Flags) -> Vec<Job<'static>> {
    let mut jobs = Vec::<Job>::new();
    for part in &flags.parts {
        match part {
            Part::Warm => {
                for workload in workloads::ALL {
                    if flags.workloads.is_empty() || flags.workloads.contains(&workload.id.into()) {
                        let run = |bench: &Bench, to: &mut _| warm::run(bench, workload, to);
                        jobs.push((workload.id, Box::new(run)));
                    }
                }
            }
            Part::Starts => jobs.push(("starts", Box::new(wake::run))),
            Part::SlowReader => jobs.push(("slow-reader", Box::new(stream::run))),
            Part::Scale if flags.run_services => jobs.push(("services", Box::new(scale::run))),
            Part::Scale => jobs.push(("scale", Box::new(scale::run))),
            Part::None => {}
        }
    }
    // So that a run which is cut short has measured what the targets need.
    jobs.sort_by_key(|job| workloads::ALL.iter().any(|one| one.id == job.0 && !one.judged));
    jobs
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let programs = Programs::find(&flags.program)?;
    let machine = report::machine(&programs)?;
    if flags.program.debug {
        eprintln!("This is a DEBUG build, so the figures say nothing about Tindra's speed.");
    }
    if flags.node {
        println!("{machine}");
        return node::run(&programs);
    }
    let out = flags.out.clone().map_or_else(|| shell::target_dir("bench"), Ok)?;
    let mut results = if flags.keep { Results::read(&out)? } else { Results::default() };
    let bench = Bench { flags, programs, stop: shell::stop_flag()?, leftovers: RefCell::default() };

    let mut failed = Vec::new();
    for (name, job) in jobs(flags) {
        let (began, mut figures) = (Instant::now(), Figures::default());
        eprintln!("Measuring {name}");
        let failure = job(&bench, &mut figures).err().map(|error| format!("{error:#}"));
        match &failure {
            Some(failure) => eprintln!("  FAILED: {failure}"),
            None => eprintln!("  done in {:.0?}", began.elapsed()),
        }
        failed.extend(failure.is_some().then_some(name));
        results.machine.clone_from(&machine);
        results.replace(name, figures, failure);
        // After each, so that nothing measured is lost to what happens later.
        results.write(&out)?;
        if bench.stop.load(SeqCst) {
            break;
        }
    }
    println!("{}", results.write(&out)?);
    eprintln!("The results are in {}", out.display());
    if flags.docs {
        results.write_docs(&shell::root().join("docs"))?;
    }
    ensure!(failed.is_empty(), "these failed, as said above: {}", failed.join(", "));
    Ok(())
}
