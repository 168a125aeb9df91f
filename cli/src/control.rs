//! `tindra control`: one replica of the control plane.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use tindra_control::{Config, Control};
use tindra_daemon::{Inheritance, Service, disk::Disk, log};

use crate::server_flags::MonitorFlags;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Its settings, in TOML
    file: PathBuf,
    #[command(flatten)]
    monitor: MonitorFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    flags.monitor.set_log_format();
    let config = Config::from_file(&flags.file)?;
    let monitor = MonitorFlags {
        metrics_listen: flags.monitor.metrics_listen.or(config.metrics_listen),
        log_format: flags.monitor.log_format.or(config.log_format),
    };
    monitor.set_log_format();
    log::limit_repeats();
    tindra_daemon::data_dir::mark(&config.data_dir)?;
    let inheritance = Inheritance::from_manager()?;
    tindra_daemon::run(async |mut stop| {
        let mut service = Service::start(inheritance, monitor.metrics_listen)?;
        let api = service.sockets.at("api", config.api_listen).context("api_listen")?;
        let internal = service.sockets.at("internal", config.listen).context("listen")?;
        let scheme =
            api_scheme(&config, api.local_addr()?, "set [api_tls]", "allow_plain_api = true")?;
        service.monitor.add(Disk(config.data_dir.clone()));
        let Some(control) = stop.or(Control::open(config)).await.transpose()? else {
            return Ok(());
        };
        service.monitor.add(control.clone());
        service.serving();
        log::print_serving(serde_json::json!({
            "api": format!("{scheme}://{}", api.local_addr()?),
            "internal": internal.local_addr()?,
            "metrics": service.metrics,
        }));
        stop.or(control.clone().serve(api, internal)).await;
        service.stopping();
        stop.or(control.shutdown()).await;
        Ok(())
    })
}

/// Refuses plain HTTP at an `address` that other machines can reach. The last two are the settings that help.
pub(crate) fn api_scheme(
    config: &Config,
    address: SocketAddr,
    tls: &str,
    allow: &str,
) -> Result<&'static str> {
    if config.api_tls.is_some() {
        return Ok("https");
    }
    ensure!(
        config.allow_plain_api || address.ip().to_canonical().is_loopback(),
        "the API at {address} would be plain HTTP, so tokens would cross the network unencrypted: {tls}, \
         or keep it on loopback. If a proxy or a tunnel protects it, say so with {allow}"
    );
    Ok("http")
}
