//! Time to the first byte when nothing runs for a site: Tindra at zero instances, beside fresh Denos.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::{Child, Stdio},
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tindra_protocol::Digest;

use super::{
    Bench, Programs, client, copies::Build, far::FarVisitor, peers, report::Figures,
    server::Server, up::Up, usage::Group, workloads::HELLO,
};
use crate::cluster::{Api, Cluster, Role};

/// The services in a burst.
pub(super) const BURST: usize = 100;
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);
/// For the edge to use an agent that has restarted.
const RETURN_WITHIN: Duration = Duration::from_secs(30);
const ROUND_TRIP: Duration = Duration::from_millis(20);
const CALM_WITHIN: Duration = Duration::from_secs(5);

struct Sleeper {
    host: String,
    image: Digest,
}

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    // Instances are charged their limits, so with the usual budget a burst would measure eviction.
    let flags = format!("--node-memory-mib 1000000 --idle-timeout {}ms", IDLE_TIMEOUT.as_millis());
    let mut cluster = bench.cluster(&flags)?;
    let sleepers = deploy_sleepers(&cluster)?;
    for number in 0..BURST {
        fs::write(cluster.dir().join(format!("fresh-{number}.js")), fresh_script(number))?;
    }
    // Fills Deno's caches, as Tindra's are.
    let (programs, dir) = (&bench.programs, cluster.dir());
    at_once(|number| Fresh::start(programs, dir, number))?;
    one_by_one(bench, &cluster, &sleepers[..bench.flags.wakes.into()], figures)?;
    bursts(bench, &mut cluster, &sleepers, figures)?;
    drop(cluster);
    over_https(bench, figures)
}

/// A distant visitor's first request to `tindra up`.
fn over_https(bench: &Bench, figures: &mut Figures) -> Result<()> {
    // An edge takes a service that it used within a second to be awake.
    const ASLEEP_AFTER: Duration = Duration::from_millis(1200);
    let (dir, address) =
        (tempfile::tempdir_in(tindra_images::cache_dir())?, Server::new()?.address);
    let flags = format!("--isolation process --idle-timeout 800ms --tls-listen {address}");
    let up = Up::start(&bench.programs.tindra, dir.path(), &flags)?;
    HELLO.write_site(&dir.path().join("site"))?;
    up.deploy(&dir.path().join("site"), HELLO.id, &["--prod"])?;
    let visitor = FarVisitor::new(&up, address, ROUND_TRIP)?;
    for _ in 0..bench.flags.wakes {
        thread::sleep(ASLEEP_AFTER);
        up.wait_for_metric(r#"now{of="instances"}"#, |count| count == 0.0)?;
        for figure in ["starts/https-asleep", "starts/https-awake"] {
            let (response, millis) = visitor.get(&HELLO.host(), HELLO.path)?;
            ensure!(
                response.text() == (HELLO.expected)(),
                "the response is wrong:\n{}",
                response.head
            );
            figures.push(figure, millis);
            thread::sleep(Duration::from_millis(400));
        }
    }
    Ok(())
}

/// For the instances to stop and the pool to refill.
fn rest(bench: &Bench, cluster: &Cluster, idle_timeout: Duration) -> Result<()> {
    thread::sleep(idle_timeout + Duration::from_millis(50));
    Group::Family(cluster.pid(Role::Agent(0))?).wait_until_calm(CALM_WITHIN);
    bench.check_stop()
}

fn one_by_one(
    bench: &Bench,
    cluster: &Cluster,
    sleepers: &[Sleeper],
    figures: &mut Figures,
) -> Result<()> {
    for Sleeper { host, image } in sleepers {
        let stored = cluster.data_dir(Role::Agent(0)).join(format!("agent/store/{image}"));
        ensure!(!stored.exists(), "the node already has the image of {host}");
        for figure in ["starts/fetch", "starts/wake"] {
            rest(bench, cluster, IDLE_TIMEOUT)?;
            let began = Instant::now();
            figures.push(figure, millis(wake(cluster.edge, host)? - began));
            ensure!(stored.exists(), "the node did not fetch the image of {host}");
        }
        rest(bench, cluster, IDLE_TIMEOUT)?;
        let began = Instant::now();
        let deno = Fresh::start(&bench.programs, cluster.dir(), 0)?;
        figures.push("starts/deno", millis(deno.first_byte - began));
    }
    Ok(())
}

fn bursts(
    bench: &Bench,
    cluster: &mut Cluster,
    sleepers: &[Sleeper],
    figures: &mut Figures,
) -> Result<()> {
    let edge = cluster.edge;
    let burst = || {
        let (began, first_bytes) = at_once(|number| wake(edge, &sleepers[number].host))?;
        anyhow::Ok(first_bytes.into_iter().max().unwrap_or(began) - began)
    };
    // The first fetches the other images. No Deno ends during a burst, so from now on no instance does.
    let idle_timeout = burst()?;
    cluster.stop(Role::Agent(0), Signal::SIGKILL);
    cluster.add_flags(Role::Agent(0), &format!("--idle-timeout {}ms", idle_timeout.as_millis()));
    cluster.start_again(Role::Agent(0))?;
    // This fills the pool.
    let began = Instant::now();
    while let Err(error) = client::get(edge, &HELLO) {
        ensure!(began.elapsed() < RETURN_WITHIN, error);
        thread::sleep(IDLE_TIMEOUT);
    }
    rest(bench, cluster, idle_timeout)?;

    let (programs, dir) = (&bench.programs, cluster.dir());
    for _ in 0..bench.flags.rounds.div_ceil(2) {
        figures.push("starts/burst", millis(burst()?));
        rest(bench, cluster, idle_timeout)?;
        let (began, denos) = at_once(|number| Fresh::start(programs, dir, number))?;
        let last = denos.into_iter().map(|deno| deno.first_byte).max().unwrap_or(began);
        figures.push("starts/burst-deno", millis(last - began));
        rest(bench, cluster, IDLE_TIMEOUT)?;
    }
    Ok(())
}

/// Each is a site with an image of its own. They are previews, which no node loads until they are asked for.
fn deploy_sleepers(cluster: &Cluster) -> Result<Vec<Sleeper>> {
    let site = cluster.dir().join("site");
    HELLO.write_site(&site)?;
    cluster.deploy(&site, HELLO.id)?;
    let (build, api) = (Build::of(cluster, HELLO.id)?, cluster.admin());
    Ok(at_once(|number| deploy_preview(&api, &format!("site-{number}"), &build.copy(number)))?.1)
}

fn deploy_preview(api: &Api, name: &str, build: &Build) -> Result<Sleeper> {
    const DEPLOY: &str = "000000000001";
    let (site, image) = (format!("/v1/sites/{name}"), Digest::of(&build.image));
    let deploy = format!("{site}/deploys/{DEPLOY}");
    api.call("POST", "/v1/sites", &json!({ "name": name }))?;
    api.call("PUT", &format!("{site}/settings"), &json!({ "server_timing": true }))?;
    api.call("PUT", &deploy, &json!({ "manifest": build.manifest, "context": "production" }))?;
    api.send("PUT", &format!("{deploy}/blobs/{image}"), &build.image)?;
    api.call("POST", &format!("{deploy}/finish"), &Value::Null)?;
    Ok(Sleeper { host: format!("{DEPLOY}--{name}.localhost"), image })
}

/// When the threads were let go, and what each returned.
fn at_once<T: Send>(work: impl Fn(usize) -> Result<T> + Sync) -> Result<(Instant, Vec<T>)> {
    let (gate, work) = (&Barrier::new(BURST), &work);
    thread::scope(|scope| {
        let start = |number| {
            scope.spawn(move || {
                gate.wait();
                (Instant::now(), work(number))
            })
        };
        let threads: Vec<_> = (0..BURST).map(start).collect();
        let (times, results): (Vec<_>, Vec<_>) =
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).unzip();
        let began = times.into_iter().min().context("the burst is empty")?;
        Ok((began, results.into_iter().collect::<Result<_>>()?))
    })
}

