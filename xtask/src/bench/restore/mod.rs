//! Under Firecracker: a restore to the first byte, beside a warm request, a pooled start and a boot.

mod counts;
mod page;
mod sites;

use std::{
    fs::File,
    path::Path,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{PosixFadviseAdvice::POSIX_FADV_DONTNEED, posix_fadvise},
    sys::statfs::{TMPFS_MAGIC, statfs},
};

pub(crate) use self::sites::prepare;
use self::sites::{GREETING, KINDS, SLEEPERS, host};
use super::{
    far::FarVisitor,
    report::{Figures, Samples},
    server::Server,
    tools::files_under,
    up::Up,
};
use crate::http::{Connection, Response};

const RESTORES: usize = 9;
/// One clone in this many goes on to take warm requests.
const WARM_EVERY: usize = 4;
const WARM_REQUESTS: usize = 100;
/// For what is measured less often.
const ROUNDS: usize = 5;
const BURSTS: usize = 2;
/// The visitor's round trip, in warm requests.
const ROUND_TRIP: f64 = 20.0;
/// For the pool to refill, and for the node to count its CPU as idle.
const REST: Duration = Duration::from_millis(1500);
/// A wake that takes this many times the median has stalled.
const STALL: f64 = 10.0;
/// Behind a trusted proxy, plain HTTP is not redirected. Instances are charged their limits, so with the usual
/// budget a burst would measure eviction.
const FLAGS: &str = "--idle-timeout 3s --freeze-after none --busy-timeout 60s --load-timeout 300s \
    --node-memory-mib 1000000 --trusted-proxy 127.0.0.1/32";
const NO_FROZEN: &str = "--frozen-memory-mib 0";
const INSTANCES: &str = r#"now{of="instances"}"#;

