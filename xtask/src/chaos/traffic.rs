//! Visitors, and the witness that hears from each run of a POST.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;

use super::{
    cluster::Cluster,
    history::{Ask, Outcome, Visit},
    ports::{HTTP_PORT, WITNESS_PORT, address},
    schedule::EDGES,
    site::{Kind, SITES},
};
use crate::http::{Connection, Response};

pub(super) const MAX_IN_FLIGHT: usize = 48;
/// The silence after which a request has hung. It is over all of the cluster's own limits together.
const TIMEOUT: Duration = Duration::from_secs(100);
/// Too much to travel with the request, so the function has to ask the edge for it.
const LARGE_BODY_BYTES: usize = 100_000;

/// Requests begin at an even pace, whether or not earlier ones have ended, until `over`.
pub(super) fn flow(cluster: &Cluster, mut rng: Rng, per_second: u32, over: &AtomicBool) {
    let in_flight = &AtomicUsize::new(0);
    thread::scope(|scope| {
        while !over.load(SeqCst) {
            thread::sleep(Duration::from_secs(1) / per_second);
            // About a third are POSTs.
            let kind = Kind::ALL.get(rng.usize(..Kind::ALL.len() + 2)).unwrap_or(&Kind::Post);
            let (edge, site) = (rng.usize(..EDGES), SITES[rng.usize(..SITES.len())]);
            if in_flight.load(SeqCst) < MAX_IN_FLIGHT {
                in_flight.fetch_add(1, SeqCst);
                scope.spawn(move || {
                    visit(cluster, Ask { edge, site, kind: *kind, preview: None });
                    in_flight.fetch_sub(1, SeqCst);
                });
            }
        }
    });
}

/// Sends one request, and adds it to the history.
pub(super) fn visit(cluster: &Cluster, ask: Ask) -> Visit {
    let number = {
        let mut history = cluster.history();
        history.sent += 1;
        history.sent - 1
    };
    let began = cluster.now();
    let outcome = send(&ask, number).unwrap_or_else(|error| {
        match error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => Outcome::Hung,
            _ => Outcome::Broken,
        }
    });
    let visit = Visit { number, ask, began, ended: cluster.now(), outcome };
    cluster.history().visits.push(visit.clone());
    visit
}

fn send(ask: &Ask, number: usize) -> Result<Outcome> {
    let stream = TcpStream::connect(address(HTTP_PORT + u16::try_from(ask.edge)?))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let deploy = ask.preview.as_ref().map(|(id, _)| format!("{id}--")).unwrap_or_default();
    let host = format!("{deploy}{}.localhost", ask.site);
    let query = if ask.kind.echoes() { format!("?{number}") } else { String::new() };
    let (method, body) = match ask.kind {
        Kind::Post if number.is_multiple_of(4) => {
            ("POST", number.to_string() + &" ".repeat(LARGE_BODY_BYTES))
        }
        Kind::Post => ("POST", number.to_string()),
        _ => ("GET", String::new()),
    };
    let (mut connection, path) = (Connection::over(stream), format!("{}{query}", ask.kind.path()));
    let response =
        connection.request(method, &host, &path, "connection: close\r\n", body.as_bytes())?;
    let another = connection.exchange(&[], &mut io::sink());
    Ok(if another.is_ok() { Outcome::Twice } else { outcome(&response) })
}

fn outcome(response: &Response) -> Outcome {
    if response.header("x-gave-up").is_some() {
        return Outcome::GaveUp;
    }
    if response.status != 200 {
        let code = response.header("x-tindra-error").map(Into::into);
        return Outcome::Refused { status: response.status, code };
    }
    let text = response.text();
    let lines: Vec<_> = response.header("x-stamp").into_iter().chain(text.lines()).collect();
    let runs = lines.chunk_by(|one, next| one == next);
    Outcome::Answered(runs.map(|run| (run[0].into(), run.len())).collect())
}

/// Takes `GET /REQUEST/RUN` for as long as this process lives. A run has an ID of its own, so that a call
/// which the function's `fetch` repeats is not taken for a second run.
pub(super) fn start_witness(cluster: &Arc<Cluster>) -> Result<()> {
    let (listener, cluster) = (TcpListener::bind(address(WITNESS_PORT))?, Arc::downgrade(cluster));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let cluster = cluster.clone();
            thread::spawn(move || {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let first = lines.next()?;
                let (request, run) = first.strip_prefix("GET /")?.split_once('/')?;
                let request = request.parse().ok()?;
                cluster.upgrade()?.history().runs.entry(request).or_default().insert(run.into());
                lines.find(String::is_empty)?;
                (&stream).write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").ok()
            });
        }
    });
    Ok(())
}
