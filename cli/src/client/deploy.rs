//! `tindra deploy`: packages a site here, uploads what is new, and waits until it is served.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tindra_protocol::{
    Digest, Variables,
    api::{
        DeployId, DeployPlan, NewAlias, NewDeploy, Served, Site, check_alias, standard_variables,
    },
    context::{DEPLOY_PREVIEW, PRODUCTION},
};
use tindra_site::{Build, Options};

use super::{
    ApiFlags, Client, SiteFlag,
    build::{self, Destination, Git},
    canary::CanaryFlags,
    deploys, env, guess, report, sites,
    upload::upload,
};
use crate::{
    findings::Blocked,
    output::{self, Usage},
    project::{self, AcceptFlag, BuildFlags, ToolFlags},
};

#[derive(clap::Args)]
#[command(mut_arg("canary", |arg| arg.requires("prod")))]
pub(crate) struct Flags {
    /// The site's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The folder to publish, from the site's folder [default: `publish` in netlify.toml]
    #[arg(id = "publish", long = "dir", value_name = "DIR")]
    publish: Option<PathBuf>,
    #[command(flatten)]
    site: SiteFlag,
    /// Publish it at the site's own address, and not only at a preview URL
    #[arg(long)]
    prod: bool,
    /// Run the build command and the build plugins first
    #[arg(long)]
    build: bool,
    /// Also serve this preview at NAME--SITE, in place of the last one with that alias
    #[arg(long, value_name = "NAME", conflicts_with = "prod")]
    alias: Option<String>,
    /// A note to keep with the deploy
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Selects the variables, and [context.NAME] in netlify.toml [default: production with --prod, or else deploy-preview]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    accept: AcceptFlag,
    #[command(flatten)]
    canary: CanaryFlags,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    limits: BuildFlags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let cache = tindra_images::cache_dir();
    let objects = fs::create_dir_all(&cache)
        .and_then(|()| tempfile::Builder::new().prefix("deploy-").tempdir_in(&cache))
        .with_context(|| format!("cannot write in {}", cache.display()))?;
    let folder = objects.path().to_owned();
    // A signal still stops the build's programs and removes the folder.
    tindra_daemon::run(async |mut stop| {
        let work = tindra_daemon::blocking(move || deploy(&flags, &folder));
        stop.or(work).await.context("interrupted")?
    })
}

fn deploy(flags: &Flags, objects: &Path) -> Result<()> {
    flags.canary.check()?;
    let dir = flags.dir.display();
    ensure!(flags.dir.is_dir(), "there is no site folder at {dir}; `tindra init {dir}` makes one");
    let (name, account) = (flags.site.name_for(&flags.dir)?, flags.api.account()?);
    flags.alias.iter().try_for_each(|alias| check_alias(alias, &name)).map_err(Usage)?;
    tracing::info!("Deploying {name} to {}", account.api);
    let client = flags.api.connect_as(&account)?;
    let site = sites::find_or_create(&client, &name)?;
    guess::settle(&client, &flags.dir, &flags.site, &site)?;
    let default_context = if flags.prod { PRODUCTION } else { DEPLOY_PREVIEW };
    let context = flags.context.as_deref().unwrap_or(default_context).to_owned();
    let running_context = if flags.prod { PRODUCTION } else { &context };
    let options = Options {
        variables: variables(&client, &site, running_context, &flags.dir)?,
        publish: flags.publish.clone(),
        accept: flags.accept.names.clone(),
        was_built: flags.build,
        leaves_files_in_place: true,
        ..flags.limits.options(&context, flags.tools.deno()?, objects.into())
    };
    let id = DeployId(std::array::from_fn(|_| fastrand::u8(..)));
    let to =
        Destination { site: &site, id, alias: flags.alias.as_deref(), is_production: flags.prod };
    let built = flags
        .build
        .then(|| build::build(&flags.dir, &options, &flags.tools, Some(&to)))
        .transpose()?;
    let (served, more) = send(flags, &client, &to, &options)?;
    if let Some(built) = built {
        built.finish(true);
    }
    report(&served, &flags.api, more)
}