/// Measures the sites that [`prepare`] left in `prepared`, and prints a part of the manual. With `wakes`, it
/// only looks for stalls among that many.
pub(crate) fn run(tindra: &Path, prepared: &Path, flags: &str, wakes: Option<usize>) -> Result<()> {
    let (dir, https) = (sites::copy(prepared)?, Server::new()?.address);
    let start = |more: &str| {
        Up::start(tindra, dir.path(), &format!("{flags} {FLAGS} --tls-listen {https} {more}"))
    };
    let (up, figures) = (start(NO_FROZEN)?, &mut Figures::default());
    let sleepers: Vec<_> = (0..SLEEPERS).map(|number| host("hello", number + 2)).collect();
    eprintln!("Taking snapshots");
    take_snapshots(&up, &sleepers, 1)?;
    if let Some(wakes) = wakes {
        return look_for_stalls(&up, &sleepers, wakes);
    }
    for kind in KINDS {
        let pooled = take_snapshots(&up, &[host(kind, 0)], usize::from(kind != "hello"))?;
        figures.push(format!("{kind}/pooled"), pooled);
    }

    eprintln!("Restoring");
    for round in 1..=RESTORES {
        KINDS
            .into_iter()
            .try_for_each(|kind| measure_a_clone(&up, kind, round % WARM_EVERY == 0, figures))?;
    }
    for kind in KINDS {
        rest(&up)?;
        let wake = || request(&up, &host(kind, 0), "restored").map(drop);
        for (cause, count) in counts::trace_faults(wake)? {
            figures.push(format!("{kind}/{cause}"), count.into());
        }
    }
    let hello = &host("hello", 0);
    if statfs(dir.path())?.filesystem_type() != TMPFS_MAGIC {
        for _ in 0..ROUNDS {
            rest(&up)?;
            empty_page_cache(&dir.path().join("data/agent/store"))?;
            figures.push("hello/uncached", request(&up, hello, "restored")?.1);
        }
    }
    let round_trip = figures.median("hello/warm").context("no warm request")? * ROUND_TRIP;
    let visitor = FarVisitor::new(&up, https, Duration::from_secs_f64(round_trip / 1e3))?;
    let visit = |key, figures: &mut Figures| {
        let (response, millis) = visitor.get(hello, "/")?;
        check(&response, "")?;
        figures.push(key, millis);
        anyhow::Ok(())
    };
    eprintln!("Visiting over HTTPS");
    for _ in 0..ROUNDS {
        rest(&up)?;
        visit("https/asleep", figures)?;
        sleep(REST / 2);
        visit("https/awake", figures)?;
    }
    eprintln!("Waking {SLEEPERS} services at once");
    (0..BURSTS).try_for_each(|_| measure_a_burst(&up, &sleepers, figures))?;
    drop(up);

    eprintln!("Waking frozen clones");
    let up = start("")?;
    request(&up, hello, "restored")?;
    for round in 0..2 * ROUNDS {
        up.wait_for_metric(r#"now{of="frozen_clones"}"#, |count| count > 0.0)?;
        rest(&up)?;
        match round % 2 {
            0 => figures.push("hello/frozen", request(&up, hello, "restored")?.1),
            _ => visit("https/frozen", figures)?,
        }
    }
    drop(up);

    eprintln!("Booting");
    let up = start("--pool-size 0")?;
    // The snapshot that follows a boot would slow the next one.
    figures.push("hello/booted", take_snapshots(&up, &[host("hello", 1)], 0)?);
    figures.push("astro/booted", request(&up, &host("astro", 1), "booted")?.1);
    page::print(figures)
}

/// A request on a new connection, which must find its instance in this way. With the time to its first byte, in ms.
fn request(up: &Up, host: &str, kind: &str) -> Result<(Response, f64)> {
    let began = Instant::now();
    let response = Connection::open(up.address)?.get(host, "/")?;
    check(&response, kind)?;
    let millis = (response.first_byte - began).as_secs_f64() * 1e3;
    Ok((response, millis))
}

fn check(response: &Response, kind: &str) -> Result<()> {
    ensure!(
        response.text().contains(GREETING) && response.head.contains(&format!("start;desc={kind}")),
        "this is not a {kind} start's greeting:\n{}{:.200}",
        response.head,
        response.text()
    );
    Ok(())
}

/// Starts each service, and waits for its snapshot and for `generic` new generic ones. Gives the last one's time
/// to its first byte.
fn take_snapshots(up: &Up, hosts: &[String], generic: usize) -> Result<f64> {
    const MADE: &str = r#"snapshots_total{outcome="made"}"#;
    let (before, mut millis) = (up.metric(MADE)?, 0.0);
    for host in hosts {
        millis = request(up, host, "")?.1;
    }
    up.wait_for_metric(MADE, |made| made >= before + (hosts.len() + generic) as f64)?;
    Ok(millis)
}

fn rest(up: &Up) -> Result<()> {
    up.wait_for_metric(INSTANCES, |count| count == 0.0)?;
    sleep(REST);
    Ok(())
}

fn measure_a_clone(up: &Up, kind: &str, goes_on: bool, figures: &mut Figures) -> Result<()> {
    rest(up)?;
    let (host, before) = (&host(kind, 0), counts::firecrackers(&up.dir)?);
    let (response, millis) = request(up, host, "restored")?;
    // Of the processes that were waiting, the one that now runs a guest has faulted the most.
    let after = counts::firecrackers(&up.dir)?;
    let pairs = before.iter().filter_map(|(pid, old)| Some((*pid, old, after.get(pid)?)));
    let used = pairs.max_by_key(|(_, old, new)| new.faults - old.faults);
    let (pid, old, new) = used.context("no Firecracker was waiting")?;

    let mut push = |name: &str, value| figures.push(format!("{kind}/{name}"), value);
    push("second-level", counts::second_level_faults(pid)?.into());
    push("faults", (new.faults - old.faults).into());
    push("monitor", new.monitor_ms - old.monitor_ms);
    push("guest", new.guest_ms - old.guest_ms);
    push("restored", millis);
    let stages = response.header("server-timing").unwrap_or_default().split(',');
    for (stage, millis) in stages.filter_map(|stage| stage.split_once(";dur=")) {
        push(stage.trim(), millis.trim().parse()?);
    }
    if goes_on {
        sleep(REST);
        for _ in 0..WARM_REQUESTS {
            push("warm", request(up, host, "warm")?.1);
        }
        push("private", crate::usage::private_kib(pid)? as f64 / 1024.0);
        push("copied", f64::from(counts::copied_kib(pid)?) / 1024.0);
    }
    Ok(())
}

fn empty_page_cache(store: &Path) -> Result<()> {
    files_under(store)?.into_iter().try_for_each(|name| {
        let file = File::open(store.join(name))?;
        file.sync_data()?;
        Ok(posix_fadvise(&file, 0, 0, POSIX_FADV_DONTNEED)?)
    })
}

fn measure_a_burst(up: &Up, hosts: &[String], figures: &mut Figures) -> Result<()> {
    let wake = |host: &String| request(up, host, "restored").map(drop);
    let in_turn = || hosts.iter().try_for_each(wake);
    let at_once = || {
        thread::scope(|scope| {
            let threads: Vec<_> = hosts.iter().map(|host| scope.spawn(|| wake(host))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })
    };
    for (key, wake_all) in
        [("burst/in-turn", &in_turn as &dyn Fn() -> _), ("burst/at-once", &at_once)]
    {
        rest(up)?;
        let began = Instant::now();
        wake_all()?;
        figures.push(key, began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}

fn look_for_stalls(up: &Up, hosts: &[String], wakes: usize) -> Result<()> {
    rest(up)?;
    let mut times = Samples::default();
    for (number, host) in hosts.iter().cycle().take(wakes).enumerate() {
        let (response, millis) = request(up, host, "restored")?;
        times.push(millis);
        if number % 50 == 0 {
            eprintln!("Wake {number}");
        }
        if millis > STALL * times.median() {
            println!(
                "Wake {number} stalled: {}",
                response.header("server-timing").unwrap_or_default()
            );
        }
    }
    println!("{wakes} wakes in turn, ms: {times}");
    ensure!(times.most() <= STALL * times.median(), "a wake stalled");
    Ok(())
}
