//! The commands that make up a cluster: `edge`, `agent` and `join`, and `up`, which is a whole one.

pub(crate) mod agent;
pub(crate) mod edge;
pub(crate) mod join;
pub(crate) mod token;
pub(crate) mod up;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tindra_daemon::DataDir;

use crate::client::home;

/// The folder `inherited` or `given`, or else the first of `command`'s own that no running copy has.
fn data_dir(inherited: Option<File>, given: Option<&Path>, command: &str) -> Result<DataDir> {
    if let Some(lock) = inherited {
        return DataDir::inherit(lock, given);
    } else if let Some(given) = given {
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
