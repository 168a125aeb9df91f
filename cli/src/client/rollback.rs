//! `tindra rollback`.

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::api::{DeployId, Rollback, Served};

use super::{ApiFlags, SiteFlag, report, sites};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    site: SiteFlag,
    /// A deploy that was published earlier [default: the one before this, or during a canary the published one]
    #[arg(long, value_name = "ID")]
    to: Option<DeployId>,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (name, client) = (flags.site.name()?, flags.api.connect()?);
    let site = sites::get(&client, &name)?;
    // With the deploy named, a repeated call cannot go back twice.
    let to = flags.to.or(site.canary.and(site.published)).or(site.previous);
    let to = to.with_context(|| {
        format!(
            "{name} has no earlier published deploy to go back to; `tindra deploys` lists those \
             that can be published"
        )
    })?;
    let path = format!("/v1/sites/{name}/rollback");
    let spinner = output::spinner("Waiting for the edges");
    let served: Served = client.post_repeatable(&path, &Rollback { to: Some(to) })?;
    drop(spinner);
    tracing::info!("Rolled {name} back to deploy {to}");
    report(&served, &flags.api, json!({ "from": site.canary.or(site.published) }))
}
