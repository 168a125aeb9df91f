//! `tindra tokens`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{CreatedToken, NewToken, Scope, Token},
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
    /// Print a new token, for one site unless it is an admin's
    Create {
        /// Who or what holds it, for the audit log
        name: String,
        /// The site [default: TINDRA_SITE, or the one that `tindra init` noted for this folder]
        #[arg(long, value_name = "NAME")]
        site: Vec<SiteName>,
        /// Let it do everything, to every site and to the cluster
        #[arg(long, conflicts_with = "site")]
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
        Command::Create { name, site, admin, ttl } => {
            ensure!(site.len() <= 1, "a token is for one site: create one for each");
            let site = || site.first().cloned().map_or_else(SiteFlag::implied, Ok);
            let site = || site().context("a token needs a site, or else --admin");
            let new = NewToken {
                name: name.clone(),
                scope: if *admin { Scope::Admin } else { Scope::Site(site()?) },
                ttl_seconds: ttl.map(|ttl| ttl.as_secs()),
            };
            let created: CreatedToken = api.connect()?.post("/v1/tokens", &new)?;
            let (id, scope) = (&created.token.id, scope(&created.token.scope));
            tracing::info!("Created token {id} ({scope}). Keep it now: it is not shown again");
            api.print(&created, &created.secret)
        }
        Command::Revoke { id } => {
            api.connect()?.delete(&format!("/v1/tokens/{id}"))?;
            api.print(&json!({ "revoked": id }), format_args!("Revoked token {id}"))
        }
    }
}

fn row(token: &Token) -> [String; 5] {
    let expires = token.expires_at.map_or_else(|| "never".into(), ago);
    [token.id.clone(), token.name.clone(), scope(&token.scope), ago(token.created_at), expires]
}

pub(super) fn scope(scope: &Scope) -> String {
    match scope {
        Scope::Admin => "admin".into(),
        Scope::Site(name) => format!("site {name}"),
        Scope::Join(role) => format!("join as {role}"),
    }
}
