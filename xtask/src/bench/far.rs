//! A visitor who is a round trip away, and opens a new HTTPS connection.

use std::{
    collections::VecDeque,
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Result;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    client::Resumption,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::up::Up;
use crate::http::{self, Connection, Response};

pub(super) struct FarVisitor {
    address: SocketAddr,
    round_trip: Duration,
    config: Arc<ClientConfig>,
}

impl FarVisitor {
    /// `up` serves HTTPS at `address`, under its local CA.
    pub(super) fn new(up: &Up, address: SocketAddr, round_trip: Duration) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(up.dir.join("data/tls/ca.pem"))?)?;
        let mut config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self { address, round_trip, config: config.into() })
    }

    /// With the milliseconds from the first packet of the TCP handshake to the response's first byte.
    pub(super) fn get(&self, host: &str, path: &str) -> Result<(Response, f64)> {
        let began = Instant::now();
        sleep(self.round_trip);
        let socket = Delayed::new(http::connect(self.address)?, self.round_trip / 2)?;
        let session = ClientConnection::new(self.config.clone(), host.to_owned().try_into()?)?;
        let response = Connection::over(StreamOwned::new(session, socket)).get(host, path)?;
        let millis = (response.first_byte - began).as_secs_f64() * 1e3;
        Ok((response, millis))
    }
}

/// A delay line in each direction. All that is written before a read leaves together.
struct Delayed {
    socket: TcpStream,
    one_way: Duration,
    unsent: Vec<u8>,
    /// Each piece, with when the server sent it.
    incoming: Receiver<(Instant, Vec<u8>)>,
    arrived: VecDeque<u8>,
}

impl Delayed {
    fn new(socket: TcpStream, one_way: Duration) -> io::Result<Self> {
        let (mut reader, (sender, incoming)) = (socket.try_clone()?, mpsc::channel());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                _ = sender.send((Instant::now(), buffer[..count].to_vec()));
            }
        });
        Ok(Self { socket, one_way, unsent: Vec::new(), incoming, arrived: VecDeque::new() })
    }
}

impl Write for Delayed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Delayed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.unsent.is_empty() {
            sleep(self.one_way);
            self.socket.write_all(&std::mem::take(&mut self.unsent))?;
        }
        if self.arrived.is_empty()
            && let Ok((sent, piece)) = self.incoming.recv()
        {
            sleep(self.one_way.saturating_sub(sent.elapsed()));
            self.arrived.extend(piece);
        }
        self.arrived.read(buffer)
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }
}
