//! `tindra functions`.

use anyhow::{Result, bail};
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{Deploy, FunctionKind, FunctionRun, ServerlessFunction},
};

use super::{ApiFlags, SiteFlag, sites};
use crate::{output, table::table};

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
    /// List the published deploy's serverless functions (the default)
    List,
    /// Run one of them now, with a POST
    Run {
        #[arg(value_parser = function_name)]
        name: String,
    },
}

fn function_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain.then(|| text.into()).ok_or("give the name that `tindra functions` shows")
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    match command {
        None | Some(Command::List) => list(&site.name()?, api),
        Some(Command::Run { name }) => run_now(&site.name()?, name, api),
    }
}

fn list(site: &SiteName, api: &ApiFlags) -> Result<()> {
    let client = api.connect()?;
    let functions = match sites::get(&client, site)?.published {
        Some(id) => client.get::<Deploy>(&format!("/v1/sites/{site}/deploys/{id}"))?.serverless,
        None => Vec::new(),
    };
    let minute = tindra_net::unix_seconds() / 60;
    let row = |ServerlessFunction { name, kind, paths, schedule }: &ServerlessFunction| {
        let kind = match kind {
            FunctionKind::Request => "request",
            FunctionKind::Background => "background",
            FunctionKind::Scheduled => "scheduled",
        };
        let runs = schedule.as_ref().map_or_else(|| paths.join(" "), ToString::to_string);
        let next = schedule.as_ref().and_then(|schedule| schedule.next_after(minute));
        [name.clone(), kind.into(), runs, next.unwrap_or_default()]
    };
    let rows = table(["FUNCTION", "KIND", "RUNS AT", "NEXT"], functions.iter().map(row));
    api.print_list(&functions, rows, "The published deploy has no serverless functions")
}

fn run_now(site: &SiteName, name: &str, api: &ApiFlags) -> Result<()> {
    let (client, spinner) = (api.connect()?, output::spinner("Running"));
    let run: FunctionRun =
        client.post(&format!("/v1/sites/{site}/functions/{name}/run"), &json!({}))?;
    drop(spinner);
    let FunctionRun { request_id, status, error } = &run;
    if let Some(code) = error {
        bail!("{name} failed with {code}; `tindra logs --request {request_id}` says why");
    }
    api.print(&run, format_args!("{name} answered {status}, as request {request_id}"))
}
