//! One node of `tindra up` under strain: recycling, three times its capacity, and a shortage of memory.

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{Programs, peers::Server};
use crate::shell;

/// Answers with its instance's name, after `?spin=` milliseconds of work or `?wait=` of waiting.
const FUNCTION: &str = r#"
    export default async (request) => {
        const query = new URL(request.url).searchParams;
        for (const end = performance.now() + Number(query.get("spin")); performance.now() < end;);
        if (query.has("wait")) await new Promise((resolve) => setTimeout(resolve, query.get("wait")));
        return new Response(Deno.hostname());
    };
    export const config = { path: "/*" };"#;

const PHASE: Duration = Duration::from_secs(15);
/// An answer that takes longer is not goodput.
const WORTH_WAITING: Duration = Duration::from_secs(2);

pub(super) fn run(programs: &Programs) -> Result<()> {
    recycling(programs)?;
    let cores = thread::available_parallelism()?.get();
    overload(programs, "one site for each core", "", cores)?;
    overload(programs, "one site held to one instance", "--max-instances 1", 1)?;
    println!("\nMemory for two instances; five quick sites (10 ms) and three slow ones (400 ms)\n");
    println!("| Scheduler | Mean completion, ms | Worst, ms |\n|---|---|---|");
    ["fcfs", "funcsched"].into_iter().try_for_each(|order| shortage(programs, order))
}

fn recycling(programs: &Programs) -> Result<()> {
    let node = LoneAgent::start(programs, "--max-requests 500", 1)?;
    let replies = node.closed_loop(32, "/", |count, _| count < 100_000 / 32);
    let failed = replies.iter().filter(|reply| reply.status != 200).count();
    let instances: std::collections::HashSet<_> = replies.iter().map(|reply| &reply.body).collect();
    let (total, instances) = (replies.len(), instances.len());
    println!(
        "\n{total} requests at 32 connections, --max-requests 500: {failed} failed, {instances} instances"
    );
    ensure!(failed == 0, "recycling failed requests");
    Ok(())
}

fn overload(programs: &Programs, what: &str, flags: &str, sites: usize) -> Result<()> {
    const PATH: &str = "/?spin=10";
    let node = LoneAgent::start(programs, flags, sites)?;
    let good = |replies: &[Reply]| {
        let good =
            replies.iter().filter(|reply| reply.status == 200 && reply.took <= WORTH_WAITING);
        good.count() as f64 / PHASE.as_secs_f64()
    };
    let peak = good(&node.closed_loop(8, PATH, |_, elapsed| elapsed < PHASE));
    println!("\nA function that works for 10 ms, {what}: {peak:.0} requests/s at its peak\n");
    println!(
        "| Offered | Answered within 2 s, of peak | Shed | Median answer, ms | Median 503, ms |"
    );
    println!("|---|---|---|---|---|");
    for load in [3.0, 0.7] {
        let replies = node.open_loop(peak * load, |number| (number % sites, PATH));
        let median = |status| {
            let with_status = replies.iter().filter(|reply| reply.status == status);
            let mut times: Vec<_> = with_status.map(|reply| reply.took.as_millis()).collect();
            times.sort_unstable();
            times.get(times.len() / 2).map_or("none".into(), ToString::to_string)
        };
        let shed = replies.iter().filter(|reply| reply.status == 503).count();
        let share = 100.0 * good(&replies) / peak;
        println!("| {load}× | {share:.0}% | {shed} | {} | {} |", median(200), median(503));
    }
    Ok(())
}

fn shortage(programs: &Programs, order: &str) -> Result<()> {
    let flags = format!("--node-memory-mib 1024 --concurrency 1 --pool-size 8 --scheduler {order}");
    let node = LoneAgent::start(programs, &flags, 8)?;
    // Each burst of slow calls is followed by quick ones.
    let call = |number: usize| match number % 24 {
        slow @ ..6 => (slow % 3, "/?wait=400"),
        quick => (3 + quick % 5, "/?wait=10"),
    };
    node.open_loop(12.0, call);
    let replies = node.open_loop(14.0, call);
    ensure!(replies.iter().all(|reply| reply.status == 200), "requests failed under {order}");
    let times = || replies.iter().map(|reply| reply.took.as_secs_f64() * 1e3);
    let (mean, worst) = (times().sum::<f64>() / replies.len() as f64, times().fold(0.0, f64::max));
    println!("| `{order}` | {mean:.0} | {worst:.0} |");
    Ok(())
}

