//! This user's folders, as XDG has them.

use std::{env, path::PathBuf};

const STATE: &str = "XDG_STATE_HOME";

/// Tindra's folder for settings.
pub(super) fn config() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", ".config")
}

/// Tindra's folder for servers' data.
pub(crate) fn state() -> Option<PathBuf> {
    folder(STATE, ".local/state")
}

/// Whether the user has said where that is.
pub(super) fn state_is_chosen() -> bool {
    chosen(STATE).is_some()
}

fn folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    Some(chosen(variable).or_else(|| Some(env::home_dir()?.join(in_home)))?.join("tindra"))
}

fn chosen(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute())
}