/// When the first byte came. Fails if the site was not at zero.
fn wake(edge: SocketAddr, host: &str) -> Result<Instant> {
    let response = client::get_from(edge, host, &HELLO)?;
    ensure!(is_cold(&response.head), "{host} was not at zero:\n{}", response.head);
    Ok(response.first_byte)
}

fn is_cold(head: &str) -> bool {
    ["pooled", "booted"].iter().any(|kind| head.contains(&format!("start;desc={kind}")))
}

/// It prints its port, so that nothing has to poll while it starts.
fn fresh_script(number: usize) -> String {
    format!(
        r#"const onListen = ({{ port }}) => Deno.stdout.writeSync(new TextEncoder().encode(port + "\n"));
           Deno.serve({{ hostname: "127.0.0.1", port: 0, onListen }}, () => new Response("Hello, world!"));
           // {number}"#
    )
}

/// A Deno that has answered its first request. Dropping it ends it.
struct Fresh {
    process: Child,
    first_byte: Instant,
}

impl Fresh {
    fn start(programs: &Programs, dir: &Path, number: usize) -> Result<Self> {
        let mut deno = peers::deno(programs, dir, &format!("fresh-{number}.js"));
        let process = deno.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (mut fresh, mut port) = (Self { process, first_byte: Instant::now() }, String::new());
        let output = fresh.process.stdout.as_mut().context("Deno has no output")?;
        BufReader::new(output).read_line(&mut port)?;
        let port = port.trim().parse().context("Deno did not start")?;
        fresh.first_byte = client::get((Ipv4Addr::LOCALHOST, port).into(), &HELLO)?.first_byte;
        Ok(fresh)
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_was_still_there_is_not_a_wake() {
        assert!(is_cold("server-timing: start;desc=pooled;dur=2\r\n"));
        for head in ["server-timing: start;desc=warm\r\n", "start;desc=thawed", ""] {
            assert!(!is_cold(head), "{head}");
        }
    }
}
