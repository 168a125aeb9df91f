//! Under Firecracker: a restore to the first byte, beside a warm request, a pooled start and a boot.

use std::{
    collections::HashMap,
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    client,
    peers::Server,
    report::{self, Bound, Samples},
    workloads::HELLO,
};

const RESTORES: usize = 9;
const FIRST_STARTS: usize = 3;
const WARM_REQUESTS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(600);
/// For the pool to refill.
const REST: Duration = Duration::from_secs(2);

pub(crate) fn run(tindra: &Path, flags: &str) -> Result<()> {
    let [mut booted, mut pooled, mut restored, mut warm, mut faults, mut private]: [Samples; 6] =
        Default::default();
    for _ in 0..FIRST_STARTS {
        booted.push(Node::start(tindra, &format!("{flags} --pool-size 0"))?.request("booted")?);
        pooled.push(Node::start(tindra, flags)?.request("pooled")?);
    }

    let node = Node::start(tindra, flags)?;
    node.request("pooled")?;
    node.wait_for_metric("snapshots_total{outcome=\"made\"} 2")?;
    for _ in 0..RESTORES {
        node.wait_for_metric("now{of=\"instances\"} 0")?;
        sleep(REST);
        let before = firecrackers(node.dir.path())?;
        restored.push(node.request("restored")?);
        // Of the processes that were waiting, the one that now runs a guest has faulted the most.
        let after = firecrackers(node.dir.path())?;
        let grown = before.iter().filter_map(|(pid, old)| Some((after.get(pid)? - old, *pid)));
        let (count, pid) = grown.max().context("no Firecracker was waiting")?;
        faults.push(count.into());

        sleep(REST);
        for _ in 0..WARM_REQUESTS {
            warm.push(node.request("warm")?);
        }
        private.push(private_mib(pid)?);
    }

    println!("\n{} under Firecracker: medians, with the least and the most\n", HELLO.name);
    println!("| Start | To the first byte, ms |\n|---|---|");
    for (kind, times) in
        [("booted", &booted), ("pooled", &pooled), ("restored", &restored), ("warm", &warm)]
    {
        println!("| `{kind}` | {times:.1} |");
    }
    println!("\n- Host page faults from restore to first byte: {faults:.0}");
    println!("- Private memory of a clone after {WARM_REQUESTS} requests, MiB: {private:.1}");
    report::ratio("A restore against a warm request", &restored, &warm, Bound::None);
    report::ratio("A restore against a boot", &restored, &booted, Bound::None);
    Ok(())
}

struct Node {
    server: Server,
    metrics: SocketAddr,
    dir: tempfile::TempDir,
}

impl Node {
    fn start(tindra: &Path, flags: &str) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        HELLO.write_site(&dir.path().join("site"))?;
        let (mut server, metrics) = (Server::new()?, Server::new()?.address);
        let mut command = Command::new(tindra);
        command.args("dev site --data-dir data --idle-timeout 5s --freeze-after none".split(' '));
        command
            .args("--busy-timeout 60s --load-timeout 300s".split(' '))
            .args(flags.split_whitespace());
        command
            .args([format!("--listen={}", server.address), format!("--metrics-listen={metrics}")]);
        server.spawn(&mut command, dir.path())?;
        Server::wait_for_log(dir.path(), "Ready in")?;
        Ok(Self { server, metrics, dir })
    }

    /// Milliseconds to the first byte of a request that must find its instance in this way.
    fn request(&self, kind: &str) -> Result<f64> {
        let began = Instant::now();
        let answer = client::get(self.server.address, &HELLO)?;
        ensure!(
            answer.head.contains(&format!("start;desc={kind}")),
            "not {kind}:\n{}",
            answer.head
        );
        Ok((answer.first_byte - began).as_secs_f64() * 1e3)
    }

    fn wait_for_metric(&self, line: &str) -> Result<()> {
        let metrics = || {
            let (mut stream, mut text) = (TcpStream::connect(self.metrics)?, String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut text).map(|_| text)
        };
        wait(|| metrics().is_ok_and(|text| text.contains(line))).with_context(|| line.to_owned())
    }
}

fn wait(done: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !done() {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting");
        sleep(Duration::from_millis(500));
    }
    Ok(())
}

/// Each Firecracker that is jailed under `dir`, and its page faults so far. A guest's count as its own.
fn firecrackers(dir: &Path) -> Result<HashMap<u32, u32>> {
    let jails = fs::read_dir(dir.join("data/agent/run/firecracker"))?.flatten();
    let faults = |jail: fs::DirEntry| {
        let pid = fs::read_to_string(jail.path().join("root/firecracker.pid"))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (minor, major) = (fields[7].parse::<u32>().ok()?, fields[9].parse::<u32>().ok()?);
        Some((pid, minor + major))
    };
    Ok(jails.filter_map(faults).collect())
}

/// Pages that the process has written. The rest are the page cache's, shared by every clone.
fn private_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
    Ok(kib.context("no RssAnon")?.parse::<f64>()? / 1024.0)
}
