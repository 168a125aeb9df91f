//! Firecracker's HTTP API, over its Unix socket.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use http::{Method, Request, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use tindra_net::{Connect, Pool, SocketDir, body};
use tokio::{net::UnixStream, time::timeout};

/// In the jail's root.
pub(super) const SOCKET: &str = "api.sock";
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// The body of `PUT /snapshot/load`. The SDK's lacks `track_dirty_pages`.
#[derive(Serialize)]
pub(super) struct SnapshotLoad {
    pub(super) snapshot_path: &'static str,
    pub(super) mem_backend: firecracker_rs_sdk::models::MemoryBackend,
    pub(super) track_dirty_pages: bool,
    pub(super) resume_vm: bool,
}

/// The body of `PUT /logger`. The SDK's must name a file.
#[derive(Serialize)]
pub(super) struct Logger {
    pub(super) level: &'static str,
}

#[derive(Deserialize)]
struct Fault {
    fault_message: String,
}

struct Socket(Arc<SocketDir>);

impl Connect for Socket {
    type Stream = UnixStream;

    async fn connect(&self) -> io::Result<UnixStream> {
        self.0.connect(SOCKET).await
    }
}

pub(super) struct Api {
    pool: Pool<Socket>,
    timeout: Duration,
}

/// The API of one Firecracker process, and its jail.
pub(super) struct Controls {
    pub(super) api: Api,
    /// The jail's root on the host. Once a guest has run, nothing in it is to be trusted.
    pub(super) root: std::path::PathBuf,
    pub(super) uid: u32,
    /// The lengths of the guest's images, once it has them.
    pub(super) device_sizes: [u64; 3],
}

impl Api {
    pub(super) async fn connect(jail: Arc<SocketDir>, timeout: Duration) -> io::Result<Self> {
        let pool = Pool::new(Socket(jail));
        pool.preconnect().await?;
        Ok(Self { pool, timeout })
    }

    pub(super) async fn put(&self, path: &str, body: &impl Serialize) -> Result<()> {
        self.call(Method::PUT, path, serde_json::to_vec(body)?).await
    }

    pub(super) async fn patch(&self, path: &str, body: &impl Serialize) -> Result<()> {
        self.call(Method::PATCH, path, serde_json::to_vec(body)?).await
    }

    async fn call(&self, method: Method, path: &str, json: Vec<u8>) -> Result<()> {
        let request =
            Request::builder().method(&method).uri(path).header(CONTENT_TYPE, "application/json");
        let exchange = async {
            let response = self.pool.send(request.body(body::full(json))?).await?;
            if response.status().is_success() {
                return Ok(());
            }
            let reply = body::collect(response.into_body(), MAX_REPLY_BYTES).await;
            let fault: Fault = serde_json::from_slice(&reply.map_err(anyhow::Error::from_boxed)?)?;
            bail!(fault.fault_message)
        };
        let result = timeout(self.timeout, exchange).await.map_err(Into::into).flatten();
        result.with_context(|| format!("Firecracker failed {method} {path}"))
    }
}
