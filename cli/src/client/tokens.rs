//! `tindra tokens`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{CreatedToken, NewToken, Permission, Scope, Token},
};

use super::{ApiFlags, SiteFlag, ago};
use crate::{
    flag::{Kind, Time},
    table::table,
};

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the valid tokens, without their secrets; this is the default
    List,
    /// Print a new token, for some sites unless it is an admin's
    Create {
        /// Who or what holds it, for the audit log
        name: String,
        /// A site; repeatable [default: TINDRA_SITE, or the one that `tindra init` noted for this folder]
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        site: Vec<SiteName>,
        /// What it may do to them: read, preview, publish, secrets or admin; repeatable [default: publish,secrets]
        #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
        scope: Vec<Permission>,
        /// Let it do everything, to every site and to the cluster
        #[arg(long, conflicts_with_all = ["site", "scope"])]
        admin: bool,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = Time::parse)]
        ttl: Option<Duration>,
    },
    /// End a token at once
    Revoke {
        /// As `tindra tokens` lists it
        #[arg(value_parser = id)]
        id: String,
    },
}

fn id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == 12 && text.chars().all(|c| c.is_ascii_hexdigit());
    is_id.then(|| text.to_ascii_lowercase()).ok_or("expected an ID as `tindra tokens` lists it")
}

pub(crate) fn run(Flags { command, api }: &Flags) -> Result<()> {
    match command.as_ref().unwrap_or(&Command::List) {
        Command::List => {
            let tokens: Vec<Token> = api.connect()?.get("/v1/tokens")?;
            let heads = ["ID", "NAME", "SCOPE", "CREATED", "EXPIRES"];
            api.print(&tokens, table(heads, tokens.iter().map(row)))
        }
        Command::Create { name, site, scope, admin, ttl } => {
            let new = NewToken {
                name: name.clone(),
                scope: if *admin { Scope::Admin } else { site_scope(site.clone(), scope.clone())? },
                ttl_seconds: ttl.map(|ttl| ttl.as_secs()),
            };
            let created: CreatedToken = api.connect()?.post("/v1/tokens", &new)?;
            let (id, scope) = (&created.token.id, &created.token.scope);
            tracing::info!("Created token {id} ({scope}). Keep it now: it is not shown again");
            api.print(&created, &created.secret)
        }
        Command::Revoke { id } => {
            api.connect()?.delete(&format!("/v1/tokens/{id}"))?;
            api.print(&json!({ "revoked": id }), format_args!("Revoked token {id}"))
        }
    }
}

fn site_scope(mut names: Vec<SiteName>, mut scopes: Vec<Permission>) -> Result<Scope> {
    if names.is_empty() {
        names.push(SiteFlag::implied().context("a token needs a site, or else --admin")?);
    }
    if scopes.is_empty() {
        scopes.extend(Permission::USUAL);
    }
    Ok(match &names[..] {
        [name] if scopes == Permission::USUAL => Scope::Site(name.clone()),
        _ => Scope::Sites { names, scopes },
    })
}

fn row(token: &Token) -> [String; 5] {
    let expires = token.expires_at.map_or_else(|| "never".into(), ago);
    [token.id.clone(), token.name.clone(), token.scope.to_string(), ago(token.created_at), expires]
}
