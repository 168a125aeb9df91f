//! Memory while a function streams a gibibyte to a reader that cannot keep up.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    Bench, client,
    report::Figures,
    usage::{self, Groups},
    workloads::STREAM,
};
use crate::http::Connection;

const MIB: usize = 1 << 20;
const LENGTH_MIB: usize = 1024;
/// The reader stops after each of this many parts, for long enough that every buffer on the way fills.
const PARTS: usize = 32;
const PAUSE: Duration = Duration::from_millis(100);
/// In place of the first pause: time for a proxy with no backpressure to take in most of the stream.
const FIRST_PAUSE: Duration = Duration::from_secs(2);

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let cluster = bench.cluster("")?;
    let site = cluster.dir().join("site");
    STREAM.write_site(&site)?;
    cluster.deploy(&site, STREAM.id)?;
    client::get(cluster.edge, &STREAM)?;

    let groups = usage::of_cluster(&cluster)?;
    for (name, group) in &groups {
        figures.push(format!("slow-reader/before/{name}"), group.private_kib()? / 1024.0);
    }
    let (path, host) = (STREAM.path, STREAM.host());
    let request = format!("GET {path}?mib={LENGTH_MIB} HTTP/1.1\r\nhost: {host}\r\n\r\n");
    let mut reader = SlowReader { groups, figures, expected: vec![b'x'; MIB], read: 0, pauses: 0 };
    let response = Connection::open(cluster.edge)?.exchange(request.as_bytes(), &mut reader)?;
    let (status, read) = (response.status, reader.read);
    ensure!(status == 200 && read == LENGTH_MIB * MIB, "{read} bytes came, with status {status}");
    Ok(())
}

struct SlowReader<'a> {
    groups: Groups,
    figures: &'a mut Figures,
    expected: Vec<u8>,
    read: usize,
    pauses: usize,
}

impl Write for SlowReader<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.expected.starts_with(bytes) {
            return Err(io::Error::other("the stream has wrong bytes"));
        }
        if self.read >= self.pauses * LENGTH_MIB * MIB / PARTS {
            thread::sleep(if self.pauses == 0 { FIRST_PAUSE } else { PAUSE });
            self.pauses += 1;
            for (name, group) in &self.groups {
                let kib = group.private_kib().map_err(io::Error::other)?;
                self.figures.push(format!("slow-reader/during/{name}"), kib / 1024.0);
            }
        }
        self.read += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
