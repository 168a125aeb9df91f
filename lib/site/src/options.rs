//! What a build is given besides the site.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tindra_protocol::{Runtime, Variables, context};

const MIB: u64 = 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Options {
    /// The Deno executable.
    pub deno: PathBuf,
    /// Static files and the function image are published here, each under its digest.
    pub objects: PathBuf,
    /// A static file that is published as it is gets no copy in `objects`, and is in the build's `originals`.
    pub leaves_files_in_place: bool,
    /// Keeps the bundler and downloaded modules. Builds may share it, also at the same time.
    pub cache: PathBuf,
    /// Folders that are never published, should they lie in the publish folder.
    pub exclude: Vec<PathBuf>,
    /// Chooses the `[context.NAME]` table of `netlify.toml`.
    pub context: String,
    /// The publish folder, in place of the one that the configuration names.
    pub publish: Option<PathBuf>,
    /// The names of the findings that the owner accepts. A file that leaks a secret is left out otherwise.
    pub accept: Vec<String>,
    /// What modules see in `Netlify.env` while their `config` is read.
    pub variables: Variables,
    pub limits: Limits,
    pub edge_runtime: Runtime,
    /// It is for `tindra dev`, where a request runs a scheduled function.
    pub is_dev: bool,
    /// Another server answers for the site, so a framework's last build is not wanted.
    pub has_upstream: bool,
    /// The build command and the plugins have just run.
    pub was_built: bool,
}

impl Options {
    /// For the `production` context, with no variables and the default limits.
    pub fn new(
        deno: impl Into<PathBuf>,
        objects: impl Into<PathBuf>,
        cache: impl Into<PathBuf>,
    ) -> Self {
        Self {
            deno: deno.into(),
            objects: objects.into(),
            leaves_files_in_place: false,
            cache: cache.into(),
            exclude: Vec::new(),
            context: context::PRODUCTION.into(),
            publish: None,
            accept: Vec::new(),
            variables: Variables::new(),
            limits: Limits::default(),
            edge_runtime: Runtime::default(),
            is_dev: false,
            has_upstream: false,
            was_built: false,
        }
    }
}

/// The operator's bounds on one deploy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Static files.
    pub files: usize,
    /// One static file.
    pub file_bytes: u64,
    /// All static files together.
    pub site_bytes: u64,
    /// One of `netlify.toml`, `_redirects`, `_headers` and the JSON configuration files.
    pub config_bytes: u64,
    pub redirects: usize,
    pub header_rules: usize,
    pub functions: usize,
    pub routes: usize,
    /// The contents of one image of functions, uncompressed.
    pub image_bytes: u64,
    /// Bundling, downloads included.
    pub bundle_seconds: u64,
    /// Loading all functions to read their `config`.
    pub load_seconds: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            files: 250_000,
            file_bytes: 2048 * MIB,
            site_bytes: 20 * 1024 * MIB,
            config_bytes: 16 * MIB,
            redirects: 50_000,
            header_rules: 10_000,
            functions: 1_000,
            routes: 5_000,
            image_bytes: 256 * MIB,
            bundle_seconds: 300,
            load_seconds: 20,
        }
    }
}
