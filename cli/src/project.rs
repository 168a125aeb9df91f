//! How a site's folder is built, which `dev`, `deploy` and `explain` must agree on.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tindra_protocol::{
    Digest, Runtime, SiteName, Variables,
    api::{NewSite, standard_variables},
    manifest::Manifest,
};
use tindra_site::{Build, Limits, Options};

use crate::{
    flag::{self, Count, Size, settings},
    output,
    output::count,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Site")]
pub(crate) struct SiteFlags {
    /// A variable for the site's functions; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = flag::variable)]
    env: Vec<(String, String)>,
    /// A file of variables, which --env overrides [default: .env in the site's folder]
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// The deploy context, which selects [context.NAME] in netlify.toml
    #[arg(long, value_name = "NAME", default_value = "dev")]
    context: String,
    #[command(flatten)]
    accept: AcceptFlag,
    /// An origin server, such as http://localhost:3000, for whatever no rule or file answers. For a site with a build, it stands in for the build
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The Deno to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_DENO")]
    deno: Option<PathBuf>,
    #[command(flatten)]
    limits: BuildFlags,
}

#[derive(Clone, clap::Args)]
pub(crate) struct BuildFlags {
    /// What runs the edge functions: deno or node
    #[arg(long, value_name = "NAME", default_value = "deno", env = "TINDRA_EDGE_RUNTIME")]
    edge_runtime: Runtime,
    #[command(flatten)]
    limits: BuildLimits,
}

#[derive(clap::Args)]
pub(crate) struct ToolFlags {
    /// The Deno to use [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_DENO")]
    deno: Option<PathBuf>,
    /// The Node that runs build plugins [default: the pinned version, from PATH, the cache or a download]
    #[arg(long, value_name = "FILE", env = "TINDRA_NODE")]
    pub(crate) node: Option<PathBuf>,
}

impl ToolFlags {
    pub(crate) fn deno(&self) -> Result<PathBuf> {
        Ok(tindra_images::deno(self.deno.as_deref())?)
    }
}

#[derive(Clone, clap::Args)]
pub(crate) struct AcceptFlag {
    /// Go ahead despite the finding of this name; repeatable
    #[arg(id = "accept", long = "accept", value_name = "FINDING")]
    pub(crate) names: Vec<String>,
}

settings! {
    BuildLimits, "Build limits", Limits = Limits::default();
    /// Static files
    max_files: Count<usize> => files,
    /// One static file
    max_file_size: Size<u64> => file_bytes,
    /// All static files together
    max_site_size: Size<u64> => site_bytes,
    /// One configuration file, such as netlify.toml or _redirects
    max_config_size: Size<u64> => config_bytes,
    /// Redirect rules
    max_redirects: Count<usize> => redirects,
    /// Header rules
    max_header_rules: Count<usize> => header_rules,
    /// Functions
    max_functions: Count<usize> => functions,
    /// Routes
    max_routes: Count<usize> => routes,
    /// One serverless function, or all edge functions, with what they import
    max_image_size: Size<u64> => image_bytes,
    /// Seconds for bundling, downloads included
    bundle_seconds: Count<u64> => bundle_seconds,
    /// Seconds for loading the functions to read their config
    config_seconds: Count<u64> => load_seconds,
}

#[derive(Clone)]
pub(crate) struct Project {
    pub(crate) dir: PathBuf,
    pub(crate) name: SiteName,
    pub(crate) region: String,
    /// In place of the publish folder that the configuration names.
    pub(crate) publish: Option<PathBuf>,
    flags: SiteFlags,
}

impl Project {
    pub(crate) fn open(dir: &Path, flags: SiteFlags) -> Result<Self> {
        let dir = dir
            .canonicalize()
            .with_context(|| format!("cannot open the site {}", dir.display()))?;
        ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        if let Some(file) = &flags.env_file {
            file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
        }
        Ok(Self { name: site_name(&dir), region: "local".into(), publish: None, dir, flags })
    }

    pub(crate) fn id(&self) -> String {
        Digest::of(self.dir.as_os_str().as_encoded_bytes()).short()
    }

    pub(crate) fn context(&self) -> &str {
        &self.flags.context
    }

    pub(crate) fn upstream(&self) -> Option<String> {
        self.flags.upstream.clone()
    }

    pub(crate) fn deno(&self) -> Result<PathBuf> {
        Ok(tindra_images::deno(self.flags.deno.as_deref())?)
    }

    pub(crate) fn env_file(&self) -> PathBuf {
        self.flags.env_file.clone().unwrap_or_else(|| self.dir.join(".env"))
    }

    /// Those that every site has, then the file's, then the flags'.
    pub(crate) fn variables(&self, url: &str) -> Result<Variables> {
        let mut variables = standard_variables(&self.id(), &self.name, url);
        variables.insert("DENO_REGION".into(), self.region.clone());
        variables.extend(tindra_site::parse_env(&self.env_file())?);
        variables.extend(self.flags.env.iter().cloned());
        Ok(variables)
    }

    /// All but the variables, which may change from one build to the next.
    pub(crate) fn options(&self, deno: PathBuf, objects: PathBuf) -> Options {
        let (publish, accept) = (self.publish.clone(), self.flags.accept.names.clone());
        let has_upstream = self.flags.upstream.is_some();
        Options {
            publish,
            accept,
            has_upstream,
            ..self.flags.limits.options(&self.flags.context, deno, objects)
        }
    }
}

impl BuildFlags {
    /// With no variables.
    pub(crate) fn options(&self, context: &str, deno: PathBuf, objects: PathBuf) -> Options {
        let cache = tindra_images::cache_dir();
        let mut options = Options::new(deno, objects, cache.join("site"));
        options.context = context.into();
        options.limits = self.limits.apply(options.limits);
        options.edge_runtime = self.edge_runtime;
        options.exclude.extend(cache.canonicalize());
        options
    }
}

/// Builds once, behind a spinner, and shows the warnings.
pub(crate) fn build(dir: &Path, options: &Options) -> Result<Build> {
    let spinner = output::spinner("Building");
    let build = with_routing_findings(tindra_site::build(dir, options)?)?;
    drop(spinner);
    for warning in &build.warnings {
        tracing::warn!("{warning}");
    }
    Ok(build)
}

/// Adds the findings that only the edge's own matching can tell.
pub(crate) fn with_routing_findings(mut build: Build) -> Result<Build> {
    let more = tindra_edge::findings(&build.manifest)?;
    build.manifest.findings.extend(more);
    Ok(build)
}

/// Such as `2 functions, 1 file`.
pub(crate) fn summary(Manifest { functions, serverless, files, .. }: &Manifest) -> String {
    format!(
        "{}, {}",
        count(functions.len() + serverless.len(), "function"),
        count(files.len(), "file")
    )
}

/// As much of the folder's name as a site's name can hold.
pub(crate) fn site_name(dir: &Path) -> SiteName {
    let name = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let mut label = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    label.truncate(NewSite::MAX_NAME_BYTES);
    label
        .trim_end_matches('-')
        .parse()
        .or_else(|_| "site".parse())
        .expect("the fallback is a label")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_site_name() {
        let long = format!("{} and more", "n".repeat(48));
        for (dir, name) in
            [("/a/My Blog_2", "my-blog-2"), ("/日本", "site"), ("/", "site"), (&long, &long[..48])]
        {
            assert_eq!(site_name(Path::new(dir)).as_str(), name);
        }
    }
}
