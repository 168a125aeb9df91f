//! `tindra explain`: asks the edge's own routing about one URL, for a folder or for a deployed site.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::{HeaderName, HeaderValue, Method};
use tindra_edge::{Question, Report};
use tindra_protocol::{
    SiteName,
    api::{DeployId, Explanation, Inquiry, RankedNode, Site},
};

use crate::{
    client::{ApiFlags, Client, SiteFlag},
    output,
    project::{self, Project, SiteFlags},
    table::table,
};

const ORIGIN: &str = "http://localhost";
/// Of each group. JSON has them all.
const NODES_SHOWN: u32 = 10;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A whole URL, or a path
    url: String,
    /// The site's folder
    #[arg(long, default_value = ".", conflicts_with = "remote")]
    dir: PathBuf,
    /// The folder to publish, from the site's folder [default: `publish` in netlify.toml]
    #[arg(long, value_name = "DIR", conflicts_with = "remote")]
    publish: Option<PathBuf>,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET", value_parser = method)]
    method: Method,
    /// One of the request's headers; repeatable
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<String>,
    /// The visitor's country, as a two-letter code
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    #[command(flatten)]
    remote: Option<Remote>,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    build: SiteFlags,
}

#[derive(clap::Args)]
#[group(id = "remote", conflicts_with_all = ["env", "env_file", "context", "upstream"])]
#[command(next_help_heading = "A deployed site, in place of a folder")]
struct Remote {
    /// Ask an edge, which also gives the service ID and the ranking of nodes; the flags below imply it
    #[arg(long = "deployed")]
    _deployed: bool,
    /// The site [default: the one at the URL's host, or this folder's]
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// One of its deploys [default: the one at the URL's host, or the published one]
    #[arg(long, value_name = "ID")]
    deploy: Option<DeployId>,
    /// The edge to ask [default: any]
    #[arg(long, value_name = "NAME")]
    edge: Option<String>,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let inquiry = Inquiry {
        url: flags.url.trim().into(),
        method: Some(flags.method.to_string()),
        headers: flags.header,
        country: flags.country,
        deploy: None,
        edge: None,
    };
    match flags.remote {
        Some(remote) => ask_an_edge(inquiry, remote, &flags.api),
        None => {
            let mut project = Project::open(&flags.dir, flags.build)?;
            project.publish = flags.publish;
            let report = build_and_ask(inquiry, &project)?;
            flags.api.print(&report, &report)?;
            tracing::info!("\nFor the service ID and the ranking of nodes, add --deployed");
            Ok(())
        }
    }
}

fn build_and_ask(mut inquiry: Inquiry, project: &Project) -> Result<Report> {
    let objects = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut options = project.options(project.deno()?, objects.path().into());
    options.variables = project.variables(ORIGIN)?;
    options.exclude.extend(objects.path().canonicalize());
    let manifest = project::build(&project.dir, &options)?.manifest;
    if inquiry.url.starts_with('/') {
        inquiry.url.insert_str(0, ORIGIN);
    }
    let question = Question { upstream: project.upstream(), ..inquiry.try_into()? };
    Ok(tindra_edge::explain(&manifest, &question)?)
}

fn ask_an_edge(inquiry: Inquiry, remote: Remote, api: &ApiFlags) -> Result<()> {
    let client = api.connect()?;
    let host = host_of(&inquiry.url);
    let preview = host.as_ref().and_then(|host| host.split_once("--")?.0.parse().ok());
    let site = match (remote.site, host) {
        (Some(site), _) => site,
        (None, Some(host)) => site_at(&client, &host, preview)?,
        (None, None) => SiteFlag::implied()?,
    };
    let inquiry = Inquiry { deploy: remote.deploy.or(preview), edge: remote.edge, ..inquiry };
    let answer: Explanation =
        client.post_repeatable(&format!("/v1/sites/{site}/explain"), &inquiry)?;
    if api.json {
        return output::json(&answer);
    }
    let Explanation { deploy, edge, routing, nodes, .. } = answer;
    let report: Report = serde_json::from_value(routing)
        .context("use --json, or the same version of Tindra as the edge")?;
    let heading = format!("Deploy {deploy} of {site}, as the edge {edge} serves it");
    output::text(format_args!("{heading}\n{report}\n{}", placement(&nodes)))
}

fn host_of(url: &str) -> Option<String> {
    Some(url::Url::parse(url).ok()?.host_str()?.trim_end_matches('.').into())
}

fn site_at(client: &Client, host: &str, preview: Option<DeployId>) -> Result<SiteName> {
    let own = preview.and_then(|id| host.strip_prefix(&format!("{id}--"))).unwrap_or(host);
    let serves = |site: &Site| site.host == own || site.domains.iter().any(|at| at == host);
    let found = client.get::<Vec<Site>>("/v1/sites")?.into_iter().find(serves);
    let missing = || format!("none of your sites is at {host}; `tindra sites` lists them");
    Ok(found.with_context(missing)?.name)
}

fn placement(nodes: &[RankedNode]) -> String {
    if nodes.is_empty() {
        return "There is no service: the deploy has no functions, or no node is up.".into();
    }
    let mut services: Vec<&str> = Vec::new();
    for node in nodes {
        if !services.contains(&node.service.as_str()) {
            services.push(&node.service);
        }
    }
    let row = |node: &RankedNode| {
        let RankedNode { rank, id, region, fleet, weight, health, .. } = node.clone();
        let service = node.service.chars().take(12).collect();
        let chosen = if node.chosen { "gets the requests" } else { "" }.into();
        [rank.to_string(), id, region, fleet, weight.to_string(), health, service, chosen]
    };
    let shown = nodes.iter().filter(|node| node.chosen || node.rank <= NODES_SHOWN);
    let heads = ["RANK", "NODE", "REGION", "FLEET", "WEIGHT", "HEALTH", "SERVICE", ""];
    let ids: String = services.iter().map(|id| format!("Service ID: {id}\n")).collect();
    format!("{ids}\n{}", table(heads, shown.map(row)))
}

fn method(text: &str) -> Result<Method> {
    Ok(text.to_ascii_uppercase().parse()?)
}

fn header(text: &str) -> Result<String> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    name.trim().parse::<HeaderName>()?;
    value.trim().parse::<HeaderValue>()?;
    Ok(text.into())
}
