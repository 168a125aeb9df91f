//! `tindra up`, with its data and its log in a folder.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::server::Server;
use crate::{cluster::Api, http::Connection, shell};

/// Long enough for the lab.
const TIMEOUT: Duration = Duration::from_mins(10);

/// Dropping it stops the process.
pub(super) struct Up {
    /// Plain HTTP.
    pub(super) address: SocketAddr,
    pub(super) pid: u32,
    pub(super) api: Api,
    pub(super) dir: PathBuf,
    metrics: SocketAddr,
    tindra: PathBuf,
    _server: Server,
}

impl Up {
    /// With metrics on. It goes on from the data that an earlier one left in `dir`.
    pub(super) fn start(tindra: &Path, dir: &Path, flags: &str) -> Result<Self> {
        let (mut server, api, metrics) =
            (Server::new()?, Server::new()?.address, Server::new()?.address);
        let address = server.address;
        let words = format!(
            "up --data-dir data --listen {address} --api-listen {api} --metrics-listen {metrics} {flags}"
        );
        fs::write(dir.join("log"), "")?;
        let pid = server.spawn(Command::new(tindra).args(words.split_whitespace()), dir)?;
        Server::wait_for_log(dir, "Ready in")?;
        let token = fs::read_to_string(dir.join("data/admin.token"))?.trim().into();
        let api = Api { address: api, token };
        Ok(Self {
            address,
            pid,
            api,
            dir: dir.into(),
            metrics,
            tindra: tindra.into(),
            _server: server,
        })
    }

    /// Returns what `tindra deploy --json` prints.
    pub(super) fn deploy(&self, dir: &Path, site: &str, flags: &[&str]) -> Result<Value> {
        let mut deploy = self.api.client(&self.tindra);
        deploy.arg("deploy").arg(dir).args(["--site", site, "--json"]).args(flags);
        Ok(serde_json::from_str(&shell::output(&mut deploy)?)?)
    }

    /// Has the site's responses say how they found their instance.
    pub(super) fn show_timings(&self, site: &str) -> Result<()> {
        let settings = json!({ "server_timing": true });
        self.api.call("PUT", &format!("/v1/sites/{site}/settings"), &settings).map(drop)
    }

    /// One of the agent's, by its name after `tindra_agent_`.
    pub(super) fn metric(&self, name: &str) -> Result<f64> {
        let response = Connection::open(self.metrics)?.get("localhost", "/metrics")?;
        let value = |line: &str| {
            line.strip_prefix("tindra_agent_")?.strip_prefix(name)?.trim().parse().ok()
        };
        Ok(response.text().lines().find_map(value).unwrap_or(0.0))
    }

    pub(super) fn wait_for_metric(&self, name: &str, wanted: impl Fn(f64) -> bool) -> Result<()> {
        let began = Instant::now();
        while !wanted(self.metric(name)?) {
            let log = || fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            ensure!(began.elapsed() < TIMEOUT, "gave up waiting for {name}:\n{}", log());
            sleep(Duration::from_millis(400));
        }
        Ok(())
    }
}
