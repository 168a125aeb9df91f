//! `netlify.toml` and the Frameworks API's `config.json`, resolved for one deploy context.

mod unsupported;

use std::path::{Path, PathBuf};

use crate::{
    Result,
    document::{Node, Value},
    inputs::{Site, join},
};

pub(crate) struct Config {
    /// The folder that the other paths start from.
    pub base: PathBuf,
    pub publish: PathBuf,
    /// Where the site's own functions are.
    pub functions: PathBuf,
    pub import_map: Option<Node>,
    /// These three are in their final order.
    pub declarations: Vec<Node>,
    pub headers: Vec<Node>,
    pub redirects: Vec<Node>,
    /// `redirects!`, which go ahead of the site's own.
    pub first_redirects: Vec<Node>,
    pub pretty_urls: bool,
    pub spa_fallback: bool,
}

/// One configuration file as a context sees it.
struct View<'a> {
    root: Option<&'a Node>,
    context: Option<&'a Node>,
}

impl<'a> View<'a> {
    fn new(root: Option<&'a Node>, context: &str) -> Self {
        Self { root, context: root.and_then(|root| root.get("context")?.get(context)) }
    }

    /// A top-level key. In a context, `edge_functions` is this one only if it is not a string.
    fn top(&self, key: &str) -> Option<&'a Node> {
        let own = self.context.and_then(|context| context.get(key));
        own.filter(|node| !matches!(node.value, Value::Text(_))).or_else(|| self.root?.get(key))
    }

    /// A key of `[build]`, which a context may set with or without that table.
    fn build(&self, path: &[&str]) -> Option<&'a Node> {
        let tables =
            [self.context, self.context.and_then(|it| it.get("build")), self.root?.get("build")];
        let lookup = |table: &'a Node| path.iter().try_fold(table, |node, key| node.get(key));
        let [direct, nested, general] = tables.map(|table| lookup(table?));
        direct.filter(|node| !matches!(node.value, Value::List(_))).or(nested).or(general)
    }

    fn list(&self, key: &str) -> Result<Vec<Node>> {
        Ok(self.top(key).map(Node::list).transpose()?.unwrap_or_default().to_vec())
    }
}

impl Config {
    pub(crate) fn load(site: &mut Site, context: &str) -> Result<Self> {
        let mut base = site.root.clone();
        let mut toml = read_toml(site, &base)?;
        if let Some(node) = View::new(toml.as_ref(), context).build(&["base"]) {
            base = join(&base, node.text()?);
            if !site.is_dir(&base) {
                return Err(
                    node.error(format!("the base folder {} does not exist", site.name(&base)))
                );
            }
            toml = read_toml(site, &base)?.or(toml);
        }
        let json = site.read(&base.join(".netlify/v1/config.json"))?;
        let json = json.as_ref().map(Node::from_json).transpose()?;
        for root in toml.iter().chain(&json) {
            unsupported::in_config(root, context, &mut site.warnings)?;
        }
        let (own, generated) =
            (View::new(toml.as_ref(), context), View::new(json.as_ref(), context));
        unsupported::in_folders(site, &base);

        let publish = match generated.build(&["publish"]).or(own.build(&["publish"])) {
            Some(node) => publish_folder(site, &base, node, own.build(&["command"]))?,
            None => base.clone(),
        };
        let mut functions = base.join("netlify/edge-functions");
        if let Some(node) = own.build(&["edge_functions"]) {
            functions = join(&base, node.text()?);
            if !site.is_dir(&functions) {
                site.warnings
                    .push(node.warning("this folder does not exist, so it adds no functions"));
            }
        }
        let both = |key| Ok([own.list(key)?, generated.list(key)?].concat());
        let flag = |node: Option<&Node>, default| node.map_or(Ok(default), Node::flag);
        let import_map = [own.context, own.root]
            .into_iter()
            .find_map(|table| table?.get("functions")?.get("deno_import_map"));
        Ok(Self {
            import_map: import_map.cloned(),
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
        })
    }
}

fn read_toml(site: &mut Site, dir: &Path) -> Result<Option<Node>> {
    site.read(&dir.join("netlify.toml"))?.as_ref().map(Node::from_toml).transpose()
}

fn publish_folder(
    site: &mut Site,
    base: &Path,
    node: &Node,
    command: Option<&Node>,
) -> Result<PathBuf> {
    let publish = join(base, node.text()?);
    if site.is_dir(&publish) {
        return Ok(publish);
    }
    let advice = match command.and_then(|command| command.text().ok()) {
        Some(command) => format!("run `{command}` first"),
        None => "build the site first, or correct `publish`".into(),
    };
    Err(node.error(format!(
        "the publish folder {} does not exist\nTindra does not run build commands: {advice}",
        site.name(&publish)
    )))
}