struct Reply {
    /// 0 if there was no whole response.
    status: u16,
    body: String,
    took: Duration,
}

struct LoneAgent {
    server: Server,
    sites: usize,
    _dir: tempfile::TempDir,
}

impl LoneAgent {
    /// Serves the function as `site0`, `site1` and so on.
    fn start(programs: &Programs, flags: &str, sites: usize) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let functions = dir.path().join("site/netlify/edge-functions");
        fs::create_dir_all(&functions)?;
        fs::write(functions.join("work.js"), FUNCTION)?;

        let (mut server, api) = (Server::new()?, Server::new()?.address);
        let mut up = Command::new(&programs.tindra);
        up.args(["up", "--data-dir", "data", "--isolation", "process"])
            .args(flags.split_whitespace());
        up.args([format!("--listen={}", server.address), format!("--api-listen={api}")]);
        server.spawn(&mut up, dir.path())?;
        Server::wait_for_log(dir.path(), "API on")?;

        let token = fs::read_to_string(dir.path().join("data/admin.token"))?;
        for site in 0..sites {
            let mut deploy = Command::new(&programs.tindra);
            deploy
                .args(["deploy", "site", "--prod", "--site", &format!("site{site}")])
                .current_dir(&dir);
            shell::output(
                deploy.env("TINDRA_API", format!("http://{api}")).env("TINDRA_TOKEN", token.trim()),
            )?;
        }
        Ok(Self { server, sites, _dir: dir })
    }

    fn get(&self, site: usize, path: &str) -> Reply {
        let began = Instant::now();
        let exchange = || {
            let (mut stream, mut text) = (TcpStream::connect(self.server.address)?, String::new());
            stream.set_read_timeout(Some(Duration::from_secs(60)))?;
            stream.write_all(
                format!("GET {path} HTTP/1.0\r\nhost: site{site}.localhost\r\n\r\n").as_bytes(),
            )?;
            stream.read_to_string(&mut text)?;
            io::Result::Ok(text)
        };
        let text = exchange().unwrap_or_default();
        let status = text.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or(0);
        let body = text.split_once("\r\n\r\n").unwrap_or_default().1.into();
        Reply { status, body, took: began.elapsed() }
    }

    /// Each client asks again as soon as it is answered, while `more` says so of its count and the time.
    fn closed_loop(
        &self,
        clients: usize,
        path: &str,
        more: fn(usize, Duration) -> bool,
    ) -> Vec<Reply> {
        let began = Instant::now();
        let client = |number: usize| {
            let turns = (0..).take_while(|&count| more(count, began.elapsed()));
            turns.map(|_| self.get(number % self.sites, path)).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let clients: Vec<_> =
                (0..clients).map(|number| scope.spawn(move || client(number))).collect();
            clients.into_iter().flat_map(|client| client.join()).flatten().collect()
        })
    }

    /// Sends at a fixed rate for one phase, however slow the answers are. `call` gives each one's site and path.
    fn open_loop(
        &self,
        per_second: f64,
        call: impl Fn(usize) -> (usize, &'static str),
    ) -> Vec<Reply> {
        let began = Instant::now();
        let due = (0..).map(|number| (number, Duration::from_secs_f64(number as f64 / per_second)));
        thread::scope(|scope| {
            let send = |(number, at): (usize, Duration)| {
                thread::sleep(at.saturating_sub(began.elapsed()));
                let (site, path) = call(number);
                scope.spawn(move || self.get(site, path))
            };
            let sent: Vec<_> = due.take_while(|(_, at)| *at < PHASE).map(send).collect();
            sent.into_iter().flat_map(|request| request.join()).collect()
        })
    }
}
