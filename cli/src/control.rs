//! `tindra control`: one replica of the control plane.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use tindra_control::{Config, Control};
use tokio::net::TcpListener;

use crate::{console, server};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Its settings, in TOML
    file: PathBuf,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let config = Config::from_file(&flags.file)?;
    server::run(async |mut stop| {
        let api = bind(config.api_listen, "api_listen").await?;
        let internal = bind(config.listen, "listen").await?;
        let scheme = if config.api_tls.is_some() { "https" } else { "http" };
        if config.api_tls.is_none() && !config.api_listen.ip().is_loopback() {
            tracing::warn!(
                "tokens cross the network in the clear: set [api_tls], or put TLS in front"
            );
        }
        let Some(control) = stop.or(Control::open(config)).await.transpose()? else {
            return Ok(());
        };
        console::print(serde_json::json!({
            "api": format!("{scheme}://{}", api.local_addr()?),
            "internal": internal.local_addr()?,
        }));
        stop.or(control.clone().serve(api, internal)).await;
        stop.or(control.shutdown()).await;
        Ok(())
    })
}

async fn bind(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen at {address} ({setting})"))
}
