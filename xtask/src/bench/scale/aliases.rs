//! Many nodes that are all one real agent.
//!
//! Each joins, has a certificate of its own and sends its own heartbeats, which give the real agent's address.
//! So the edge ranks, probes and keeps a link to every one of them.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tindra_protocol::fleet::{HEARTBEAT_PATH, Role};

use crate::{
    cluster::Cluster,
    http::{self, Connection},
    shell,
};

/// The control plane's default.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

/// Calls the control plane as a member.
pub(super) struct Caller {
    control: SocketAddr,
    config: Arc<ClientConfig>,
    connection: Option<Connection<StreamOwned<ClientConnection, TcpStream>>>,
}

impl Caller {
    /// With the certificate in a member's data folder.
    pub(super) fn new(control: SocketAddr, data_dir: &Path, role: Role) -> Result<Self> {
        let key_file = fs::read(data_dir.join(format!("keys/{role}.json")))?;
        let key_file: Value = serde_json::from_slice(&key_file)?;
        let pem = |at| key_file.pointer(at).and_then(Value::as_str).unwrap_or_default().as_bytes();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem("/issued/ca"))?)?;
        let chain = vec![CertificateDer::from_pem_slice(pem("/issued/certificate"))?];
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(pem("/key"))?)?;
        Ok(Self { control, config: config.into(), connection: None })
    }

    /// After a failure, the next call connects again.
    pub(super) fn post(&mut self, path: &str, body: &Value) -> Result<Vec<u8>> {
        let host = Role::Control.dns_name();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let tls = ClientConnection::new(self.config.clone(), host.try_into()?)?;
                Connection::over(StreamOwned::new(tls, http::connect(self.control)?))
            }
        };
        let reply = connection.request("POST", host, path, "", body.to_string().as_bytes())?;
        ensure!(reply.status == 200, "{path} gave {}: {}", reply.status, reply.text());
        self.connection = Some(connection);
        Ok(reply.body)
    }
}

/// Their heartbeats go on until it is dropped.
pub(super) struct Aliases {
    _running: Sender<()>,
}

impl Aliases {
    /// Registers `count` more nodes like the cluster's only one.
    pub(super) fn register(cluster: &Cluster, tindra: &Path, count: usize) -> Result<Self> {
        let listed = cluster.admin().call("GET", "/v1/cluster", &Value::Null)?;
        let real = listed["nodes"].get(0).context("no node has registered")?;
        let token = shell::output(cluster.client().args(["join-token", "agent"]))?;
        let (dir, control) = (cluster.dir(), cluster.internal);
        let join = |number: &usize| {
            let name = format!("alias-{number}");
            let mut join = Command::new(tindra);
            join.args(["join", "--name", &name, "--control", &control.to_string()]);
            join.arg("--data-dir").arg(dir.join(&name)).env("TINDRA_JOIN_TOKEN", token.trim());
            shell::output(&mut join)?;
            let beat = json!({
                "id": name, "region": real["region"], "fleet": real["fleet"],
                "endpoint": real["endpoint"], "weight": real["weight"],
                "release": { "runtime": real["runtime"], "platform": real["platform"] },
                "started_at": 1, "load": {}, "draining": false, "leaving": false,
            });
            Ok((Caller::new(control, &dir.join(&name), Role::Agent)?, beat))
        };
        let mut nodes = super::in_parallel(&Vec::from_iter(1..=count), join)?;
        for (caller, beat) in &mut nodes {
            caller.post(HEARTBEAT_PATH, beat)?;
        }

        let (running, ended) = mpsc::channel();
        let interval = HEARTBEAT / count.max(1).try_into()?;
        thread::spawn(move || {
            let mut due = Instant::now();
            for turn in (0..count).cycle() {
                due = Instant::now().max(due + interval);
                let wait = due.saturating_duration_since(Instant::now());
                if ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                // The control plane is stopped for a while. The measurements check that no node was lost.
                let (caller, beat) = &mut nodes[turn];
                _ = caller.post(HEARTBEAT_PATH, beat);
            }
        });
        Ok(Self { _running: running })
    }
}
