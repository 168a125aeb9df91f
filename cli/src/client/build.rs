//! `tindra build`, and the variables that Netlify gives a build.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use http::StatusCode;
use tindra_protocol::{
    Variables,
    api::{DeployId, Site, standard_variables},
    context::{BRANCH_DEPLOY, PRODUCTION, is_branch},
};
use tindra_site::{Built, Options};

use super::{ApiFlags, SiteFlag, api::Refusal, env, sites};
use crate::project::ToolFlags;

/// What Netlify's plugins take to mean that there is no deploy.
const NO_DEPLOY: &str = "0";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The site's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    site: SiteFlag,
    /// Selects the variables, and [context.NAME] in netlify.toml
    #[arg(long, value_name = "NAME", default_value = PRODUCTION)]
    context: String,
    /// Build without the site's variables, and ask no server for them
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let cache = tindra_images::cache_dir();
    let mut options = Options::new(flags.tools.deno()?, PathBuf::new(), cache.join("site"));
    options.context = flags.context.clone();
    if !flags.offline {
        let found = site_variables(flags)
            .context("cannot get the site's variables; --offline builds without")?;
        options.variables = found.unwrap_or_else(|| {
            tracing::info!("No server has this site yet, so the build gets none of its variables");
            Variables::new()
        });
    }
    build(&flags.dir, &options, &flags.tools, None)?.finish(false);
    tracing::info!("Built. `tindra deploy` uploads it");
    Ok(())
}

fn site_variables(flags: &Flags) -> Result<Option<Variables>> {
    let (name, account) = match (flags.site.name_for(&flags.dir), flags.api.account()) {
        (Ok(name), Ok(account)) => (name, account),
        (Err(error), _) | (_, Err(error)) if !error.is::<crate::output::Usage>() => {
            return Err(error);
        }
        _ => return Ok(None),
    };
    let client = flags.api.connect_as(&account)?;
    let site = match sites::get(&client, &name) {
        Err(error) if Refusal::is(&error, StatusCode::NOT_FOUND) => return Ok(None),
        found => found?,
    };
    let mut variables = standard_variables(&site.id, &site.name, &site.url);
    variables.extend(env::for_build(&client, &name, &flags.context)?);
    Ok(Some(variables))
}

/// The deploy that a build is for.
pub(super) struct Destination<'a> {
    pub(super) site: &'a Site,
    pub(super) id: DeployId,
    pub(super) alias: Option<&'a str>,
    pub(super) is_production: bool,
}

/// With the variables in `options`, over those that Netlify sets.
pub(super) fn build(
    dir: &Path,
    options: &Options,
    tools: &ToolFlags,
    to: Option<&Destination<'_>>,
) -> Result<Built> {
    let context = if is_branch(&options.context) { BRANCH_DEPLOY } else { &options.context };
    let id = to.map_or(NO_DEPLOY.into(), |to| to.id.to_string());
    let Git { commit, branch } = Git::of(dir);
    let url = to.map(|to| preview_url(to.site, &id));
    let prime_url = to.map(|to| match to.is_production {
        true => to.site.url.clone(),
        false => preview_url(to.site, to.alias.unwrap_or(&id)),
    });
    let netlify = [
        ("NETLIFY", Some("true".into())),
        ("CONTEXT", Some(context.into())),
        ("NETLIFY_SKEW_PROTECTION_TOKEN", to.map(|_| id.clone())),
        ("DEPLOY_ID", Some(id)),
        ("DEPLOY_URL", url),
        ("DEPLOY_PRIME_URL", prime_url),
        ("COMMIT_REF", commit),
        ("HEAD", branch.clone()),
        ("BRANCH", branch),
        ("NEXT_TELEMETRY_DISABLED", Some("1".into())),
    ];
    let mut options = options.clone();
    for (name, value) in netlify.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        options.variables.entry(name.into()).or_insert(value);
    }
    tindra_daemon::log::flush();
    Ok(tindra_site::run_build_command(dir, &options, tools.node.as_deref())?)
}

/// The site's URL has the scheme and the port.
fn preview_url(site: &Site, id_or_alias: &str) -> String {
    let Ok(mut url) = url::Url::parse(&site.url) else { return site.url.clone() };
    _ = url.set_host(Some(&format!("{id_or_alias}--{}", site.host)));
    url.origin().ascii_serialization()
}

/// Each is absent outside a repository.
pub(super) struct Git {
    pub(super) commit: Option<String>,
    pub(super) branch: Option<String>,
}

impl Git {
    /// CI often checks out a commit and no branch. Then the variable `BRANCH` may name it.
    pub(super) fn of(dir: &Path) -> Self {
        let git = |words: &str| {
            let mut command = Command::new("git");
            let output =
                command.args(words.split(' ')).current_dir(dir).stdin(Stdio::null()).output();
            let output = output.ok().filter(|output| output.status.success())?;
            Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let branch = git("symbolic-ref --short HEAD").or_else(|| std::env::var("BRANCH").ok());
        Self { commit: git("rev-parse --verify HEAD"), branch }
    }
}
