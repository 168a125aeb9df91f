//! The client of the control plane's API, and the commands that site owners run.

mod account;
mod address;
mod api;
pub(crate) mod audit;
pub(crate) mod blobs;
pub(crate) mod build;
mod canary;
pub(crate) mod deploy;
pub(crate) mod deploys;
pub(crate) mod domains;
pub(crate) mod env;
pub(crate) mod forms;
pub(crate) mod functions;
mod guess;
pub(crate) mod home;
pub(crate) mod init;
mod link;
pub(crate) mod login;
pub(crate) mod logs;
pub(crate) mod password;
pub(crate) mod purge;
mod refusal;
pub(crate) mod rollback;
pub(crate) mod sites;
pub(crate) mod stats;
mod times;
pub(crate) mod tokens;
mod upload;

use std::{fmt::Display, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;
use tindra_protocol::api::Served;

use self::account::Account;
pub(crate) use self::{
    account::{announce, other_platform},
    api::Client,
    link::SiteFlag,
    times::ago,
};
use crate::{
    flag::{Kind, Time},
    output::{self, Usage, count},
};

/// Between two looks at work that the control plane is doing.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Control plane")]
pub(crate) struct ApiFlags {
    /// The API's URL, or those of several replicas with commas between [default: that of `tindra login`, or of a `tindra up` here]
    #[arg(long, value_name = "URL", env = "TINDRA_API", value_parser = address::addresses)]
    api: Option<address::Addresses>,
    /// An admin's token, or the site's [default: the one that is stored for that API]
    #[arg(long, env = "TINDRA_TOKEN", hide_env_values = true, value_parser = address::token)]
    token: Option<String>,
    /// Certificates to trust for an https API, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", env = "TINDRA_API_CA")]
    api_ca: Option<PathBuf>,
    /// Send the token over plain HTTP to another machine, because a tunnel or a VPN protects it
    #[arg(long, env = "TINDRA_ALLOW_PLAIN_API", value_parser = clap::builder::BoolishValueParser::new())]
    allow_plain_api: bool,
    /// How long to keep trying a control plane that has become unavailable
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = Time::parse)]
    retry_for: Duration,
    /// Print the result as JSON
    #[arg(long, help_heading = "Output")]
    pub(crate) json: bool,
}

impl ApiFlags {
    pub(crate) fn connect(&self) -> Result<Client> {
        self.connect_as(&self.account()?)
    }

    fn connect_as(&self, account: &Account) -> Result<Client> {
        Client::new(account, self.retry_for)
    }

    /// What is given wins over what is stored.
    fn account(&self) -> Result<Account> {
        let api_ca = self.api_ca.clone();
        if let (Some(api), Some(token)) = (self.api.clone(), self.token.clone()) {
            return Ok(Account {
                api,
                token,
                api_ca,
                allow_plain: self.allow_plain_api,
                source: None,
                other_tokens: Vec::new(),
            });
        }
        let Some(mut account) = account::find(self.api.as_ref())? else {
            bail!(Usage(match &self.api {
                Some(api) => format!(
                    "there is no token for {api}: run `tindra login {api}`, or give TINDRA_TOKEN \
                     or --token"
                ),
                None =>
                    "which server? Run `tindra login URL`, or set TINDRA_API and TINDRA_TOKEN, \
                         or start one here with `tindra up`"
                        .into(),
            }));
        };
        account.api = self.api.clone().unwrap_or(account.api);
        account.allow_plain |= self.allow_plain_api;
        account.api_ca = api_ca.or(account.api_ca);
        if let Some(token) = &self.token {
            (account.token, account.source, account.other_tokens) =
                (token.clone(), None, Vec::new());
        }
        Ok(account)
    }

    /// `value` for scripts, or `text` for people.
    pub(crate) fn print(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { output::json(value) } else { output::text(text) }
    }

    /// For an empty list, people are told `none` on standard error.
    fn print_list(&self, list: &[impl Serialize], text: String, none: &str) -> Result<()> {
        if list.is_empty() && !self.json {
            tracing::info!("{none}");
            return Ok(());
        }
        self.print(&list, text)
    }
}

/// Prints the URL, or as JSON all that a script may want. `more` is an object.
fn report(served: &Served, api: &ApiFlags, mut more: serde_json::Value) -> Result<()> {
    if !served.lagging.is_empty() {
        tracing::warn!("these edges have not confirmed it yet: {}", served.lagging.join(", "));
    } else if served.edges == 0 {
        tracing::warn!("it is stored, but no edge is connected to serve it");
    }
    let Served { deploy, url, edges, lagging } = served;
    let common = serde_json::json!({
        "site": deploy.site, "id": deploy.id, "state": deploy.state, "url": url,
        "preview_url": deploy.preview_url, "alias_url": deploy.alias_url,
        "commit": deploy.commit, "branch": deploy.branch, "edges": edges, "lagging": lagging,
    });
    for (key, value) in common.as_object().into_iter().flatten() {
        more[key] = value.clone();
    }
    api.print(&more, url)
}

/// Any text, as one segment of a path.
fn segment(text: &str) -> impl Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

/// A query string with its `?`, of the parameters that have a value.
fn query(parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters.iter().filter_map(|&(name, value)| Some((name, value?)));
    url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1).extend_pairs(given).finish()
}
