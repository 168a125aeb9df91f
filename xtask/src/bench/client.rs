//! One checked request.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use super::workloads::Workload;
use crate::http::{Connection, Response};

/// On a new connection.
pub(super) fn get(address: SocketAddr, workload: &Workload) -> Result<Response> {
    get_from(address, &workload.host(), workload)
}

/// Fails unless the answer is the workload's.
pub(super) fn get_from(address: SocketAddr, host: &str, workload: &Workload) -> Result<Response> {
    let response = Connection::open(address)?.get(host, workload.path)?;
    ensure!(
        response.status == 200 && response.body == (workload.expected)().as_bytes(),
        "the response from {host} is wrong:\n{}{:.200}",
        response.head,
        response.text()
    );
    Ok(response)
}
