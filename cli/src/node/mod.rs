//! The commands that make up a cluster: `edge`, `agent` and `join`, and `up`, which is a whole one.

mod addresses;
pub(crate) mod agent;
pub(crate) mod edge;
mod file;
pub(crate) mod join;
pub(crate) mod token;
pub(crate) mod up;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{client::home, server::data_dir::DataDir};

/// The folder `inherited` or `given`, or else the first of `command`'s own that no running copy has.
fn data_dir(inherited: Option<File>, given: Option<&Path>, command: &str) -> Result<DataDir> {
    if let Some(lock) = inherited {
        return DataDir::inherit(lock, given);
    } else if given.is_some() {
        return DataDir::open(given);
    }
    let data = DataDir::first_unused(&default_folders(command)?)?;
    tracing::info!("Data is in {}", data.path().display());
    Ok(data)
}

/// Holds `command`'s data folders, numbered from 0.
pub(crate) fn default_folders(command: &str) -> Result<PathBuf> {
    Ok(home::state().context("there is no home folder, so give --data-dir")?.join(command))
}

/// The name of a node, a region or a fleet.
pub(crate) fn label(text: &str) -> Result<String, String> {
    let label = tindra_protocol::fleet::is_name(text).then(|| text.to_owned());
    label.ok_or_else(|| "expected 1 to 63 lower-case letters, digits and inner hyphens".into())
}
