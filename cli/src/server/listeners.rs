//! Binds ports, and serves an agent's metrics on one.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use http::{HeaderValue, Response, header::CONTENT_TYPE};
use tindra_agent::Agent;
use tindra_net::body;
use tokio::net::{TcpListener, TcpSocket};

/// Connections waiting to be accepted. The kernel lowers it to its own limit.
const BACKLOG: u32 = 4096;

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) async fn serve_metrics(listener: TcpListener, agent: Agent) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let agent = agent.clone();
        tokio::spawn(tindra_net::serve_http1(stream, move |_| {
            let mut response = Response::new(body::full(agent.metrics()));
            let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, format);
            std::future::ready(response)
        }));
    }
}
