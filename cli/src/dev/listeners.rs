//! The ports of `tindra dev`, all bound before anything else starts.

use std::net::Ipv4Addr;

use anyhow::Result;
use tindra_daemon::{Sockets, listen};
use tokio::net::TcpListener;

use super::Flags;

const DEFAULT_PORT: u16 = 8888;

pub(super) struct Listeners {
    pub(super) http: TcpListener,
    pub(super) https: Option<TcpListener>,
}

impl Listeners {
    pub(super) fn bind(flags: &Flags, sockets: &Sockets) -> Result<Self> {
        let loopback = |port| listen((Ipv4Addr::LOCALHOST, port).into());
        let https = flags.tls.tls_listen.map(|at| sockets.at("https", at)).transpose()?;
        let http = sockets.at_or("http", flags.listen, || {
            flags.listen.map_or_else(|| loopback(DEFAULT_PORT).or_else(|_| loopback(0)), listen)
        })?;
        Ok(Self { http, https })
    }
}
