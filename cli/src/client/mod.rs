//! The client of the control plane's API, and the commands that site owners run.

mod api;
pub(crate) mod deploy;
pub(crate) mod rollback;
mod upload;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
pub(crate) use api::Client;
use tindra_protocol::api::Served;

use crate::{
    console,
    flag::{Kind, Time},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Control plane")]
pub(crate) struct ApiFlags {
    /// The API's URL, or those of several replicas with commas between
    #[arg(long, value_name = "URL", env = "TINDRA_API", value_parser = api::addresses)]
    api: api::Addresses,
    /// An admin's token, or the site's
    #[arg(long, env = "TINDRA_TOKEN", hide_env_values = true, value_parser = api::token)]
    token: String,
    /// Certificates to trust for an https API, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", env = "TINDRA_API_CA")]
    api_ca: Option<PathBuf>,
    /// How long to keep trying a control plane that has become unavailable
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = Time::parse)]
    retry_for: Duration,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl ApiFlags {
    pub(crate) fn connect(&self) -> Result<Client> {
        Client::new(self.api.clone(), &self.token, self.api_ca.as_deref(), self.retry_for)
    }
}

/// Prints the URL, or with `json` all that a script may want. `more` is an object.
fn report(served: &Served, json: bool, mut more: serde_json::Value) {
    if !served.lagging.is_empty() {
        tracing::warn!("these edges have not confirmed it yet: {}", served.lagging.join(", "));
    } else if served.edges == 0 {
        tracing::warn!("it is stored, but no edge is connected to serve it");
    }
    if !json {
        return console::print(&served.url);
    }
    let Served { deploy, url, edges, lagging } = served;
    let common = serde_json::json!({
        "site": deploy.site, "id": deploy.id, "state": deploy.state, "url": url,
        "preview_url": deploy.preview_url, "edges": edges, "lagging": lagging,
    });
    for (key, value) in common.as_object().into_iter().flatten() {
        more[key] = value.clone();
    }
    console::print(more);
}
