//! `cargo xtask bench`: Tindra beside its peers, in one run.
//!
//! Each part adds samples to the [`Figures`]. Every table, ratio and chart is then worked out from those
//! alone, by [`report`]. To measure more, add a row to [`workloads::ALL`].

mod astro;
mod client;
mod context;
mod copies;
mod entrant;
mod far;
mod flags;
mod https;
mod nginx;
mod node;
mod paced;
mod pair;
mod peers;
mod redeploy;
pub(crate) mod report;
pub(crate) mod restore;
mod scale;
mod server;
mod services;
mod stream;
mod tools;
mod up;
mod usage;
mod wake;
mod warm;
mod workloads;
mod wrk;

use std::{cell::RefCell, sync::atomic::Ordering::SeqCst, time::Instant};

use anyhow::{Result, ensure};

pub(crate) use self::flags::Flags;
use self::{
    context::Bench,
    flags::Part,
    report::{Figures, Results},
    tools::Programs,
};
use crate::shell;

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
            Part::Https => jobs.push(("https", Box::new(https::run))),
            Part::Astro => jobs.push(("astro", Box::new(astro::run))),
            Part::Next => jobs.push(("next", Box::new(services::next))),
            Part::Blobs => jobs.push(("blobs", Box::new(services::blobs))),
            Part::Redeploy => jobs.push(("redeploy", Box::new(redeploy::run))),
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
