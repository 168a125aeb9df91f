//! `tindra login`, `logout` and `whoami`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use http::StatusCode;
use serde_json::json;
use tindra_protocol::api::Token;

use super::{
    ApiFlags,
    account::{self, Account, Logins},
    address::{self, Addresses},
    api::Refusal,
};
use crate::output::{self, Usage};

/// The oldest is forgotten first.
const MAX_LOGINS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct LoginFlags {
    /// The API's URL, or those of several replicas with commas between [default: --api, or asked for]
    #[arg(value_parser = address::addresses)]
    url: Option<Addresses>,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Args)]
pub(crate) struct LogoutFlags {
    /// The API to forget [default: the one in use]
    #[arg(value_parser = address::addresses)]
    url: Option<Addresses>,
    /// Forget every API
    #[arg(long, conflicts_with = "url")]
    all: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn login(flags: &LoginFlags) -> Result<()> {
    let mut stored = Logins::read()?;
    let api = match flags.url.as_ref().or(flags.api.api.as_ref()) {
        Some(api) => api.clone(),
        None if output::can_ask() => {
            address::addresses(&output::ask("API's URL")?).map_err(Usage)?
        }
        None => bail!(Usage("name the API, as in `tindra login https://api.example.com`".into())),
    };
    let allow_plain = flags.api.allow_plain_api;
    api.check_encrypted(allow_plain)?;
    let token = match &flags.api.token {
        Some(token) => token.clone(),
        None => address::token(&output::ask_secret(&format!("Token for {api}"))?).map_err(Usage)?,
    };
    if token.is_empty() {
        bail!(Usage(
            "give a token at the prompt or on standard input: the server's admin.token, or one \
             from `tindra tokens create`"
                .into()
        ));
    }
    let api_ca = flags.api.api_ca.as_deref().map(std::path::absolute).transpose()?;
    let account = Account {
        api: api.clone(),
        token,
        api_ca,
        allow_plain,
        source: None,
        other_tokens: Vec::new(),
    };
    let token: Token = match flags.api.connect_as(&account)?.get("/v1/whoami") {
        Err(error) if Refusal::is(&error, StatusCode::UNAUTHORIZED) => bail!(
            "{api} does not accept this token, so nothing was stored; use the server's \
             admin.token, or one from `tindra tokens create`"
        ),
        checked => checked?,
    };

    stored.logins.retain(|login| !api.covers(&login.api) || login.token != account.token);
    stored.logins.insert(0, account);
    stored.logins.truncate(MAX_LOGINS);
    let file = stored.write()?;
    tracing::info!("The token is in {}", file.display());
    if flags.api.api.as_ref().is_some_and(|given| !api.covers(given)) {
        tracing::warn!("TINDRA_API names another API, and wins: unset it to use this one");
    }
    let said = format!("Logged in to {api} as {} ({})", token.name, token.scope);
    flags.api.print(&json!({ "api": api, "token": token, "source": file }), said)
}

pub(crate) fn logout(flags: &LogoutFlags) -> Result<()> {
    let Logins { logins } = Logins::read()?;
    let named = flags.url.clone().or_else(|| Some(logins.first()?.api.clone()));
    let goes = |login: &Account| flags.all || named.iter().any(|api| login.api.covers(api));
    let (gone, logins): (Vec<_>, Vec<_>) = logins.into_iter().partition(goes);
    let gone: BTreeSet<_> = gone.into_iter().map(|login| login.api.to_string()).collect();
    let gone = Vec::from_iter(gone);
    if !gone.is_empty() {
        Logins { logins }.write()?;
        tracing::info!("A token stays valid until `tindra tokens revoke` ends it");
    }
    if let Ok(Some(next)) = account::find(None) {
        tracing::info!("Commands now go to {}", next.api);
    }
    match &gone[..] {
        _ if flags.json => output::json(&json!({ "logged_out": gone })),
        [] => output::text("There was no such login to forget"),
        _ => output::text(format_args!("Logged out of {}", gone.join(" and "))),
    }
}

pub(crate) fn whoami(flags: &ApiFlags) -> Result<()> {
    let account = flags.account()?;
    let token: Token = flags.connect_as(&account)?.get("/v1/whoami")?;
    let source = account.source.as_ref().map(|file| file.to_str().context("a path is not UTF-8"));
    let source = source.transpose()?;
    let said = crate::table::fields([
        ("API", account.api.to_string()),
        ("Token", format!("{} ({})", token.name, token.id)),
        ("Scope", token.scope.to_string()),
        ("Expires", token.expires_at.map_or_else(|| "never".into(), super::ago)),
        ("From", source.unwrap_or("TINDRA_TOKEN or --token").into()),
    ]);
    flags.print(&json!({ "api": account.api, "token": token, "source": source }), said)
}
