//! A configuration file, as one deploy context sees it.

use std::path::{Path, PathBuf};

use tindra_protocol::context::PRODUCTION;

use crate::{
    Result,
    document::{Element, Value},
    inputs::Site,
};

/// One configuration file as a context sees it.
pub(super) struct View<'a> {
    pub root: Option<&'a Element>,
    pub context: Option<&'a Element>,
}

impl<'a> View<'a> {
    pub(super) fn new(root: Option<&'a Element>, context: &str) -> Self {
        Self { root, context: root.and_then(|root| root.get("context")?.get(context)) }
    }

    /// A top-level key. In a context, `edge_functions` is this one only if it is not a string.
    pub(super) fn top(&self, key: &str) -> Option<&'a Element> {
        let own = self.context.and_then(|context| context.get(key));
        own.filter(|node| !matches!(node.value, Value::Text(_))).or_else(|| self.root?.get(key))
    }

    /// A key of `[build]`, which a context may set with or without that table.
    pub(super) fn build(&self, path: &[&str]) -> Option<&'a Element> {
        let tables =
            [self.context, self.context.and_then(|it| it.get("build")), self.root?.get("build")];
        let lookup = |table: &'a Element| path.iter().try_fold(table, |node, key| node.get(key));
        let [direct, nested, general] = tables.map(|table| lookup(table?));
        direct.filter(|node| !matches!(node.value, Value::List(_))).or(nested).or(general)
    }

    /// A key of `[functions]`.
    pub(super) fn functions(&self, key: &str) -> Option<&'a Element> {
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
    pub(super) fn unlike_production(&self) -> Vec<String> {
        let production = Self::new(self.root, PRODUCTION);
        let pairs = production.settings().zip(self.settings());
        let differing = pairs.filter(|(theirs, ours)| theirs != ours);
        let nodes = differing.filter_map(|(theirs, ours)| theirs.or(ours));
        nodes.map(|node| format!("{}: {}", node.place, node.key)).collect()
    }

    pub(super) fn list(&self, key: &str) -> Result<Vec<Element>> {
        Ok(self.top(key).map(Element::list).transpose()?.unwrap_or_default().to_vec())
    }
}

/// The base folder, the `netlify.toml` in force there, and the outer file's settings that are not production's.
pub(super) fn read_root(
    site: &mut Site,
    context: &str,
) -> Result<(PathBuf, Option<Element>, Vec<String>)> {
    let mut base = site.root.clone();
    let mut toml = read_toml(site, &base)?;
    let unlike_production = View::new(toml.as_ref(), context).unlike_production();
    if let Some(node) = View::new(toml.as_ref(), context).build(&["base"]) {
        base = site.resolve(&base, node.text()?);
        if !site.is_dir(&base) {
            return Err(node.error(format!("the base folder {} does not exist", site.name(&base))));
        }
        toml = read_toml(site, &base)?.or(toml);
    }
    Ok((base, toml, unlike_production))
}

fn read_toml(site: &mut Site, dir: &Path) -> Result<Option<Element>> {
    site.read(&dir.join("netlify.toml"))?.as_ref().map(Element::from_toml).transpose()
}
