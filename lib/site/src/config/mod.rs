//! `netlify.toml`, build plugins' changes and the Frameworks API's `config.json`, resolved for one deploy context.

mod next;
mod publish;
pub(crate) mod recipe;
mod services;
pub(crate) mod unsupported;
mod view;

use std::path::{Path, PathBuf};

use tindra_protocol::manifest::SkewProtection;

use self::view::{View, read_root};
use crate::{
    Error, Options, Result,
    document::{Element, Value},
    inputs::Site,
};

/// In `.netlify`: what build plugins added to the configuration, in the form of `config.json`.
pub(crate) const PLUGIN_CHANGES: &str = "plugin-config.json";

pub(crate) struct Config {
    /// The folder that the other paths start from.
    pub base: PathBuf,
    pub publish: PathBuf,
    /// Where the site's own functions are.
    pub functions: PathBuf,
    /// Where its serverless functions are.
    pub serverless: PathBuf,
    /// The `[functions]` tables, the one that wins last.
    pub function_settings: Vec<Element>,
    /// Where frameworks leave their output.
    pub generated: PathBuf,
    /// The framework's own server answers, in place of its last build.
    pub has_dev_server: bool,
    pub import_map: Option<Element>,
    /// These three are in their final order.
    pub declarations: Vec<Element>,
    pub headers: Vec<Element>,
    pub redirects: Vec<Element>,
    /// `redirects!`, which go ahead of the site's own.
    pub first_redirects: Vec<Element>,
    pub remote_images: Vec<String>,
    pub skew_protection: Option<SkewProtection>,
    pub pretty_urls: bool,
    pub spa_fallback: bool,
    /// Each setting that production's context resolves otherwise, and where.
    pub unlike_production: Vec<String>,
}

impl Config {
    pub(crate) fn load(site: &mut Site, options: &Options) -> Result<Self> {
        let (context, publish) = (options.context.as_str(), options.publish.as_deref());
        let (base, toml, mut unlike_production) = read_root(site, context)?;
        let has_dev_server = options.has_upstream
            && publish.is_none()
            && is_built(site, &base, &View::new(toml.as_ref(), context));
        // A folder that holds nothing.
        let generated_folder =
            base.join(if has_dev_server { ".netlify/unbuilt" } else { ".netlify" });
        let json = site.read(&generated_folder.join("v1/config.json"))?;
        let json = json.as_ref().map(Element::from_json).transpose()?;
        let changes = site.read(&generated_folder.join(PLUGIN_CHANGES))?;
        let mut changes = changes.as_ref().map(Element::from_json).transpose()?;
        for root in toml.iter().chain(&json) {
            unsupported::in_config(site, root, context)?;
        }
        let (own, generated) =
            (View::new(toml.as_ref(), context), View::new(json.as_ref(), context));
        unlike_production.extend([&own, &generated].into_iter().flat_map(View::unlike_production));
        unlike_production.sort();
        unlike_production.dedup();

        let in_build = own.build(&["functions"]).filter(|node| node.text().is_ok());
        let serverless = match own.functions("directory").or(in_build) {
            Some(node) => site.resolve(&base, node.text()?),
            None => base.join("netlify/functions"),
        };
        unsupported::in_folders(site, &base);
        let moved = View::new(changes.as_ref(), context).build(&["publish"]);
        let named = moved.or(generated.build(&["publish"])).or(own.build(&["publish"]));
        let mut publish = match named {
            _ if !has_dev_server => {
                publish::folder(site, &base, publish, named, own.build(&["command"]))?
            }
            Some(node) => site.resolve(&base, node.text()?),
            None => base.clone(),
        };
        if let Some(next) = next::output(site, &publish, &generated_folder)? {
            (publish, changes) = (next.public_files, changes.or(Some(next.config)));
        }
        let changes = View::new(changes.as_ref(), context);
        let tables =
            [generated.root, own.root, own.context, changes.root].map(|it| it?.get("functions"));
        let tables = tables.into_iter().flatten().filter(|it| matches!(it.value, Value::Table(_)));
        let functions = functions_folder(site, &base, own.build(&["edge_functions"]))?;
        let all = |key| Ok([own.list(key)?, changes.list(key)?, generated.list(key)?].concat());
        let images = [&own, &changes, &generated].into_iter().filter_map(|it| it.top("images"));
        let flag = |node: Option<&Element>, default| node.map_or(Ok(default), Element::flag);
        Ok(Self {
            import_map: own.functions("deno_import_map").cloned(),
            declarations: all("edge_functions")?,
            headers: all("headers")?,
            redirects: all("redirects")?,
            first_redirects: [changes.list("redirects!")?, generated.list("redirects!")?].concat(),
            remote_images: services::remote_images(images)?,
            skew_protection: services::skew_protection(site, &generated_folder)?,
            pretty_urls: flag(own.build(&["processing", "html", "pretty_urls"]), true)?
                && !flag(own.build(&["processing", "skip_processing"]), false)?,
            spa_fallback: flag(own.top("spa_fallback").or(generated.top("spa_fallback")), false)?,
            base,
            publish,
            functions,
            serverless,
            function_settings: tables.cloned().collect(),
            generated: generated_folder,
            has_dev_server,
            unlike_production,
        })
    }
}

/// Whether the site's pages come from a build, as opposed to a folder of files that its owner edits.
fn is_built(site: &mut Site, base: &Path, own: &View<'_>) -> bool {
    let text = |key| own.build(&[key])?.text().ok().filter(|text| !text.trim().is_empty());
    let publish = text("publish").map(|folder| site.resolve(base, folder));
    text("command").is_some()
        || publish.is_none_or(|folder| !site.is_dir(&folder))
        || [".netlify/v1", ".netlify/functions-internal"]
            .iter()
            .any(|it| site.is_dir(&base.join(it)))
}

/// Where the site's own edge functions are. A guard among them must not be lost to a typing error.
fn functions_folder(site: &mut Site, base: &Path, named: Option<&Element>) -> Result<PathBuf> {
    if let Some(node) = named {
        let folder = site.resolve(base, node.text()?);
        if !site.is_dir(&folder) {
            let cause = "this folder does not exist, so none of its functions would run\n\
                         Correct the path, or remove the line";
            site.findings
                .push(node.error(cause).into_finding("missing-folder", site.name(&folder)));
        }
        return Ok(folder);
    }
    let folder = base.join("netlify/edge-functions");
    if !site.is_dir(&folder) {
        for near in ["netlify/edge_functions", "netlify/edge-function", "netlify/edgefunctions"] {
            let near = base.join(near);
            if site.has_contents(&near) {
                let cause =
                    "no function runs from this folder\nRename it to netlify/edge-functions";
                let error = Error::in_file(site.name(&near), cause);
                site.findings.push(error.into_finding("missing-folder", site.name(&folder)));
            }
        }
    }
    Ok(folder)
}
