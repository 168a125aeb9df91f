//! `tindra deploys`.

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{Canary, Deploy, DeployId, Served},
};

use super::{
    ApiFlags, Client, SiteFlag, ago,
    canary::{self, CanaryFlags},
    report,
};
use crate::{findings::Blocked, output, project::AcceptFlag, table::table};

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List a site's deploys, newest first; this is the default
    List,
    /// Serve a deploy at the site's own address
    Publish {
        /// As `tindra deploys` lists it
        id: DeployId,
        #[command(flatten)]
        accept: AcceptFlag,
        #[command(flatten)]
        canary: CanaryFlags,
    },
    /// Delete a deploy that is not published
    Delete {
        /// As `tindra deploys` lists it
        id: DeployId,
    },
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let (name, client) = (site.name()?, api.connect()?);
    match command.as_ref().unwrap_or(&Command::List) {
        Command::List => {
            let deploys: Vec<Deploy> = client.get(&format!("/v1/sites/{name}/deploys"))?;
            let heads = ["DEPLOY", "STATE", "CREATED", "PREVIEW", "COMMIT", "MESSAGE"];
            let none = "No deploys yet. Make one with `tindra deploy`";
            api.print_list(&deploys, table(heads, deploys.iter().map(row)), none)
        }
        Command::Publish { id, accept, canary } => {
            canary.check()?;
            let served = publish(&client, api, &name, *id, accept, canary)
                .map_err(|error| refuse(error, api, &[]))?;
            tracing::info!("Published deploy {id}");
            report(&served, api, json!({}))
        }
        Command::Delete { id } => {
            client.delete(&format!("/v1/sites/{name}/deploys/{id}"))?;
            api.print(&json!({ "site": name, "deleted": id }), format_args!("Deleted deploy {id}"))
        }
    }
}

fn row(deploy: &Deploy) -> [String; 6] {
    let Deploy { id, state, created_at, preview_url, message, closed, .. } = deploy;
    let preview = if *closed { "closed" } else { deploy.alias_url.as_ref().unwrap_or(preview_url) };
    let commit = deploy.commit.as_ref().map(|commit| format!("{commit:.7}"));
    let commit =
        [commit, deploy.branch.clone()].into_iter().flatten().collect::<Vec<_>>().join(" ");
    let state = match &deploy.canary {
        _ if deploy.publishing => "publishing".into(),
        Some(canary) if canary.is_running() => format!("canary at {}%", canary.share),
        Some(Canary { failure: Some(_), .. }) if *closed => "withdrawn".into(),
        _ => format!("{state:?}").to_lowercase(),
    };
    let subject = message.lines().next();
    [id.to_string(), state, ago(*created_at), preview.into(), commit, subject.unwrap_or("").into()]
}

/// With a canary, it returns once that is published, and fails if it is withdrawn.
pub(super) fn publish(
    client: &Client,
    api: &ApiFlags,
    site: &SiteName,
    id: DeployId,
    accept: &AcceptFlag,
    canary: &CanaryFlags,
) -> Result<Served> {
    let spinner = output::spinner("Loading the functions, and publishing");
    let path = format!("/v1/sites/{site}/deploys/{id}");
    let served =
        client.post_repeatable(&format!("{path}/publish"), &canary.request(accept.names.clone()));
    let served: Served = served.with_context(|| format!("cannot publish deploy {id}"))?;
    drop(spinner);
    if !canary::has_begun(&served) {
        if canary.canary.is_some() {
            tracing::info!(
                "{site} had no other deploy to compare with, so this one is published at once"
            );
        }
        return Ok(served);
    }
    tracing::info!("The canary goes on if you stop this command. `tindra rollback` withdraws it");
    canary::follow(client, api, served.deploy)?;
    // This changes nothing by now, and answers once the edges serve the result.
    client.post_repeatable(&format!("{path}/finish"), &json!({}))
}

/// Gives `error` back. If findings are its cause, a script gets them as JSON first, with the build's `warnings`.
pub(super) fn refuse(error: anyhow::Error, api: &ApiFlags, warnings: &[String]) -> anyhow::Error {
    if let Some(Blocked(findings)) = error.downcast_ref().filter(|_| api.json) {
        _ = output::json(
            &json!({ "state": "refused", "findings": findings, "warnings": warnings }),
        );
    }
    error
}
