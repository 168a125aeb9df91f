//! `tindra explain`: builds a site and asks the edge's own routing about one URL.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::{HeaderName, HeaderValue, Method};
use tindra_edge::Question;

use crate::{
    console,
    project::{Project, SiteFlags},
};

const ORIGIN: &str = "http://localhost";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A whole URL, or a path
    url: String,
    /// The site's folder
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET", value_parser = method)]
    method: Method,
    /// One of the request's headers; repeatable
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The visitor's country, as a two-letter code
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    site: SiteFlags,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let project = Project::open(&flags.dir, flags.site)?;
    let blobs = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut options = project.options(project.deno()?, blobs.path().into());
    options.variables = project.variables(ORIGIN)?;
    options.exclude.extend(blobs.path().canonicalize());
    let build = tindra_site::build(&project.dir, &options)?;
    for warning in &build.warnings {
        tracing::warn!("{warning}");
    }

    let question = Question {
        method: flags.method,
        url: if flags.url.starts_with('/') { format!("{ORIGIN}{}", flags.url) } else { flags.url },
        headers: flags.header.into_iter().collect(),
        country: flags.country,
        upstream: project.upstream(),
    };
    let report = tindra_edge::explain(&build.manifest, &question)?;
    console::print(if flags.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.to_string()
    });
    Ok(())
}

fn method(text: &str) -> Result<Method> {
    Ok(text.to_ascii_uppercase().parse()?)
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}
