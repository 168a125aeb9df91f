//! `tindra rollback`.

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{DeployId, Rollback, Served, Site},
};

use super::{ApiFlags, report};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The site
    #[arg(long, value_name = "NAME", env = "TINDRA_SITE")]
    site: SiteName,
    /// A deploy that was published earlier [default: the one before this]
    #[arg(long, value_name = "ID")]
    to: Option<DeployId>,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (client, name) = (flags.api.connect()?, &flags.site);
    let site: Site = client.get(&format!("/v1/sites/{name}"))?;
    // With the deploy named, a repeated call cannot go back twice.
    let to = flags.to.or(site.previous);
    let to = to.with_context(|| format!("{name} has no earlier published deploy to go back to"))?;
    let path = format!("/v1/sites/{name}/rollback");
    let served: Served = client.post_repeatable(&path, &Rollback { to: Some(to) })?;
    tracing::info!("Rolled {name} back to deploy {to}");
    report(&served, flags.api.json, json!({ "from": site.published }));
    Ok(())
}
