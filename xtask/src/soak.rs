//! `cargo xtask soak`: many requests and instance starts, after which no process may hold more than it did.
//!
//! The work is done in rounds. After each, the instances go to zero and every process is sampled at rest.

use std::{
    collections::HashSet,
    net::SocketAddr,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    cluster::{Cluster, Plan, Role},
    http::Connection,
    shell,
    usage::Usage,
};

const ROUNDS: u64 = 20;
const CLIENTS: u64 = 4;
const SAMPLED: [(&str, Role); 3] =
    [("edge", Role::Edge), ("agent", Role::Agent(0)), ("control", Role::Control)];
const HOST: &str = "soak.localhost";
/// Instances are replaced as fast as they can start, and end soon after a round.
const AGENT_FLAGS: &str = "--max-requests 10 --idle-timeout 500ms --pool-size 1";
const REST: Duration = Duration::from_millis(1500);
/// How much a figure may grow over the last half of the run. In a full run, the memory is 4 bytes a request.
const SLACK: Usage =
    Usage { processes: 0, descriptors: 2, connections: 2 * CLIENTS, memory_kib: 2048 };

/// Each answer begins with the name of its instance.
const FUNCTION: &str = r#"
let name = "";
export default async (request: Request, context: { next(): Promise<Response> }) => {
  if (!name) console.log(`instance ${name = crypto.randomUUID()}`);
  const from = request.url.includes("next.txt") ? await context.next() : request;
  return new Response(`${name} ${await from.text()}`);
};
export const config = { path: "/run/*" };
"#;
/// Method, path, body, and how the answer ends. Each path gets a query of its own, so that nothing which is
/// kept by URL can hide.
const MIX: [(&str, &str, &str, &str); 5] = [
    ("GET", "/run/plain", "", " "),
    ("POST", "/run/echo", "posted", " posted"),
    ("GET", "/run/next.txt", "", " origin"),
    ("GET", "/run/plain", "", " "),
    ("GET", "/file.txt", "", "file"),
];
/// A client opens a new connection after this many requests.
const REQUESTS_A_CONNECTION: u64 = 100;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The fewest requests
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    requests: u64,
    /// The fewest instance starts
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    starts: u64,
    #[command(flatten)]
    program: shell::Program,
}

#[derive(Default)]
struct Progress {
    requests: AtomicU64,
    instances: Mutex<HashSet<String>>,
    failed: AtomicBool,
}

impl Progress {
    fn starts(&self) -> u64 {
        self.instances.lock().expect("no client panics").len() as u64
    }
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (tindra, stop) = (flags.program.build()?, shell::stop_flag()?);
    let agent_flags = AGENT_FLAGS.split(' ').map(Into::into).collect();
    let cluster = Cluster::start(Plan { agent_flags, stop: stop.clone(), ..Plan::new(&tindra) })?;
    let site = cluster.dir().join("site");
    write_site(&site)?;
    cluster.deploy(&site, "soak")?;

    let (progress, began, edge) = (&Progress::default(), Instant::now(), cluster.edge);
    let mut samples = SAMPLED.map(|_| Vec::new());
    for round in 1..=ROUNDS {
        let [requests, starts] = [flags.requests, flags.starts].map(|all| all * round / ROUNDS);
        let stop = &stop;
        thread::scope(|scope| {
            // Once the requests are made, one client is enough to bring about the starts.
            let client = |number| {
                let more = move || {
                    let wanted = progress.requests.load(SeqCst) < requests
                        || number == 0 && progress.starts() < starts;
                    wanted && !stop.load(SeqCst) && !progress.failed.load(SeqCst)
                };
                scope.spawn(move || {
                    send(edge, progress, more).inspect_err(|_| progress.failed.store(true, SeqCst))
                })
            };
            let clients: Vec<_> = (0..CLIENTS).map(client).collect();
            clients.into_iter().try_for_each(|client| client.join().expect("no client panics"))
        })?;
        ensure!(!stop.load(SeqCst), "interrupted");

        thread::sleep(REST);
        let (requests, starts) = (progress.requests.load(SeqCst), progress.starts());
        println!("{:.0?}: {requests} requests, {starts} starts", began.elapsed());
        for ((name, role), samples) in SAMPLED.into_iter().zip(&mut samples) {
            let usage = Usage::of(cluster.pid(role)?)?;
            println!("  {name:8}{usage}");
            samples.push(usage);
        }
    }

    let mut grown = Vec::new();
    for ((name, _), samples) in SAMPLED.iter().zip(&samples) {
        grown.extend(growth(samples).into_iter().map(|figure| format!("{name}: {figure}")));
    }
    ensure!(grown.is_empty(), "these grew:\n  {}", grown.join("\n  "));
    println!("Every request succeeded, and memory, descriptors and processes are flat.");
    Ok(())
}

fn write_site(dir: &Path) -> Result<()> {
    let files = [
        ("netlify.toml", "[build]\npublish = 'public'\n"),
        ("netlify/edge-functions/run.ts", FUNCTION),
        ("public/run/next.txt", "origin"),
        ("public/file.txt", "file"),
    ];
    shell::write_files(dir, &files)
}

/// Fails at the first wrong answer.
fn send(edge: SocketAddr, progress: &Progress, more: impl Fn() -> bool) -> Result<()> {
    while more() {
        let mut connection = Connection::open(edge)?;
        for _ in (0..REQUESTS_A_CONNECTION).take_while(|_| more()) {
            let number = progress.requests.fetch_add(1, SeqCst);
            let (method, path, body, end) = MIX[usize::try_from(number)? % MIX.len()];
            let path = format!("{path}?{number}");
            let response = connection.request(method, HOST, &path, "", body.as_bytes());
            let response = response.with_context(|| format!("{method} {path} failed"))?;
            let text = response.text();
            let instance = text.strip_suffix(end).filter(|_| response.status == 200);
            let instance = instance
                .with_context(|| format!("{method} {path} gave\n{}{text}", response.head))?;
            if !instance.is_empty() {
                progress.instances.lock().expect("no client panics").insert(instance.into());
            }
        }
    }
    Ok(())
}

/// The figures whose median is higher in the last quarter than in the second. The first is for warming up.
fn growth(samples: &[Usage]) -> Vec<String> {
    let quarter = samples.len() / 4;
    let median = |samples: &[Usage], figure: usize| {
        let mut values: Vec<_> = samples.iter().map(|usage| usage.figures()[figure].1).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    let grown = |(figure, (name, slack))| {
        let early = median(&samples[quarter..2 * quarter], figure);
        let late = median(&samples[3 * quarter..], figure);
        (late > early + slack).then(|| format!("from {early} to {late} {name}"))
    };
    SLACK.figures().into_iter().enumerate().filter_map(grown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_fails_and_a_warm_up_or_a_spike_does_not() {
        let judge = |usage: &dyn Fn(u64) -> Usage| growth(&Vec::from_iter((0..ROUNDS).map(usage)));
        let memory = |memory_kib| Usage { memory_kib, ..Usage::default() };
        assert!(judge(&|round| memory(10_000 * round.min(5))).is_empty());
        assert!(judge(&|round| memory(if round == 18 { 90_000 } else { 9000 })).is_empty());
        assert_eq!(judge(&|round| memory(250 * round)), ["from 1750 to 4250 KiB"]);
        let leaky = |n| Usage { processes: n / 10, descriptors: n, connections: n, memory_kib: 0 };
        assert_eq!(judge(&leaky).len(), 3);
    }
}
