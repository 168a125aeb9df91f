//! `tindra preview-password`.

use anyhow::Result;
use serde_json::json;
use tindra_protocol::api::PreviewPassword;

use super::{ApiFlags, SiteFlag};
use crate::output;

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make every preview ask for a password, which is typed or read from standard input
    Set,
    /// Open the previews to anyone who has their URL
    Unset,
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let (name, client) = (site.name()?, api.connect()?);
    let (path, is_set) =
        (format!("/v1/sites/{name}/preview-password"), matches!(command, Command::Set));
    match command {
        Command::Set => {
            client.put(&path, &PreviewPassword { password: output::ask_secret("Password")? })?
        }
        Command::Unset => client.delete(&path)?,
    }
    let effect = if is_set { "ask for the password, with any user name" } else { "are open" };
    api.print(
        &json!({ "has_preview_password": is_set }),
        format_args!("The previews of {name} {effect}"),
    )
}
