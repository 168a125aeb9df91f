//! Hello over HTTPS with HTTP/2, as visitors ask for it. nginx ends TLS for the peers.

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    Bench,
    entrant::Entrant,
    peers::Peer,
    report::{Figures, Samples},
    server::Server,
    workloads::HELLO,
};
use crate::shell;

/// Connections, and the requests in flight on each.
const FULL_LOAD: (usize, usize) = (8, 4);

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let mut entrants = Vec::new();
    for &peer in bench.flags.peers.iter().filter(|&&peer| peer.serves(&HELLO) && peer != Peer::Deno)
    {
        let address = Server::new()?.address;
        entrants.push((
            Entrant::start(bench, peer, &HELLO, Some(address)).context(peer.name())?,
            address,
        ));
        load(address, FULL_LOAD, bench.flags.seconds)?;
    }
    for _ in 0..bench.flags.rounds {
        bench.check_stop()?;
        for (Entrant { peer, .. }, address) in &entrants {
            let (time, key) =
                (bench.flags.seconds, |figure| format!("https/{}/{figure}", peer.id()));
            figures.push(key("p50"), load(*address, (1, 1), time / 2)?.1);
            figures.push(key("rate"), load(*address, FULL_LOAD, time)?.0);
        }
        let by = entrants.len().min(1);
        entrants.rotate_left(by);
    }
    Ok(())
}

/// Requests a second, and the median time in microseconds. Fails unless each got hello's answer over HTTP/2.
fn load(
    address: SocketAddr,
    (connections, streams): (usize, usize),
    time: Duration,
) -> Result<(f64, f64)> {
    let log = tempfile::NamedTempFile::new()?;
    let words = format!(
        "-c{connections} -m{streams} -D{}ms --connect-to {address} https://{}:{}{} --log-file",
        time.as_millis(),
        HELLO.host(),
        address.port(),
        HELLO.path
    );
    let printed = shell::output(Command::new("h2load").args(words.split(' ')).arg(log.path()))?;
    // Each line has a request's start, its status and its time.
    let (mut micros, lines) = (Vec::new(), std::fs::read_to_string(log.path())?);
    for line in lines.lines() {
        let time =
            line.split_once("\t200\t").with_context(|| format!("a request failed: {line}"))?;
        micros.push(time.1.parse()?);
    }
    let bodies = printed.rsplit_once(") data").and_then(|(before, _)| before.rsplit_once('('));
    let bodies: usize = bodies.context("h2load printed no summary")?.1.parse()?;
    let is_whole = !micros.is_empty() && bodies >= micros.len() * (HELLO.expected)().len();
    ensure!(is_whole && printed.contains("protocol: h2"), "the answers were wrong:\n{printed}");
    Ok((micros.len() as f64 / time.as_secs_f64(), Samples::from(micros).median()))
}