/// With what else a script is told.
fn send(
    flags: &Flags,
    client: &Client,
    to: &Destination<'_>,
    options: &Options,
) -> Result<(Served, serde_json::Value)> {
    let Destination { site, id, .. } = *to;
    let Build { manifest, warnings, originals } = project::build(&flags.dir, options)?;
    let warnings: Vec<_> = warnings.iter().map(ToString::to_string).collect();
    let (files, functions) =
        (manifest.files.len(), manifest.functions.len() + manifest.serverless.len());
    let accept = flags.accept.names.clone();
    let open = manifest.findings.iter().filter(|finding| !finding.is_accepted(&accept));
    let open: Vec<_> = open.cloned().collect();
    let refuse = |error| deploys::refuse(error, &flags.api, &warnings);
    // The server would refuse it too, but a secret is better not sent at all.
    if !open.is_empty() {
        return Err(refuse(Blocked(open).into()));
    }
    tracing::info!("Built {}", project::summary(&manifest));

    let path = format!("/v1/sites/{}/deploys/{id}", site.name);
    let message = flags.message.clone().unwrap_or_default();
    let (Git { commit, branch }, context) = (Git::of(&flags.dir), options.context.clone());
    let new =
        NewDeploy { manifest, context, message, commit, branch, production: flags.prod, accept };
    let plan: DeployPlan = client.put(&path, &new).map_err(refuse)?;
    for finding in &plan.findings {
        tracing::info!("Accepted {}", finding.name);
    }
    let locate = |digest: Digest| {
        originals.get(&digest).cloned().unwrap_or_else(|| options.objects.join(digest.to_string()))
    };
    let bytes = upload(client, &path, &locate, &plan.missing)?;
    let spinner = output::spinner("Waiting for the edges");
    let mut served: Served = client.post_repeatable(&format!("{path}/finish"), &json!({}))?;
    drop(spinner);
    if flags.prod {
        tracing::info!("Publishing deploy {id}");
        served = deploys::publish(client, &flags.api, &site.name, id, &flags.accept, &flags.canary)
            .map_err(refuse)?;
    } else {
        tracing::info!("Deploy {id} is a preview; use --prod to publish at {}", site.url);
    }
    if let Some(alias) = to.alias {
        client.put::<()>(
            &format!("/v1/sites/{}/aliases/{alias}", site.name),
            &NewAlias { deploy: id },
        )?;
        served.deploy = client.get(&path)?;
        served.url = served.deploy.alias_url.clone().unwrap_or(served.url);
    }
    let more = json!({
        "files": files, "functions": functions,
        "uploaded": plan.missing.len(), "uploaded_bytes": bytes,
        "findings": plan.findings, "warnings": warnings,
    });
    Ok((served, more))
}

/// As the functions will see them, since a module may need one to load. It names those that seem to be missing.
fn variables(client: &Client, site: &Site, context: &str, dir: &Path) -> Result<Variables> {
    let mut variables = standard_variables(&site.id, &site.name, &site.url);
    let names = env::read_names(client, &site.name, context)?;
    variables.extend(env::for_build(client, &site.name, context)?);
    let lacking = |mut wanted: Vec<String>| {
        wanted.retain(|name| !variables.contains_key(name) && !names.contains(name));
        Some(wanted.join(", ")).filter(|names| !names.is_empty())
    };
    let flag = if context == PRODUCTION { String::new() } else { format!(" --context {context}") };
    if let Some(names) =
        lacking(tindra_site::parse_env(&dir.join(".env")).unwrap_or_default().into_keys().collect())
    {
        tracing::warn!(
            ".env is not deployed, and the site does not have {names}; `tindra env import{flag}` sets them"
        );
    }
    if context != PRODUCTION
        && let Some(names) = lacking(env::read_names(client, &site.name, PRODUCTION)?)
    {
        tracing::info!(
            "Only production has {names}; `tindra env set{flag}` gives this deploy its own"
        );
    }
    Ok(variables)
}
