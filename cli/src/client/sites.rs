//! `tindra sites`.

use anyhow::{Result, bail, ensure};
use http::StatusCode;
use serde_json::json;
use tindra_protocol::{
    SiteName,
    api::{DeployId, NewSite, Site, SiteSettings},
};

use super::{ApiFlags, Client, SiteFlag, ago, api::Refusal};
use crate::{
    flag::{Kind, Size, mebibytes},
    output::{self, Usage},
    table::{fields, table},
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
    /// List the sites that the token may use; this is the default
    List,
    /// Create a site with no deploy yet
    Create {
        /// Lower-case letters, digits and hyphens
        name: SiteName,
    },
    /// Show a site's addresses, deploys and settings
    Show(Which),
    /// Show a site's settings, or change those given
    Settings(Changes),
    /// Delete a site with its deploys, variables, domains, logs and tokens
    Delete {
        /// The site
        name: SiteName,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Which {
    /// The same as --site
    name: Option<SiteName>,
    #[command(flatten)]
    site: SiteFlag,
}

#[derive(clap::Args)]
struct Changes {
    #[command(flatten)]
    which: Which,
    /// Each instance's processor time, in thousandths of a core
    #[arg(long, value_name = "N")]
    cpu_millis: Option<u32>,
    /// Each instance's memory, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = mebibytes::<u32>)]
    memory: Option<u32>,
    /// Each instance's outbound connections at once
    #[arg(long, value_name = "N")]
    connections: Option<u32>,
    /// Each serverless function's memory
    #[arg(long, value_name = "SIZE", value_parser = mebibytes::<u32>)]
    function_memory: Option<u32>,
    /// Seconds for a request to a serverless function, to the end of its response
    #[arg(long, value_name = "N")]
    function_seconds: Option<u32>,
    /// Seconds for a scheduled run
    #[arg(long, value_name = "N")]
    scheduled_seconds: Option<u32>,
    /// Seconds for a background run
    #[arg(long, value_name = "N")]
    background_seconds: Option<u32>,
    /// The body of a request to a serverless function
    #[arg(long, value_name = "SIZE", value_parser = Size::<u64>::parse)]
    function_request_size: Option<u64>,
    /// The body of its response
    #[arg(long, value_name = "SIZE", value_parser = Size::<u64>::parse)]
    function_response_size: Option<u64>,
    /// The body of a request to a background function
    #[arg(long, value_name = "SIZE", value_parser = Size::<u64>::parse)]
    background_request_size: Option<u64>,
    /// The quota of its Blobs, and that of its form submissions
    #[arg(long, value_name = "SIZE", value_parser = Size::<u64>::parse)]
    storage: Option<u64>,
    /// Whether responses carry Server-Timing
    #[arg(long, value_name = "on|off", hide_possible_values = true,
          value_parser = clap::builder::BoolishValueParser::new())]
    server_timing: Option<bool>,
}

pub(crate) fn run(Flags { command, api }: &Flags) -> Result<()> {
    match command.as_ref().unwrap_or(&Command::List) {
        Command::List => list(api),
        Command::Create { name } => {
            let site: Site = api.connect()?.post("/v1/sites", &NewSite { name: name.clone() })?;
            tracing::info!("Created the site {name}. Next: tindra deploy --site {name} --prod");
            api.print(&site, &site.url)
        }
        Command::Show(which) => show(&which.name()?, api),
        Command::Settings(changes) => settings(changes, api),
        Command::Delete { name, yes } => delete(name, *yes, api),
    }
}

impl Which {
    fn name(&self) -> Result<SiteName> {
        self.name.clone().map_or_else(|| self.site.name(), Ok)
    }
}

pub(super) fn get(client: &Client, name: &SiteName) -> Result<Site> {
    client.get(&format!("/v1/sites/{name}"))
}

pub(super) fn find_or_create(client: &Client, name: &SiteName) -> Result<Site> {
    match get(client, name) {
        Err(error) if Refusal::is(&error, StatusCode::NOT_FOUND) => {}
        found => return found,
    }
    match client.post_repeatable("/v1/sites", &NewSite { name: name.clone() }) {
        Err(error) if Refusal::is(&error, StatusCode::CONFLICT) => get(client, name),
        created => created.inspect(|_| tracing::info!("Created the site {name}")),
    }
}

