//! `tindra simulate`: replays a trace under each scheduling policy, to help size a node.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tindra_scheduler::{
    Config, KeepAlive, Order,
    simulate::{MAX_REQUESTS, Outcome, Source, Trace, Workload, replay},
};

use crate::flag::{Count, Kind, Time, mebibytes};

/// Each file's short name, and how its name begins in the original dataset.
const FILES: [(&str, &str); 3] = [
    ("invocations.csv", "invocations_per_function_md"),
    ("durations.csv", "function_durations_percentiles"),
    ("memory.csv", "app_memory_percentiles"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Flags {
    /// Folder with invocations.csv, durations.csv and memory.csv, or the Azure Functions 2019 dataset
    dir: PathBuf,
    /// Which day of the Azure dataset to play
    #[arg(long, default_value_t = 1, value_name = "N")]
    day: u8,
    /// Memory for instances
    #[arg(long, default_value = "16GiB", value_name = "SIZE", value_parser = mebibytes::<u64>)]
    memory: u64,
    /// Memory for sleeping functions that are kept restored and frozen, as under Firecracker [default: none]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes::<u64>)]
    frozen_memory: Option<u64>,
    /// Multiplies the number of requests
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = factor)]
    load: f64,
    /// How much of the trace to play, such as 30m [default: all]
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    duration: Option<Duration>,
    /// How long a start takes
    #[arg(long, default_value = "10ms", value_name = "TIME", value_parser = Time::parse)]
    start_time: Duration,
    /// Starts in progress at once
    #[arg(long, value_name = "N", value_parser = Count::<usize>::parse)]
    #[arg(default_value_t = Config::default().start_slots)]
    start_slots: usize,
    /// Requests one instance takes at once
    #[arg(long, value_name = "N", value_parser = Count::<u32>::parse)]
    #[arg(default_value_t = Config::default().concurrency)]
    concurrency: u32,
    /// Instances for each function, at most
    #[arg(long, value_name = "N", value_parser = Count::<u32>::parse)]
    #[arg(default_value_t = Config::default().max_instances)]
    max_instances: u32,
    /// How long an idle instance stays, at most
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    #[arg(default_value = Time::show(Config::default().idle_timeout))]
    idle_timeout: Duration,
    /// The wait after which a request goes ahead of cheaper ones
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    #[arg(default_value = Time::show(Config::default().starvation))]
    starvation: Duration,
    /// The wait after which a request fails
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    #[arg(default_value = Time::show(Config::default().queue_timeout))]
    queue_timeout: Duration,
    /// Schedulers to compare
    #[arg(long, default_values_t = Order::ALL, value_delimiter = ',', value_name = "NAMES")]
    scheduler: Vec<Order>,
    /// Keep-alive policies to compare
    #[arg(long, default_values_t = KeepAlive::ALL, value_delimiter = ',', value_name = "NAMES")]
    keep_alive: Vec<KeepAlive>,
    /// Let the histogram policy start instances ahead of expected requests
    #[arg(long)]
    prewarm: bool,
    /// Decides arrivals within each minute, and run times
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let kind = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind);
    match report(flags, &mut io::stdout()) {
        // The reader has seen enough, as with `| head`.
        Err(error) if kind(&error) == Some(io::ErrorKind::BrokenPipe) => Ok(()),
        result => result,
    }
}

fn report(flags: &Flags, out: &mut impl Write) -> Result<()> {
    let [invocations, durations, memory] = FILES.map(|names| open(&flags.dir, names, flags.day));
    let trace = Trace::read(invocations?, durations?, memory?)?;
    let workload = Workload {
        load: flags.load,
        duration: flags.duration,
        start_time: flags.start_time,
        seed: flags.seed,
    };
    let expected = workload.expected_requests(&trace);
    ensure!(
        expected <= MAX_REQUESTS as f64,
        "that is about {expected:.0} requests, and the limit is {MAX_REQUESTS}; lower --load or --duration"
    );
    if trace.skipped() > 0 {
        tracing::warn!(
            "functions left out for want of a run time or a memory size: {}",
            trace.skipped()
        );
    }

    let span = workload.span(&trace);
    if !flags.json {
        let (functions, span) = (trace.functions(), humantime::format_duration(span));
        writeln!(
            out,
            "{functions} functions over {span} at load {}, in {} MiB\n",
            flags.load, flags.memory
        )?;
        let titles = [
            "requests",
            "failed",
            "mean",
            "p99",
            "mean wait",
            "worst wait",
            "cold",
            "starts",
            "mean MiB",
            "peak MiB",
        ];
        row(out, "scheduler", "keep-alive", &titles.map(str::to_owned))?;
    }
    let mut results = Vec::new();
    for &keep_alive in &flags.keep_alive {
        for &order in &flags.scheduler {
            let outcome =
                replay(&trace, &workload, flags.config(order, keep_alive), Instant::now());
            if flags.json {
                results.push(to_json(order, keep_alive, &outcome));
            } else {
                row(out, &order.to_string(), &keep_alive.to_string(), &cells(&outcome))?;
            }
        }
    }
    if flags.json {
        let report = json!({
            "functions": trace.functions(),
            "skipped_functions": trace.skipped(),
            "duration_s": span.as_secs_f64(),
            "load": flags.load,
            "memory_mib": flags.memory,
            "results": results,
        });
        writeln!(out, "{report}")?;
    }
    Ok(())
}

