//! Gets the Node that tests and benchmarks run functions on.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use tindra_images::{NODE_VERSION, cache_dir};

use crate::shell;

/// The one that Tindra finds by itself. Where the official build cannot be had, conda-forge's is linked into
/// Tindra's cache in its place.
pub(crate) fn ensure() -> Result<PathBuf> {
    let official = match tindra_images::node(None) {
        Ok(found) => return Ok(found),
        Err(error) => error,
    };
    let (prefix, entry) =
        (cache_dir().join("conda-node"), cache_dir().join("node").join(NODE_VERSION));
    let mut create = Command::new("micromamba");
    create
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix);
    shell::run(create.arg(format!("nodejs={NODE_VERSION}")))
        .with_context(|| format!("{official}, and micromamba could not install it either"))?;
    fs::create_dir_all(&entry)?;
    _ = fs::remove_file(entry.join("node"));
    symlink(prefix.join("bin/node"), entry.join("node"))?;
    Ok(tindra_images::node(None)?)
}

/// npm, with that Node ahead of the system's, and with frameworks' telemetry off.
pub(crate) fn npm() -> Result<Command> {
    let (node, path) = (ensure()?, env::var_os("PATH").unwrap_or_default());
    let folders = node.parent().map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    let mut npm = Command::new("npm");
    npm.env("PATH", env::join_paths(folders)?);
    npm.envs(["ASTRO_TELEMETRY_DISABLED", "NEXT_TELEMETRY_DISABLED"].map(|name| (name, "1")));
    Ok(npm)
}
