//! For the fuzz targets: reads one file of a site from memory, with no folder and no Deno.

use std::path::{Path, PathBuf};

use tindra_protocol::{Digest, Variables, manifest::Manifest};

use crate::{
    Limits, Result, Warning,
    config::Config,
    dotenv,
    functions::{Declared, Function},
    headers,
    inputs::{Folder, Inputs, Site},
    redirects,
    source::Source,
};

/// The site's only function, `f`.
pub const FUNCTION: &str = "f.js";
/// Stands for its `config`, as JSON.
pub const EXPORT: &str = "export";
pub const IMPORT_MAP: &str = ".netlify/v1/edge-functions/import_map.json";
pub const FILES: [&str; 7] = [
    "netlify.toml",
    "_redirects",
    "_headers",
    ".netlify/v1/config.json",
    ".netlify/edge-functions/manifest.json",
    IMPORT_MAP,
    EXPORT,
];

const ROOT: &str = "/nonexistent/site";

#[derive(Debug, PartialEq)]
pub struct Reading {
    pub manifest: Manifest,
    pub import_map: serde_json::Value,
    pub warnings: Vec<Warning>,
}

/// Reads a site whose only file, `name`, holds `bytes`.
pub fn read(name: &str, bytes: &[u8]) -> Result<Reading> {
    let root = PathBuf::from(ROOT);
    let folder = Folder::OneFile(root.join(name), bytes.into());
    let site = &mut Site::new(root, folder, Limits::default(), Inputs::unsettled());
    let config = Config::load(site, &crate::Options::new("", "", ""))?;
    let (redirects, (headers, passwords)) =
        (redirects::load(site, &config)?, headers::load(site, &config)?);
    let declared = Declared::read(site, &config)?;
    let import_map = serde_json::json!(declared.import_map);

    let export = site.read(&Path::new(ROOT).join(EXPORT))?;
    let export = export.and_then(|export| serde_json::from_str(export.text()).ok());
    // A generated function may go without a route.
    let function = Function { name: "f".into(), path: site.root.join(FUNCTION), generated: true };
    let functions = declared.route(site, &[function], &[export.unwrap_or_default()])?;
    let manifest = Manifest {
        image: Some(Digest::from_bytes([0; 32])),
        functions: functions.settings,
        routes: functions.routes,
        redirects,
        headers,
        passwords,
        findings: std::mem::take(&mut site.findings),
        ..Manifest::default()
    };
    Ok(Reading { manifest, import_map, warnings: std::mem::take(&mut site.warnings) })
}

/// As [`crate::parse_env`].
pub fn variables(bytes: &[u8]) -> Result<Variables> {
    dotenv::parse(".env", &Source::decode(".env", bytes)?)
}
