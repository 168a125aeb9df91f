//! `tindra simulate`: replays a trace under each scheduling policy, to help size a node.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use serde_json::json;
use tindra_scheduler::simulate::{MAX_REQUESTS, Outcome, Source, Trace, Workload, replay};
use tindra_scheduler::{Config, KeepAlive, Order};

/// Each file's short name, and how its name begins in the original dataset.
const FILES: [(&str, &str); 3] = [
    ("invocations.csv", "invocations_per_function_md"),
    ("durations.csv", "function_durations_percentiles"),
    ("memory.csv", "app_memory_percentiles"),
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Folder with invocations.csv, durations.csv and memory.csv, or the Azure Functions 2019 dataset
    dir: PathBuf,
    /// Which day of the Azure dataset to play
    #[arg(long, default_value_t = 1, value_name = "N")]
    day: u8,
    /// Memory for instances: MiB, or a size such as 16GiB
    #[arg(long, default_value = "16GiB", value_name = "SIZE", value_parser = mebibytes)]
    memory: u64,
    /// Multiplies the number of requests
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = factor)]
    load: f64,
    /// How much of the trace to play, such as 30m [default: all]
    #[arg(long, value_name = "TIME", value_parser = span)]
    duration: Option<Duration>,
    /// How long a start takes
    #[arg(long, default_value = "10ms", value_name = "TIME", value_parser = span)]
    start_time: Duration,
    /// Starts in progress at once
    #[arg(long, default_value_t = Config::default().start_slots, value_name = "N", value_parser = slots)]
    start_slots: usize,
    /// Requests one instance takes at once
    #[arg(long, default_value_t = Config::default().concurrency, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    concurrency: u32,
    /// Instances for each function, at most
    #[arg(long, default_value_t = Config::default().max_instances, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_instances: u32,
    /// How long an idle instance stays, at most [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = span)]
    idle_timeout: Option<Duration>,
    /// The wait after which a request goes ahead of cheaper ones [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = span)]
    starvation: Option<Duration>,
    /// Orders to compare
    #[arg(long, default_values_t = Order::ALL, value_delimiter = ',', value_name = "NAMES")]
    order: Vec<Order>,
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

pub(crate) fn run(args: &Args) -> Result<()> {
    let [invocations, durations, memory] = FILES.map(|names| open(&args.dir, names, args.day));
    let trace = Trace::read(invocations?, durations?, memory?)?;
    let workload = Workload {
        load: args.load,
        duration: args.duration,
        start_time: args.start_time,
        seed: args.seed,
    };
    let expected = workload.expected_requests(&trace);
    ensure!(
        expected <= MAX_REQUESTS as f64,
        "that is about {expected:.0} requests, and the limit is {MAX_REQUESTS}; lower --load or --duration"
    );
    if trace.skipped() > 0 {
        eprintln!(
            "warning: functions left out for want of a run time or a memory size: {}",
            trace.skipped()
        );
    }

    let mut out = io::stdout().lock();
    let span = workload.span(&trace);
    if !args.json {
        let (functions, span) = (trace.functions(), humantime::format_duration(span));
        writeln!(
            out,
            "{functions} functions over {span} at load {}, in {} MiB\n",
            args.load, args.memory
        )?;
        let titles = [
            "requests",
            "mean",
            "p99",
            "mean wait",
            "worst wait",
            "cold",
            "starts",
            "mean MiB",
            "peak MiB",
        ];
        row(&mut out, "order", "keep-alive", &titles.map(str::to_owned))?;
    }
    let mut results = Vec::new();
    for &keep_alive in &args.keep_alive {
        for &order in &args.order {
            let outcome = replay(&trace, &workload, args.config(order, keep_alive), Instant::now());
            if args.json {
                results.push(to_json(order, keep_alive, &outcome));
            } else {
                row(&mut out, &order.to_string(), &keep_alive.to_string(), &cells(&outcome))?;
            }
        }
    }
    if args.json {
        let report = json!({
            "functions": trace.functions(),
            "skipped_functions": trace.skipped(),
            "duration_s": span.as_secs_f64(),
            "load": args.load,
            "memory_mib": args.memory,
            "results": results,
        });
        writeln!(out, "{report}")?;
    }
    Ok(())
}

impl Args {
    fn config(&self, order: Order, keep_alive: KeepAlive) -> Config {
        let defaults = Config::default();
        Config {
            memory_mib: self.memory,
            start_slots: self.start_slots,
            concurrency: self.concurrency,
            max_instances: self.max_instances,
            idle_timeout: self.idle_timeout.unwrap_or(defaults.idle_timeout),
            starvation: self.starvation.unwrap_or(defaults.starvation),
            prewarm: self.prewarm,
            order,
            keep_alive,
            ..defaults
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

fn cells(outcome: &Outcome) -> [String; 9] {
    [
        outcome.requests.to_string(),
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
        "order": order.to_string(),
        "keep_alive": keep_alive.to_string(),
        "requests": outcome.requests,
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

fn mebibytes(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim() {
        "" | "m" | "mb" | "mib" => Some(1),
        "g" | "gb" | "gib" => Some(1 << 10),
        "t" | "tb" | "tib" => Some(1 << 20),
        _ => None,
    };
    let number = number.parse::<u32>().ok().filter(|&number| number > 0);
    number
        .zip(scale)
        .map(|(number, scale)| u64::from(number) * scale)
        .ok_or("expected a size such as 512MiB or 16GiB")
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim().parse::<f64>().ok();
    factor
        .filter(|factor| factor.is_finite() && *factor > 0.0)
        .ok_or("expected a number above 0, such as 0.5 or 3")
}

fn slots(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&slots| slots > 0).ok_or("expected a whole number above 0")
}

fn span(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(366 * 86_400);
    humantime::parse_duration(text)
        .ok()
        .filter(|span| *span <= YEAR)
        .ok_or("expected a time such as 10ms or 2h, up to a year")
}
