//! Edge functions: which there are, and the routes that they run on.

pub(crate) mod declaration;
pub(crate) mod discover;
mod import_map;
mod routes;
mod url_pattern;

use std::path::Path;

pub(crate) use discover::Function;
pub(crate) use import_map::ImportMap;
pub(crate) use routes::Functions;

use self::declaration::{Declaration, Dialect};
use crate::{
    Options, Result,
    bundle::Bundler,
    config::{Config, unsupported::Feature},
    document::Element,
    inputs::Site,
    source::{Place, Source},
};

/// Where frameworks leave their functions: by the older convention, and by the Frameworks API.
const INTERNAL: &str = "edge-functions";
const FRAMEWORKS: &str = "v1/edge-functions";
const EXTENSIONS: discover::Extensions = &["js", "jsx", "mjs", "mts", "ts", "tsx"];

pub(crate) fn load(
    site: &mut Site,
    config: &Config,
    options: &Options,
    bundler: &mut Bundler,
) -> Result<Functions> {
    let declared = Declared::read(site, config)?;
    let generated = [INTERNAL, FRAMEWORKS].map(|folder| config.generated.join(folder));
    let found = discover::all(site, [&generated[0], &generated[1]], &config.functions, EXTENSIONS)?;
    if found.is_empty() {
        return declared.route(site, &[], &[]);
    }
    let bundle = bundler.bundle(site, options, &config.base, &found, &declared.import_map)?;
    let mut functions = declared.route(site, &found, &bundle.configs)?;
    functions.image = Some(bundle.image).filter(|_| !functions.routes.is_empty());
    Ok(functions)
}

/// What the configuration files say about functions, before any of their code is read.
pub(crate) struct Declared {
    generated: Vec<Declaration>,
    own: Vec<Declaration>,
    pub import_map: ImportMap,
}

impl Declared {
    pub(crate) fn read(site: &mut Site, config: &Config) -> Result<Self> {
        let internal = config.generated.join(INTERNAL);
        let listed = read_manifest(site, &internal).unwrap_or_else(|error| {
            let advice = "None of the functions that it declares would run. Correct it, or build the site again";
            let name = site.name(&internal.join("manifest.json"));
            site.findings.push(error.with_advice(advice).into_finding("unreadable", name));
            None
        });
        let field = |key| listed.as_ref().and_then(|manifest| manifest.get(key));
        for layer in field("layers").map(Element::one_or_many).unwrap_or_default() {
            site.findings.push(Feature::Layers.finding(|cause| layer.error(cause)));
        }
        let mut parse = |nodes: &[Element], dialect| -> Result<Vec<_>> {
            nodes.iter().map(|node| Declaration::entry(node, dialect, &mut site.warnings)).collect()
        };
        let generated = parse(
            field("functions").map(Element::one_or_many).unwrap_or_default(),
            Dialect::Generated,
        )?;
        let own = parse(&config.declarations, Dialect::Toml)?;

        let mut import_map = ImportMap::default();
        for (dir, node) in
            [(&internal, field("import_map")), (&config.base, config.import_map.as_ref())]
        {
            let Some(node) = node else { continue };
            let path = site.resolve(dir, node.text()?);
            if !import_map.add(site, &path)? {
                site.warnings.push(node.warning("this import map does not exist; it is left out"));
            }
        }
        import_map.add(site, &config.generated.join(FRAMEWORKS).join("import_map.json"))?;
        Ok(Self { generated, own, import_map })
    }

    /// The routes of the functions `found`, given the `config` that each exports.
    pub(crate) fn route(
        self,
        site: &mut Site,
        found: &[Function],
        exports: &[serde_json::Value],
    ) -> Result<Functions> {
        let mut inline = Vec::new();
        for (function, value) in found.iter().zip(exports) {
            let node = Element::from_export("config", &config_place(site, function), value);
            inline
                .push((function, Declaration::inline(&function.name, &node, &mut site.warnings)?));
        }
        routes::merge(site, self.generated, self.own, &inline)
    }
}

fn read_manifest(site: &mut Site, dir: &Path) -> Result<Option<Element>> {
    let Some(source) = site.read(&dir.join("manifest.json"))? else { return Ok(None) };
    let manifest = Element::from_json(&source)?;
    match manifest.get("version") {
        Some(version) if version.scalar() == Ok("1") => Ok(Some(manifest)),
        Some(version) => Err(version.must_be("1")),
        None => Err(manifest.error("`version` is missing")),
    }
}

/// Where a function's source spells out its `config`, as near as text alone can tell.
pub(crate) fn config_place(site: &Site, function: &Function) -> Place {
    let name = site.name(&function.path);
    let source = Source::read(&function.path, &name, site.limits.image_bytes).ok().flatten();
    let source = source.unwrap_or_else(|| Source::new(name, ""));
    let spellings =
        ["export const config", "const config", "let config", "var config", "config:", "config"];
    source.at(spellings.iter().find_map(|spelling| source.text().find(spelling)).unwrap_or(0))
}
