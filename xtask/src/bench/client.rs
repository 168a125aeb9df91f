//! One checked request.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::workloads::Workload;

const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Answer {
    pub(super) first_byte: Instant,
    pub(super) head: String,
}

pub(super) fn get(address: SocketAddr, workload: &Workload) -> Result<Answer> {
    get_on(TcpStream::connect(address)?, workload)
}

/// Fails unless the answer is the workload's. HTTP/1.0 keeps the body free of chunk framing.
pub(super) fn get_on(mut stream: TcpStream, workload: &Workload) -> Result<Answer> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(
        format!("GET {} HTTP/1.0\r\nhost: localhost\r\n\r\n", workload.path).as_bytes(),
    )?;
    let mut response = vec![0];
    stream.read_exact(&mut response)?;
    let first_byte = Instant::now();
    stream.read_to_end(&mut response)?;

    let end = response.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    let (head, body) = response.split_at(end.context("the response has no head")? + 4);
    let head = String::from_utf8_lossy(head).into_owned();
    ensure!(
        head.split(' ').nth(1) == Some("200") && body == (workload.expected)(),
        "the response is wrong:\n{head}{:.200}",
        String::from_utf8_lossy(body)
    );
    Ok(Answer { first_byte, head })
}
