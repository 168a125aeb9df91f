//! What a serving process shows to those who run it: its probes, its log, and word to systemd.

use std::{
    env, io,
    net::SocketAddr,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram},
    },
    sync::Arc,
};

use anyhow::Result;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{
    data_dir::DataDir,
    handover::{self, Inheritance, Predecessor, Replacement},
    monitor::{Monitor, Stage},
    sockets::Sockets,
};

pub struct Service {
    pub sockets: Sockets,
    pub monitor: Arc<Monitor>,
    /// The URL of its metrics.
    pub metrics: Option<String>,
    predecessor: Option<Predecessor>,
    /// The monitor's, while the predecessor still answers there.
    waiting: Option<TcpListener>,
    monitoring: JoinSet<()>,
}

impl Service {
    /// Serves metrics and probes at `metrics_listen`, if that is given.
    pub fn start(inheritance: Inheritance, metrics_listen: Option<SocketAddr>) -> Result<Self> {
        let Inheritance { sockets, predecessor, .. } = inheritance;
        let waiting = metrics_listen.map(|at| sockets.at("metrics", at)).transpose()?;
        let address = waiting.as_ref().map(TcpListener::local_addr).transpose()?;
        let metrics = address.map(|address| format!("http://{address}/metrics"));
        let (monitor, monitoring) = (Monitor::new(), JoinSet::new());
        let mut service = Self { sockets, monitor, metrics, predecessor, waiting, monitoring };
        if !service.is_taking_over() {
            service.open_monitor();
        }
        Ok(service)
    }

    /// Whether the process that this one replaces still serves.
    pub fn is_taking_over(&self) -> bool {
        self.predecessor.is_some()
    }

    pub fn serving(&mut self) {
        self.sockets.close_unused();
        *self.monitor.stage.lock() = Stage::Serving;
        self.open_monitor();
        // systemd listens only to the process that it knows.
        if !self.predecessor.take().is_some_and(Predecessor::tell_ready) {
            notify("READY=1");
        }
    }

    /// For good, with no process to follow.
    pub fn stopping(&self) {
        *self.monitor.stage.lock() = Stage::Draining;
        self.sockets.release();
        notify("STOPPING=1");
    }

    /// Returns once a new process serves on the same sockets. If it fails, nothing has changed.
    pub async fn hand_over(&mut self, data: &DataDir) -> Result<()> {
        let successor = handover::start_successor(data, &self.sockets).await?;
        notify(&format!("MAINPID={successor}"));
        self.monitoring.abort_all();
        self.sockets.release();
        tracing::info!(successor, "Handed over");
        Ok(())
    }

    /// Probes wait from now on, as all other connections will.
    pub async fn prepare_replacement(&mut self, data: &DataDir) -> Result<Replacement> {
        let replacement = Replacement::prepare(data, &self.sockets).await?;
        self.monitoring.abort_all();
        Ok(replacement)
    }

    fn open_monitor(&mut self) {
        if let Some(listener) = self.waiting.take() {
            self.monitoring.spawn(self.monitor.clone().serve(listener));
        }
    }
}

/// Tells systemd, if it has asked to be told.
fn notify(state: &str) {
    let Ok(name) = env::var("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.strip_prefix('@') {
            Some(name) => net::SocketAddr::from_abstract_name(name)?,
            None => net::SocketAddr::from_pathname(&name)?,
        };
        UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!("cannot tell systemd {state}: {error}");
    }
}
