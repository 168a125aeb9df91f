//! Checks the dependencies against `deny.toml`, with cargo-deny.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::shell::{self, root};

const VERSION: &str = "0.19.0";

/// The check, or why it cannot be run here.
pub(crate) fn check() -> Result<Command> {
    let mut command = Command::new(shell::find("cargo-deny").map_or_else(prebuilt, Ok)?);
    command.current_dir(root()).args("--locked check licenses bans sources".split(' '));
    Ok(command)
}

/// Compiling it would take minutes.
fn prebuilt() -> Result<PathBuf> {
    let dir = tindra_images::cache_dir().join(format!("cargo-deny-{VERSION}"));
    let program = dir.join("bin/cargo-deny");
    if !program.is_file() {
        let micromamba = shell::find("micromamba")
            .context("cargo-deny is missing; run `cargo install --locked cargo-deny`")?;
        let mut install = Command::new(micromamba);
        install.args("create --yes --quiet --channel conda-forge --prefix".split(' ')).arg(&dir);
        shell::run(install.arg(format!("cargo-deny={VERSION}")))?;
    }
    Ok(program)
}
