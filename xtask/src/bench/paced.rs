//! Requests at a fixed rate, however slow the answers are.
//!
//! Each is timed from when it was due, not from when it was sent, so a stall counts against every request
//! that it holds up. The loop shares its cores with the servers, so it parses no headers.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::prctl,
};

use super::{report::Samples, workloads::Workload};
use crate::http;

/// A request that finds all of them busy waits, and that counts as its latency.
const CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(30);
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

struct Line {
    stream: TcpStream,
    received: Vec<u8>,
    due: Instant,
}

/// Each request's latency, in microseconds.
pub(super) fn run(
    address: SocketAddr,
    workload: &Workload,
    per_second: f64,
    time: Duration,
) -> Result<Samples> {
    let (path, host, body) = (workload.path, workload.host(), (workload.expected)());
    let request = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n\r\n");
    let open = |_| {
        let stream = http::connect(address)?;
        // So that no timed request waits for its connection to be accepted.
        http::Connection::over(&stream).get(&host, path)?;
        Ok(Line { stream, received: Vec::new(), due: Instant::now() })
    };
    let mut idle = (0..CONNECTIONS).map(open).collect::<Result<Vec<_>>>()?;
    let (mut busy, mut micros, mut buffer) = (Vec::<Line>::new(), Vec::new(), vec![0; 1 << 16]);
    // By default a sleep may last 50 µs too long.
    prctl::set_timerslack(1)?;

    let (interval, mut due) = (Duration::from_secs_f64(per_second.recip()), Instant::now());
    let end = due + time;
    while due < end || !busy.is_empty() {
        while due < end
            && due <= Instant::now()
            && let Some(mut line) = idle.pop()
        {
            line.stream.write_all(request.as_bytes())?;
            line.due = due;
            busy.push(line);
            due += interval;
        }
        let until = if due < end && !idle.is_empty() { due } else { end + TIMEOUT };
        let mut waits: Vec<_> =
            busy.iter().map(|line| PollFd::new(line.stream.as_fd(), PollFlags::POLLIN)).collect();
        ppoll(&mut waits, Some(until.saturating_duration_since(Instant::now()).into()), None)?;
        ensure!(Instant::now() < end + TIMEOUT, "responses were wrong, or never came");
        let ready: Vec<_> = (0..waits.len()).filter(|&at| waits[at].any() != Some(false)).collect();

        for at in ready.into_iter().rev() {
            let line = &mut busy[at];
            let count = line.stream.read(&mut buffer)?;
            ensure!(count > 0, "the server closed a connection");
            line.received.extend_from_slice(&buffer[..count]);
            if is_whole(&line.received, body.as_bytes())? {
                micros.push(line.due.elapsed().as_secs_f64() * 1e6);
                line.received.clear();
                idle.push(busy.swap_remove(at));
            }
        }
    }
    // Servers that are started later would inherit the setting.
    prctl::set_timerslack(0)?;
    Ok(micros.into())
}

/// A body in one piece is compared, and one in chunks must be long enough.
fn is_whole(received: &[u8], body: &[u8]) -> Result<bool> {
    const STATUS: &[u8] = b"HTTP/1.1 200 ";
    ensure!(
        received.len() < STATUS.len() || received.starts_with(STATUS),
        "a request failed: {:.300}",
        String::from_utf8_lossy(received)
    );
    Ok(received.ends_with(body) && !is_chunk(received, body)
        || received.ends_with(LAST_CHUNK) && received.len() > body.len())
}

/// Whether `body`, which ends `received`, follows a chunk's size and not the head.
fn is_chunk(received: &[u8], body: &[u8]) -> bool {
    !received[..received.len() - body.len()].ends_with(b"\r\n\r\n")
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        net::TcpListener,
        sync::{Arc, OnceLock},
        thread,
    };

    use super::{super::workloads::HELLO, *};

    #[test]
    fn a_response_is_whole_only_at_its_last_byte() {
        for whole in [
            "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        ] {
            for end in 0..=whole.len() {
                let found = is_whole(&whole.as_bytes()[..end], b"hi").unwrap();
                assert_eq!(found, end == whole.len(), "{:?}", &whole[..end]);
            }
        }
        assert!(is_whole(b"HTTP/1.1 503 Service Unavailable\r\n\r\nhi", b"hi").is_err());
    }

    /// A client that waited its turn would see 64 slow requests among 1,000.
    #[test]
    fn a_stall_counts_against_every_request_that_was_due_in_it() {
        const STALL: Duration = Duration::from_millis(300);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            let stalled = Arc::new(OnceLock::new());
            for stream in listener.incoming().take(CONNECTIONS) {
                let (stream, stalled) = (stream.unwrap(), stalled.clone());
                thread::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    for (number, _) in lines.filter(String::is_empty).enumerate() {
                        if number > 0 {
                            stalled.get_or_init(|| thread::sleep(STALL));
                        }
                        let answer = "HTTP/1.1 200 OK\r\ncontent-length: 13\r\n\r\nHello, world!";
                        (&stream).write_all(answer.as_bytes()).unwrap();
                    }
                });
            }
        });
        let micros = run(address, &HELLO, 10_000.0, STALL / 3).unwrap();
        assert!(micros.least() >= 200_000.0, "{micros}");
    }
}