fn or_none(deploy: Option<DeployId>) -> String {
    deploy.map_or_else(|| "-".into(), |deploy| deploy.to_string())
}

fn list(api: &ApiFlags) -> Result<()> {
    let sites: Vec<Site> = api.connect()?.get("/v1/sites")?;
    let row = |site: &Site| {
        [site.name.to_string(), site.url.clone(), or_none(site.published), site.domains.join(" ")]
    };
    let rows = table(["SITE", "URL", "PUBLISHED", "DOMAINS"], sites.iter().map(row));
    api.print_list(&sites, rows, "No sites yet. Make one with `tindra init`, then `tindra deploy`")
}

fn show(name: &SiteName, api: &ApiFlags) -> Result<()> {
    let site = get(&api.connect()?, name)?;
    let domains = if site.domains.is_empty() { "-".into() } else { site.domains.join(" ") };
    let about = [
        ("Site", format!("{name} ({})", site.id)),
        ("URL", site.url.clone()),
        ("Domains", domains),
        ("Published", or_none(site.published)),
        ("Previous", or_none(site.previous)),
        ("Preview password", if site.has_preview_password { "set" } else { "-" }.into()),
        ("Created", ago(site.created_at)),
    ];
    api.print(&site, fields(about.into_iter().chain(describe(&site.settings))))
}

fn describe(settings: &SiteSettings) -> Vec<(&'static str, String)> {
    let SiteSettings { limits, functions, server_timing, storage_bytes } = settings;
    let time_and_size =
        |seconds, bytes: u64| format!("{seconds} s, requests to {}", Size::show(bytes));
    vec![
        ("CPU", format!("{} thousandths of a core", limits.cpu_millis)),
        ("Memory", Size::show(u64::from(limits.memory_mib) << 20)),
        ("Connections", limits.connections.to_string()),
        ("Function memory", Size::show(u64::from(functions.memory_mib) << 20)),
        ("Functions", time_and_size(functions.timeout_seconds, functions.request_bytes)),
        ("Function responses", Size::show(functions.response_bytes)),
        (
            "Background",
            time_and_size(functions.background_seconds, functions.background_request_bytes),
        ),
        ("Scheduled", format!("{} s", functions.scheduled_seconds)),
        ("Storage", Size::show(*storage_bytes)),
        ("Server-Timing", if *server_timing { "on" } else { "off" }.into()),
    ]
}

fn settings(changes: &Changes, api: &ApiFlags) -> Result<()> {
    let (name, client) = (changes.which.name()?, api.connect()?);
    let before = get(&client, &name)?.settings;
    let mut settings = before.clone();
    fn set<T: Copy>(setting: &mut T, change: Option<T>) {
        *setting = change.unwrap_or(*setting);
    }
    let SiteSettings { limits, functions, server_timing, storage_bytes } = &mut settings;
    set(&mut limits.cpu_millis, changes.cpu_millis);
    set(&mut limits.memory_mib, changes.memory);
    set(&mut limits.connections, changes.connections);
    set(&mut functions.memory_mib, changes.function_memory);
    set(&mut functions.timeout_seconds, changes.function_seconds);
    set(&mut functions.scheduled_seconds, changes.scheduled_seconds);
    set(&mut functions.background_seconds, changes.background_seconds);
    set(&mut functions.request_bytes, changes.function_request_size);
    set(&mut functions.response_bytes, changes.function_response_size);
    set(&mut functions.background_request_bytes, changes.background_request_size);
    set(storage_bytes, changes.storage);
    set(server_timing, changes.server_timing);
    if settings != before {
        client.put::<()>(&format!("/v1/sites/{name}/settings"), &settings)?;
    }
    api.print(&settings, fields(describe(&settings)))
}

fn delete(name: &SiteName, confirmed: bool, api: &ApiFlags) -> Result<()> {
    if !confirmed && !output::can_ask() {
        bail!(Usage(format!("deleting {name} cannot be undone: add --yes if you mean it")));
    }
    let client = api.connect()?;
    let site = get(&client, name)?;
    if !confirmed {
        tracing::info!("This deletes {} with all of its deploys, and cannot be undone.", site.url);
        let typed = output::ask("Type the site's name to go on")?;
        ensure!(typed == name.as_str(), "that is not its name, so nothing was deleted");
    }
    client.delete(&format!("/v1/sites/{name}"))?;
    api.print(&json!({ "deleted": name }), format_args!("Deleted the site {name}"))
}
