//! `tindra deploy`: builds a site here, uploads what is new, and waits until it is served.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tindra_protocol::{
    Variables,
    api::{DeployId, DeployPlan, NewDeploy, Served, Site, VariableValues, standard_variables},
    manifest::Manifest,
};

use super::{ApiFlags, Client, SiteFlag, deploys, guess, report, sites, upload::upload};
use crate::{
    output,
    project::{self, BuildFlags},
    server,
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The site's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    site: SiteFlag,
    /// Publish it at the site's own address, and not only at a preview URL
    #[arg(long)]
    prod: bool,
    /// A note to keep with the deploy
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Selects [context.NAME] in netlify.toml [default: production with --prod, or else deploy-preview]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The Deno to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_DENO")]
    deno: Option<PathBuf>,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    limits: BuildFlags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let cache = tindra_images::cache_dir();
    let blobs = fs::create_dir_all(&cache)
        .and_then(|()| tempfile::Builder::new().prefix("deploy-").tempdir_in(&cache))
        .with_context(|| format!("cannot write in {}", cache.display()))?;
    let folder = blobs.path().to_owned();
    // A signal still stops the build's programs and removes the folder.
    server::run(async |mut stop| {
        let work = server::blocking(move || deploy(&flags, &folder));
        stop.or(work).await.context("interrupted")?
    })
}

fn deploy(flags: &Flags, blobs: &Path) -> Result<()> {
    let dir = flags.dir.display();
    ensure!(flags.dir.is_dir(), "there is no site folder at {dir}; `tindra init {dir}` makes one");
    let (name, account) = (flags.site.name_for(&flags.dir)?, flags.api.account()?);
    tracing::info!("Deploying {name} to {}", account.api);
    let client = flags.api.connect_as(&account)?;
    let site = sites::find_or_create(&client, &name)?;
    guess::settle(&client, &flags.dir, &flags.site, &site)?;
    let default_context = if flags.prod { "production" } else { "deploy-preview" };
    let context = flags.context.as_deref().unwrap_or(default_context).to_owned();
    let manifest = build(flags, &context, variables(&client, &site)?, blobs)?;
    let (files, functions) = (manifest.files.len(), manifest.functions.len());
    tracing::info!("Built {}", project::summary(&manifest));

    let id = DeployId(std::array::from_fn(|_| fastrand::u8(..)));
    let path = format!("/v1/sites/{}/deploys/{id}", site.name);
    let message = flags.message.clone().unwrap_or_default();
    let plan: DeployPlan = client.put(&path, &NewDeploy { manifest, context, message })?;
    let bytes = upload(&client, &path, blobs, &plan.missing)?;
    let spinner = output::spinner("Waiting for the edges");
    let mut served: Served = client.post_repeatable(&format!("{path}/finish"), &json!({}))?;
    drop(spinner);
    if flags.prod {
        tracing::info!("Publishing deploy {id}, which is at {}", served.url);
        served = deploys::publish(&client, &name, id)?;
    } else {
        tracing::info!("Deploy {id} is a preview; use --prod to publish at {}", site.url);
    }
    let more = json!({
        "files": files, "functions": functions,
        "uploaded": plan.missing.len(), "uploaded_bytes": bytes,
    });
    report(&served, &flags.api, more)
}

/// As the functions will see them, since a module may need one to load.
fn variables(client: &Client, site: &Site) -> Result<Variables> {
    let VariableValues(own) = client.get(&format!("/v1/sites/{}/variables", site.name))?;
    let mut variables = standard_variables(&site.id, &site.name, &site.url);
    variables.extend(own);
    Ok(variables)
}

fn build(flags: &Flags, context: &str, variables: Variables, blobs: &Path) -> Result<Manifest> {
    let local = tindra_site::parse_env(&flags.dir.join(".env")).unwrap_or_default();
    let unset: Vec<_> = local.into_keys().filter(|name| !variables.contains_key(name)).collect();
    if !unset.is_empty() {
        tracing::warn!(
            ".env is not deployed, and the site does not have {}; `tindra env import` sets them",
            unset.join(", ")
        );
    }
    let deno = tindra_images::deno(flags.deno.as_deref())?;
    let mut options = flags.limits.options(context, deno, blobs.into());
    options.variables = variables;
    project::build(&flags.dir, &options)
}
