//! The agent's memory for each service that it remembers and runs no instance of.
//!
//! Each site gets one request through the edge. Starting a Deno for every one takes many minutes, so by default
//! most sites' images are not valid: the agent makes the service, fetches its variables and its image, and
//! refuses the image.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::{
    super::{Bench, report::Figures, usage::Group, workloads::HELLO},
    BUSY_SITES,
};
use crate::{
    cluster::{Cluster, Role},
    http::Connection,
};

const TIMEOUT: Duration = Duration::from_mins(1);

/// The growth from a tenth of the services to all of them, which leaves out what the first few set up.
pub(super) fn measure(
    bench: &Bench,
    cluster: &mut Cluster,
    hosts: &[String],
    figures: &mut Figures,
) -> Result<()> {
    // A process that has been busy would put the services into memory that it has already.
    cluster.stop(Role::Agent(0), Signal::SIGKILL);
    cluster.start_again(Role::Agent(0))?;
    let agent = Group::Only(cluster.pid(Role::Agent(0))?);
    let metrics = cluster.ready_line(Role::Agent(0))["metrics"].as_str();
    let metrics = metrics.context("the agent serves no metrics")?;
    let metrics = metrics.trim_start_matches("http://").trim_end_matches("/metrics").parse()?;

    let (runs, edge) = (bench.flags.run_services, cluster.edge);
    let hosts = if runs { hosts } else { &hosts[BUSY_SITES..] };
    let (first, rest) = hosts.split_at(hosts.len() / 10);
    let mut readings = Vec::new();
    for (part, total) in [(first, first.len()), (rest, hosts.len())] {
        super::in_parallel(part, |host| call(edge, host, runs))?;
        bench.check_stop()?;
        let began = Instant::now();
        while level(metrics, "instances")? > 0 {
            ensure!(began.elapsed() < TIMEOUT, "the instances did not stop");
            thread::sleep(Duration::from_millis(200));
        }
        let services = level(metrics, "services")?;
        ensure!(services >= total, "the agent remembers {services} services, and not {total}");
        readings.push((services as f64, agent.private_kib()?));
    }
    let (services, kib) = (readings[1].0 - readings[0].0, readings[1].1 - readings[0].1);
    figures.push(if runs { "services/ran-kib" } else { "scale/service-kib" }, kib / services);
    Ok(())
}

/// A request is repeated until it reaches the agent, which the edge may still be avoiding after its restart.
fn call(edge: SocketAddr, host: &str, runs: bool) -> Result<()> {
    let (began, mut connection) = (Instant::now(), Connection::open(edge)?);
    loop {
        let response = connection.get(host, HELLO.path)?;
        let refused = response.header("x-tindra-error") == Some("image_corrupt");
        if runs && response.status == 200 || !runs && refused {
            return Ok(());
        }
        ensure!(began.elapsed() < TIMEOUT, "{host} answered:\n{}", response.head);
        thread::sleep(Duration::from_millis(100));
    }
}

fn level(metrics: SocketAddr, of: &str) -> Result<usize> {
    let response = Connection::open(metrics)?.get("localhost", "/metrics")?;
    let (text, name) = (response.text(), format!("tindra_agent_now{{of=\"{of}\"}} "));
    let value = text.lines().find_map(|line| line.strip_prefix(&name));
    Ok(value.with_context(|| format!("the agent has no metric {name}"))?.parse()?)
}
