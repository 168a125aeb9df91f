//! `tindra backup` and `tindra restore`, which work on a control plane's store and not through its API.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use indicatif::HumanBytes;
use tindra_control::{ADMIN_TOKEN_FILE, Backup, BackupSummary, Config};

use crate::{
    client::other_platform,
    node,
    output::{self, count},
};

/// Which control plane. With neither flag it is that of a plain `tindra up`.
#[derive(clap::Args)]
struct Store {
    /// The data folder of `tindra up` [default: the one that it uses by default]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The settings file of `tindra control`
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    config: Option<PathBuf>,
}

impl Store {
    /// With the command that serves it.
    fn find(&self) -> Result<(Config, String)> {
        let (folder, command) = match (&self.config, &self.data_dir) {
            (Some(file), _) => {
                let config = Config::from_file(file)?;
                tindra_daemon::data_dir::check_format(&config.data_dir)?;
                return Ok((config, format!("tindra control {file:?}")));
            }
            (_, Some(folder)) => (folder.clone(), format!("tindra up --data-dir {folder:?}")),
            _ => (default_folder()?, "tindra up".into()),
        };
        tindra_daemon::data_dir::check_format(&folder)?;
        let mut config = Config::new(tindra_daemon::data_dir::control_in(&folder));
        config.own_node = Some(node::up::NAME.into());
        Ok((config, command))
    }
}

fn default_folder() -> Result<PathBuf> {
    Ok(node::default_folders("up")?.join("0"))
}

#[derive(clap::Args)]
pub(crate) struct BackupFlags {
    /// The archive to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    store: Store,
    /// Put the master key in too, so that whoever has the archive has every secret
    #[arg(long)]
    include_key: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct RestoreFlags {
    /// An archive from `tindra backup`
    file: PathBuf,
    #[command(flatten)]
    store: Store,
    /// The master.key of the control plane that was backed up, unless the archive includes it
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Let the backup's tokens and nodes work at once, even any that have been revoked or removed since
    #[arg(long)]
    keep_tokens: bool,
    /// Only check the archive, and the key if one is given
    #[arg(long, conflicts_with_all = ["data_dir", "config"])]
    check: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn backup(flags: &BackupFlags) -> Result<()> {
    let (config, _) = flags.store.find()?;
    if let Store { data_dir: None, config: None } = flags.store {
        let folder = default_folder()?;
        if let Some(api) = other_platform(&folder)? {
            bail!(
                "other commands go to {api}, which is not the platform in the default data folder {}: run \
                 this on that server, and name its store with --data-dir or --config",
                folder.display()
            );
        }
    }
    let (summary, size) = tindra_daemon::run(async |mut stop| {
        let _spinner = output::spinner("Backing up");
        let saved = stop.or(tindra_control::back_up(&config, &flags.file, flags.include_key)).await;
        Ok(saved.context("stopped, and nothing was saved")??)
    })?;
    if flags.json {
        return output::json(&summary);
    }
    let (held, file) = (contents(&summary), flags.file.display());
    output::text(format_args!("Saved {held} to {file} ({})", HumanBytes(size)))?;
    output::text(if summary.includes_key {
        "It includes the master key: whoever can read it can read every secret.".into()
    } else {
        format!(
            "It cannot be restored without the master key. Keep a copy of {} (fingerprint {}) apart from it.",
            config.key_file().display(),
            summary.key_fingerprint
        )
    })
}

pub(crate) fn restore(flags: &RestoreFlags) -> Result<()> {
    let (config, command) = flags.store.find()?;
    let spinner = output::spinner("Checking the archive");
    let backup = Backup::open(&flags.file)?;
    let summary = &backup.summary;
    let (held, made) = (contents(summary), humantime::format_rfc3339_seconds(summary.time()));
    let said = if flags.check {
        flags.key_file.iter().try_for_each(|file| backup.check_key(file))?;
        let key = if summary.includes_key { "includes" } else { "needs" };
        let (file, fingerprint) = (flags.file.display(), &summary.key_fingerprint);
        format!("{file} is whole: {held}, as of {made}. It {key} the master key {fingerprint}.")
    } else {
        spinner.set_message("Restoring");
        tindra_daemon::run(async |mut stop| {
            let restored = stop
                .or(backup.restore(&config, flags.key_file.as_deref(), flags.keep_tokens))
                .await;
            Ok(restored.context("stopped: run the same command again to start over")??)
        })?;
        let token = place_token(&config, flags.store.config.is_none())?;
        let (tokens, nodes) = match flags.keep_tokens {
            true => ("still work", ""),
            false => (
                "no longer work",
                "\nThen let any separate edges and agents back in with: tindra node admit",
            ),
        };
        format!(
            "Restored {held}, as of {made}. Its tokens {tokens}, and a new admin token is in {}.\n\
             Start it with: {command}{nodes}",
            token.display()
        )
    };
    drop(spinner);
    if flags.json { output::json(summary) } else { output::text(said) }
}

/// `tindra up` keeps it at the top of its data folder.
fn place_token(config: &Config, for_up: bool) -> Result<PathBuf> {
    let folder = &config.data_dir;
    match folder.parent().filter(|_| for_up) {
        Some(data_dir) => node::up::place_admin_token(data_dir),
        None => Ok(folder.join(ADMIN_TOKEN_FILE)),
    }
}

fn contents(summary: &BackupSummary) -> String {
    format!("{} and {}", count(summary.sites, "site"), count(summary.deploys, "deploy"))
}
