//! The ports of a run, in its own network namespace.

use std::net::{Ipv4Addr, SocketAddr};

pub(super) const API_PORT: u16 = 8079;
/// The first edge's, for visitors.
pub(super) const HTTP_PORT: u16 = 8080;
pub(super) const WITNESS_PORT: u16 = 9000;

pub(super) fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