impl Flags {
    fn config(&self, order: Order, keep_alive: KeepAlive) -> Config {
        Config {
            memory_mib: self.memory,
            frozen_memory_mib: self.frozen_memory.unwrap_or(0),
            start_slots: self.start_slots,
            concurrency: self.concurrency,
            max_instances: self.max_instances,
            idle_timeout: self.idle_timeout,
            starvation: self.starvation,
            queue_timeout: self.queue_timeout,
            prewarm: self.prewarm,
            order,
            keep_alive,
            ..Config::default()
        }
    }
}

fn open(dir: &Path, (short, original): (&str, &str), day: u8) -> Result<Source<File>> {
    let original = format!("{original}.anon.d{day:02}.csv");
    let entries = fs::read_dir(dir)
        .with_context(|| format!("cannot read the trace folder {}", dir.display()))?;
    let names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    let find = |wanted: &str| names.iter().find(|name| name.eq_ignore_ascii_case(wanted));
    // Files with the short names hold a single span, which stands for the first day.
    let Some(name) = find(short).filter(|_| day == 1).or_else(|| find(&original)) else {
        let wanted = if day == 1 { format!("{short} or {original}") } else { original };
        bail!("{} has no {wanted}", dir.display());
    };
    let path = dir.join(name);
    let reader = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Source { name: path.display().to_string(), reader })
}

fn row(out: &mut impl Write, order: &str, keep_alive: &str, cells: &[String]) -> io::Result<()> {
    write!(out, "{order:<10} {keep_alive:<11}")?;
    cells.iter().try_for_each(|cell| write!(out, " {cell:>10}"))?;
    writeln!(out)
}

fn cells(outcome: &Outcome) -> [String; 10] {
    [
        outcome.requests.to_string(),
        outcome.failed.to_string(),
        format!("{:.2?}", outcome.mean_completion),
        format!("{:.2?}", outcome.p99_completion),
        format!("{:.2?}", outcome.mean_wait),
        format!("{:.2?}", outcome.worst_wait),
        format!("{:.2}%", outcome.cold_share * 100.0),
        outcome.starts.to_string(),
        format!("{:.0}", outcome.mean_memory_mib),
        outcome.peak_memory_mib.to_string(),
    ]
}

fn to_json(order: Order, keep_alive: KeepAlive, outcome: &Outcome) -> serde_json::Value {
    let ms = |span: Duration| span.as_nanos() as f64 / 1e6;
    json!({
        "scheduler": order.to_string(),
        "keep_alive": keep_alive.to_string(),
        "requests": outcome.requests,
        "failed_requests": outcome.failed,
        "mean_completion_ms": ms(outcome.mean_completion),
        "p99_completion_ms": ms(outcome.p99_completion),
        "mean_wait_ms": ms(outcome.mean_wait),
        "worst_wait_ms": ms(outcome.worst_wait),
        "cold_start_share": outcome.cold_share,
        "starts": outcome.starts,
        "mean_memory_mib": outcome.mean_memory_mib,
        "peak_memory_mib": outcome.peak_memory_mib,
    })
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse::<f64>().ok().filter(|factor| factor.is_finite() && *factor > 0.0);
    factor.ok_or("expected a number above 0, such as 0.5 or 3")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: Flags,
    }

    /// Runs on a folder laid out like day 2 of the original dataset.
    fn simulate(flags: &str) -> Result<String> {
        let dir = tempfile::tempdir()?;
        let texts = [
            "HashApp,HashFunction,1,2\na,f,3,4\n",
            "HashApp,HashFunction,Average\na,f,20\n",
            "HashApp,AverageAllocatedMb\na,100\n",
        ];
        for ((_, name), text) in FILES.into_iter().zip(texts) {
            fs::write(dir.path().join(format!("{name}.anon.d02.csv")), text)?;
        }
        let words =
            ["simulate", dir.path().to_str().unwrap()].into_iter().chain(flags.split_whitespace());
        let mut out = Vec::new();
        report(&Command::try_parse_from(words)?.flags, &mut out)?;
        Ok(String::from_utf8(out)?)
    }

    #[test]
    fn the_table_has_a_row_for_each_pair_of_policies() {
        let table = simulate("--day 2 --idle-timeout 5m").unwrap();
        assert!(table.starts_with("1 functions over 2m at load 1, in 16384 MiB\n"), "{table}");
        assert_eq!(table.lines().filter(|line| line.contains("14.29%")).count(), 6, "{table}");
    }

    #[test]
    fn json_follows_the_flags() {
        let text = simulate(
            "--day 2 --json --load 2 --duration 1m --start-time 1s --scheduler fcfs --keep-alive ttl",
        );
        let report: serde_json::Value = serde_json::from_str(&text.unwrap()).unwrap();
        let [result] = &report["results"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(result["scheduler"], "fcfs");
        assert_eq!(result["requests"], 6);
        assert_eq!(result["worst_wait_ms"], 1000.0);
    }

    #[test]
    fn mistakes_are_named() {
        for (flags, cause) in [
            ("", "has no invocations.csv or invocations_per_function_md.anon.d01.csv"),
            ("--day 2 --load 1e7", "lower --load or --duration"),
            ("--memory 4096", "with its unit"),
            ("--load NaN", "above 0"),
        ] {
            let error = simulate(flags).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
