//! `tindra control`: one replica of the control plane.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tindra_control::{Config, Control, LogFormat};

use crate::{
    console::{self, Format},
    server::{
        self,
        handover::Inheritance,
        service::{MonitorFlags, Service},
    },
};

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
    let in_file = config.log_format.map(|format| match format {
        LogFormat::Text => Format::Text,
        LogFormat::Json => Format::Json,
    });
    let monitor = MonitorFlags {
        metrics_listen: flags.monitor.metrics_listen.or(config.metrics_listen),
        log_format: flags.monitor.log_format.or(in_file),
    };
    monitor.set_log_format();
    console::limit_repeats();
    server::data_dir::mark(&config.data_dir)?;
    let inheritance = Inheritance::from_manager()?;
    server::run(async |mut stop| {
        let mut service = Service::start(inheritance, &monitor)?;
        let api = service.sockets.at("api", config.api_listen).context("api_listen")?;
        let internal = service.sockets.at("internal", config.listen).context("listen")?;
        let scheme = if config.api_tls.is_some() { "https" } else { "http" };
        if config.api_tls.is_none() && !config.api_listen.ip().is_loopback() {
            tracing::warn!(
                "tokens cross the network in the clear: set [api_tls], or put TLS in front"
            );
        }
        let Some(control) = stop.or(Control::open(config)).await.transpose()? else {
            return Ok(());
        };
        _ = service.monitor.control.set(control.clone());
        service.serving();
        console::print_serving(serde_json::json!({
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
