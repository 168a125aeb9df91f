//! `netlify.toml` and the Frameworks API's `config.json`, resolved for one deploy context.

mod publish;
pub(crate) mod unsupported;

use std::path::{Path, PathBuf};

use tindra_protocol::context::PRODUCTION;

use crate::{
    Error, Options, Result,
    document::{Element, Value},
    inputs::Site,
};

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
    pub pretty_urls: bool,
    pub spa_fallback: bool,
    /// Each setting that production's context resolves otherwise, and where.
    pub unlike_production: Vec<String>,
}

/// One configuration file as a context sees it.
struct View<'a> {
    root: Option<&'a Element>,
    context: Option<&'a Element>,
}

impl<'a> View<'a> {
    fn new(root: Option<&'a Element>, context: &str) -> Self {
        Self { root, context: root.and_then(|root| root.get("context")?.get(context)) }
    }

    /// A top-level key. In a context, `edge_functions` is this one only if it is not a string.
    fn top(&self, key: &str) -> Option<&'a Element> {
        let own = self.context.and_then(|context| context.get(key));
        own.filter(|node| !matches!(node.value, Value::Text(_))).or_else(|| self.root?.get(key))
    }

    /// A key of `[build]`, which a context may set with or without that table.
    fn build(&self, path: &[&str]) -> Option<&'a Element> {
        let tables =
            [self.context, self.context.and_then(|it| it.get("build")), self.root?.get("build")];
        let lookup = |table: &'a Element| path.iter().try_fold(table, |node, key| node.get(key));
        let [direct, nested, general] = tables.map(|table| lookup(table?));
        direct.filter(|node| !matches!(node.value, Value::List(_))).or(nested).or(general)
    }

    /// A key of `[functions]`.
    fn functions(&self, key: &str) -> Option<&'a Element> {
        [self.context, self.root].into_iter().find_map(|table| table?.get("functions")?.get(key))
    }

    /// All that decides which files, functions and rules a deploy has.
    fn settings(&self) -> impl Iterator<Item = Option<&'a Element>> {
        let tops = ["edge_functions", "redirects", "redirects!", "headers", "spa_fallback"];
        let builds = ["base", "publish", "edge_functions", "processing"];
        let settings = tops.map(|key| self.top(key)).into_iter();
        settings
            .chain(builds.map(|key| self.build(&[key])))
            .chain([self.build(&["functions"]), self.top("functions")])
    }

    /// Each place is that of production's setting, if it has one.
    fn unlike_production(&self) -> Vec<String> {
        let production = Self::new(self.root, PRODUCTION);
        let pairs = production.settings().zip(self.settings());
        let differing = pairs.filter(|(theirs, ours)| theirs != ours);
        let nodes = differing.filter_map(|(theirs, ours)| theirs.or(ours));
        nodes.map(|node| format!("{}: {}", node.place, node.key)).collect()
    }

    fn list(&self, key: &str) -> Result<Vec<Element>> {
        Ok(self.top(key).map(Element::list).transpose()?.unwrap_or_default().to_vec())
    }
}

impl Config {
    pub(crate) fn load(site: &mut Site, options: &Options) -> Result<Self> {
        let (context, publish) = (options.context.as_str(), options.publish.as_deref());
        let mut base = site.root.clone();
        let mut toml = read_toml(site, &base)?;
        let mut unlike_production = View::new(toml.as_ref(), context).unlike_production();
        if let Some(node) = View::new(toml.as_ref(), context).build(&["base"]) {
            base = site.resolve(&base, node.text()?);
            if !site.is_dir(&base) {
                return Err(
                    node.error(format!("the base folder {} does not exist", site.name(&base)))
                );
            }
            toml = read_toml(site, &base)?.or(toml);
        }
        let has_dev_server = options.has_upstream
            && publish.is_none()
            && is_built(site, &base, &View::new(toml.as_ref(), context));
        // A folder that holds nothing.
        let generated_folder =
            base.join(if has_dev_server { ".netlify/unbuilt" } else { ".netlify" });
        let json = site.read(&generated_folder.join("v1/config.json"))?;
        let json = json.as_ref().map(Element::from_json).transpose()?;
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
        unsupported::in_folders(site, &base, &generated_folder);
        let named = generated.build(&["publish"]).or(own.build(&["publish"]));
        let publish = match named {
            _ if !has_dev_server => {
                publish::folder(site, &base, publish, named, own.build(&["command"]))?
            }
            Some(node) => site.resolve(&base, node.text()?),
            None => base.clone(),
        };
        let tables = [generated.root, own.root, own.context].map(|it| it?.get("functions"));
        let tables = tables.into_iter().flatten().filter(|it| matches!(it.value, Value::Table(_)));
        let functions = functions_folder(site, &base, own.build(&["edge_functions"]))?;
        let both = |key| Ok([own.list(key)?, generated.list(key)?].concat());
        let flag = |node: Option<&Element>, default| node.map_or(Ok(default), Element::flag);
        Ok(Self {
            import_map: own.functions("deno_import_map").cloned(),
            declarations: both("edge_functions")?,
            headers: both("headers")?,
            redirects: both("redirects")?,
            first_redirects: generated.list("redirects!")?,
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

fn read_toml(site: &mut Site, dir: &Path) -> Result<Option<Element>> {
    site.read(&dir.join("netlify.toml"))?.as_ref().map(Element::from_toml).transpose()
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
